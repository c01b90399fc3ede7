import type {Token} from "node-llama-cpp";
import type {Columns, PlainStage} from "../../index.js";
import {checkInteger, checkList, invalid, LARGEST_UINT32} from "../checks.js";
import {native} from "../native.js";
import {columnsOfEntries, columnsOfLogits, columnsOfMap, copyColumns} from "./columns.js";

/** One candidate for the next token. Numbers are kept as 32-bit floats. */
export interface TokenData {
  /** The token. */
  id: Token;
  /** Its logit: finite, or -Infinity if it is impossible. */
  logit: number;
  /** Its probability, from 0 to 1, as the last stage that computed one left it. */
  p: number;
}

/** A candidate to build an array from. */
export interface TokenDataInit {
  /** The token, from 0. */
  id: number;
  /** Its logit: finite, or -Infinity if it is impossible. */
  logit: number;
  /** Its probability, from 0 to 1. Default: 0. */
  p?: number | undefined;
}

/** Entries, logits indexed by token, or the logits map that the host's `controlledEvaluate` returns. */
export type TokenDataSource = Iterable<TokenDataInit> | Float32Array | ReadonlyMap<number, number>;

/** An array's own memory, to be changed in place. */
export interface TokenColumns {
  /** Each candidate's token. */
  readonly ids: Int32Array;
  /** Each candidate's logit. */
  readonly logits: Float32Array;
  /** Each candidate's probability. */
  readonly probabilities: Float32Array;
  /** The number of candidates. Lower it to drop those at the end. */
  size: number;
}

/** The candidates for one token, which sampler stages narrow down and choose from. */
export class TokenDataArray {
  #columns: Columns;
  /** Once `data` has been read, these may have been changed, and the columns are out of date. */
  #entries: TokenData[] | undefined;

  /**
   * @param source It is copied.
   * @param sorted Whether the logits are in falling order. Default: false.
   */
  constructor(source: TokenDataSource, sorted = false) {
    if (source instanceof TokenDataArray) this.#columns = copyColumns(source.columns);
    else if (source instanceof Float32Array) this.#columns = columnsOfLogits(source);
    else if (source instanceof Map) this.#columns = columnsOfMap(source);
    else this.#columns = columnsOfEntries(checkList("The candidates", source as Iterable<TokenDataInit>));
    this.sorted = sorted;
  }

  /** The same as the constructor, for entries. */
  static fromIter(entries: Iterable<TokenDataInit>, sorted = false): TokenDataArray {
    return new TokenDataArray(entries, sorted);
  }

  /** The same as the constructor, for logits. */
  static fromLogits(logits: Float32Array | ReadonlyMap<number, number>): TokenDataArray {
    return new TokenDataArray(logits);
  }

  /**
   * The candidates as objects, made on first use. Changes to the list and its entries count until the next call
   * that samples, modifies or applies a chain. For a whole vocabulary, `modify` is much faster.
   */
  get data(): TokenData[] {
    const {ids, logits, probabilities} = this.#columns;
    return (this.#entries ??= Array.from(
      ids,
      (id, index) => ({id, logit: logits[index], p: probabilities[index]}) as TokenData,
    ));
  }

  set data(entries: Iterable<TokenDataInit>) {
    this.columns = columnsOfEntries(checkList("data", entries));
  }

  /** The number of candidates. */
  get size(): number {
    return this.#entries?.length ?? this.#columns.ids.length;
  }

  /** The index in `data` of the chosen candidate, if there is one. */
  get selected(): number | undefined {
    const {selected} = this.#columns;
    return selected !== undefined && selected < this.size ? selected : undefined;
  }

  set selected(index: number | undefined) {
    this.#columns.selected = index === undefined ? undefined : checkInteger("selected", index, 0, this.size - 1);
  }

  /** Whether the logits are said to be in falling order. Stages check this before they rely on it. */
  get sorted(): boolean {
    return this.#columns.sorted;
  }

  set sorted(value: boolean) {
    if (typeof value !== "boolean") throw invalid("sorted", "true or false", value);
    this.#columns.sorted = value;
  }

  /** The chosen candidate's token, if there is one. */
  get selectedToken(): Token | undefined {
    const {selected} = this;
    return selected === undefined
      ? undefined
      : ((this.#entries?.[selected]?.id ?? this.#columns.ids[selected]) as Token);
  }

  /** @internal */
  get columns(): Columns {
    const {selected, sorted} = this;
    return {...(this.#entries ? columnsOfEntries(this.#entries) : this.#columns), selected, sorted};
  }

  /** @internal */
  set columns(columns: Columns) {
    this.#columns = columns;
    this.#entries = undefined;
  }

  /** Lends the candidates out as typed arrays, which are valid during the call. Returns what `change` does. */
  modify<Result>(change: (columns: TokenColumns) => Result): Result {
    if (typeof change !== "function") throw invalid("change", "a function", change);
    const {ids, logits, probabilities} = (this.columns = {...this.columns});
    const view = {ids, logits, probabilities, size: ids.length};
    const result = change(view);
    if (checkInteger("size", view.size, 0, ids.length) < ids.length)
      this.columns = copyColumns(this.#columns, view.size);
    return result;
  }

  /** Changes the candidates by a chain's stages. */
  applySampler(sampler: {apply(candidates: TokenDataArray): unknown}): void {
    if (typeof sampler?.apply !== "function" || typeof sampler === "function")
      throw invalid("sampler", "a SamplerChain", sampler);
    sampler.apply(this);
  }

  /** The same as `applySampler`, returning this array. */
  withSampler(sampler: {apply(candidates: TokenDataArray): unknown}): this {
    this.applySampler(sampler);
    return this;
  }

  /**
   * Selects a token at random, by the softmax of the logits.
   * @param seed From 0 to 2³² - 1. That last value stands for a random seed.
   */
  sampleToken(seed: number): Token {
    return this.#choose({kind: "Distribution", seed: checkInteger("seed", seed, 0, LARGEST_UINT32)});
  }

  /** Selects the token with the highest logit. */
  sampleTokenGreedy(): Token {
    return this.#choose({kind: "Greedy"});
  }

  /** An independent copy. */
  clone(): TokenDataArray {
    return new TokenDataArray(this, this.sorted);
  }

  /** Whether the candidates, their order, `selected` and `sorted` are all the same. */
  equals(other: TokenDataArray): boolean {
    if (!(other instanceof TokenDataArray)) return false;
    const [a, b] = [this.columns, other.columns];
    const isSame = (name: "ids" | "logits" | "probabilities") =>
      a[name].every((value: number, index: number) => value === b[name][index]);
    const hasSameShape = a.ids.length === b.ids.length && a.selected === b.selected && a.sorted === b.sorted;
    return hasSameShape && isSame("ids") && isSame("logits") && isSame("probabilities");
  }

  /** Goes through `data`. */
  [Symbol.iterator](): Iterator<TokenData> {
    return this.data.values();
  }

  /** What `JSON.stringify` and `console.log` show. */
  toJSON(): {data: TokenData[]; selected: number | undefined; sorted: boolean} {
    return {data: this.data, selected: this.selected, sorted: this.sorted};
  }

  /** @internal */
  [Symbol.for("nodejs.util.inspect.custom")](): unknown {
    return this.toJSON();
  }

  #choose(stage: PlainStage): Token {
    const chain = new native.NativeChain();
    chain.add(stage);
    this.columns = chain.applyFrom(0, this.columns).columns;
    return this.selectedToken as Token;
  }
}

export function arrayOf(columns: Columns): TokenDataArray {
  const array = new TokenDataArray([]);
  array.columns = columns;
  return array;
}
