import type {Token} from "node-llama-cpp";
import type {NativeChain, PlainStage, VocabularyStage} from "../../index.js";
import {
  checkFinite,
  checkInteger,
  checkList,
  checkNumber,
  checkString,
  checkToken,
  invalid,
  LARGEST_INT32,
  LARGEST_UINT32,
} from "../checks.js";
import {codedError, disposedError} from "../errors.js";
import {native} from "../native.js";
import {
  applyStage,
  callStage,
  checkCustomStage,
  cloneStage,
  type CustomStage,
  holdStage,
  releaseStage,
} from "./custom-stage.js";
import {StageReplay} from "./replay.js";
import {TokenDataArray, type TokenDataSource} from "./token-data-array.js";
import {nativeVocabulary, type VocabularySource} from "./vocabulary.js";

/** A number to add to one token's logit. */
export interface LogitBias {
  /** The token, from 0 and below the vocabulary size. */
  token: number;
  /** Any number. -Infinity forbids the token, and Infinity forces it. */
  bias: number;
}

const checkSeed = (seed: number) => checkInteger("seed", seed, 0, LARGEST_UINT32);
const checkFraction = (name: string, value: number) => checkFinite(name, value, 0, 1);
const checkMinKeep = (minKeep: number) => checkInteger("minKeep", minKeep);
const checkStrings = (name: string, texts: Iterable<string>) =>
  checkList(name, texts).map((text) => checkString(`Each of ${name}`, text));

/**
 * Stages of llama.cpp's sampling, applied in the order in which they were added. A call that throws leaves the
 * chain usable and the candidates as they were. Seeds are from 0 to 2³² - 1, and that last value stands for a
 * random one. `minKeep` is the fewest candidates that a stage leaves, from 0, by default 1.
 */
export class SamplerChain {
  readonly #native = new native.NativeChain();
  /** One entry per stage, set for the custom ones, which run here between the native ones. */
  #stages: (CustomStage | undefined)[] = [];
  #isInUse = false;
  #isDisposed = false;

  /** The same as the constructor: an empty chain. */
  static create(): SamplerChain {
    return new SamplerChain();
  }

  /** The number of stages. */
  get count(): number {
    this.#checkAlive();
    return this.#stages.length;
  }

  /** Whether `dispose` was called. */
  get disposed(): boolean {
    return this.#isDisposed;
  }

  /** Changes the candidates in place by each stage. */
  apply(candidates: TokenDataArray): void {
    if (!(candidates instanceof TokenDataArray)) throw invalid("candidates", "a TokenDataArray", candidates);
    this.#use(() => {
      let {columns, next} = this.#native.applyFrom(0, candidates.columns);
      for (let stage = this.#stages[next]; stage; stage = this.#stages[next])
        ({columns, next} = this.#native.applyFrom(next + 1, applyStage(stage, columns)));
      candidates.columns = columns;
    });
  }

  /** Applies the chain to a copy of the candidates, then accepts and returns the selected token. */
  sample(candidates: TokenDataArray | TokenDataSource): Token {
    const token = this.#select(candidates);
    if (token === undefined)
      throw codedError(
        "ERR_NOTHING_SELECTED",
        "No stage selected a token. End the chain with a greedy, distribution or Mirostat stage.",
      );
    this.accept(token);
    return token;
  }

  /** Tells the stages with a memory (grammars, penalties, DRY, custom ones) which token came next. */
  accept(token: number): void {
    this.#use(() => {
      this.#native.accept(checkToken("token", token));
      this.#eachCustom((stage) => stage.accept?.(token as Token));
    });
  }

  /** Puts every stage back as it was when it was added. */
  reset(): void {
    this.#use(() => {
      this.#native.reset();
      this.#eachCustom((stage) => stage.reset?.());
    });
  }

  /** llama.cpp's name for the stage at `index`, such as `"top-k"`, or a custom stage's own. */
  getName(index: number): string {
    return this.#stages[this.#checkIndex(index)]?.name ?? this.#native.name(index);
  }

  /** The seed of the stage at `index`, or 2³² - 1 if it has none. */
  getSeed(index: number): number {
    return this.#native.seed(this.#checkIndex(index));
  }

  /** Adds a copy of the stage at `index` of `source`, in its present state. `source` may be this chain. */
  addClone(source: SamplerChain, index: number): this {
    if (!(source instanceof SamplerChain)) throw invalid("source", "a SamplerChain", source);
    const custom = source.#stages[source.#checkIndex(index)];
    return this.#push(() => {
      const copy = custom && cloneStage(custom);
      this.#native.append(source.#native.copyOf(index));
      return copy;
    });
  }

  /** A copy of every stage, in its present state. */
  clone(): SamplerChain {
    const copy = new SamplerChain();
    for (let index = 0; index < this.count; index++) copy.addClone(this, index);
    return copy;
  }

  /** Removes the stage at `index`. */
  remove(index: number): void {
    this.#use(() => {
      this.#native.remove(this.#checkIndex(index));
      const [stage] = this.#stages.splice(index, 1);
      if (stage) releaseStage(stage);
    });
  }

  /** Frees the stages. Any later call but this one throws. */
  dispose(): void {
    if (this.#isDisposed) return;
    this.#use(() => {
      this.#isDisposed = true;
      this.#native.clear();
      for (const stage of this.#stages.splice(0)) if (stage) releaseStage(stage);
    });
  }

  /** The same as `dispose`. */
  [Symbol.dispose](): void {
    this.dispose();
  }

  /** Adds a stage written in JavaScript, or just its `apply` function. */
  addCustom(stage: CustomStage | ((candidates: TokenDataArray) => void)): this {
    const checked = checkCustomStage(stage);
    return this.#push(() => {
      this.#native.addCustom();
      return checked;
    });
  }

  /** Selects the token with the highest logit. */
  addGreedySampler(): this {
    return this.#add({kind: "Greedy"});
  }

  /** Selects a token at random, by the softmax of the logits. */
  addDistributionSampler(seed: number): this {
    return this.#add({kind: "Distribution", seed: checkSeed(seed)});
  }

  /**
   * Selects by Mirostat 1, which steers a top-k cut towards a steady surprise.
   * @param vocabularySize The number of tokens, from 1.
   * @param tau The surprise to aim for, in bits, from 0.
   * @param eta How fast it corrects, from 0.
   * @param m How many tokens it fits the distribution's slope to, from 2. Default: 100.
   */
  addMirostat1Sampler(vocabularySize: number, seed: number, tau: number, eta: number, m = 100): this {
    checkInteger("vocabularySize", vocabularySize, 1);
    checkInteger("m", m, 2);
    return this.#add({
      kind: "Mirostat1",
      vocabularySize,
      seed: checkSeed(seed),
      tau: checkFinite("tau", tau, 0),
      eta: checkFinite("eta", eta, 0),
      m,
    });
  }

  /** Selects by Mirostat 2, which drops the tokens above a moving limit of surprise. `tau` and `eta` are as in Mirostat 1. */
  addMirostat2Sampler(seed: number, tau: number, eta: number): this {
    return this.#add({
      kind: "Mirostat2",
      seed: checkSeed(seed),
      tau: checkFinite("tau", tau, 0),
      eta: checkFinite("eta", eta, 0),
    });
  }

  /** Keeps the `k` likeliest tokens. With 0 or less it does nothing. */
  addTopK(k: number): this {
    return this.#add({kind: "TopK", k: checkInteger("k", k, -LARGEST_INT32)});
  }

  /** Rules out the logits more than `n` standard deviations below the highest. With 0 or less it does nothing. */
  addTopNSigma(n: number): this {
    return this.#add({kind: "TopNSigma", n: checkFinite("n", n)});
  }

  /** Keeps the fewest likeliest tokens whose probabilities add up to `p`, from 0 to 1. */
  addTopP(p: number, minKeep = 1): this {
    return this.#add({kind: "TopP", p: checkFraction("p", p), minKeep: checkMinKeep(minKeep)});
  }

  /** Keeps the tokens with at least `p`, from 0 to 1, times the highest probability. */
  addMinP(p: number, minKeep = 1): this {
    return this.#add({kind: "MinP", p: checkFinite("p", p, 0), minKeep: checkMinKeep(minKeep)});
  }

  /** Keeps the tokens whose surprise is nearest to the entropy, until their probabilities pass `p`, from 0 to 1. */
  addTypical(p: number, minKeep = 1): this {
    return this.#add({kind: "Typical", p: checkFraction("p", p), minKeep: checkMinKeep(minKeep)});
  }

  /** Divides the logits by `temperature`. With 0 or less, all but the highest become -Infinity. */
  addTemperature(temperature: number): this {
    return this.#add({kind: "Temperature", temperature: checkFinite("temperature", temperature)});
  }

  /** A temperature within `delta` of `temperature`, which rises with the relative entropy to the power of `exponent`. */
  addDynamicTemperature(temperature: number, delta: number, exponent: number): this {
    checkFinite("temperature", temperature);
    return this.#add({
      kind: "DynamicTemperature",
      temperature,
      delta: checkFinite("delta", delta),
      exponent: checkFinite("exponent", exponent, 0),
    });
  }

  /** With this `probability`, drops all but the least likely of the tokens at or above `threshold`. Both are from 0 to 1. */
  addXTC(probability: number, threshold: number, minKeep: number, seed: number): this {
    checkFraction("probability", probability);
    checkFraction("threshold", threshold);
    return this.#add({kind: "Xtc", probability, threshold, minKeep: checkMinKeep(minKeep), seed: checkSeed(seed)});
  }

  /** For fill-in-the-middle: merges tokens that begin alike and favours ending. Takes up to 1024 candidates, so put top-k first. */
  addFillInMiddleInfill(model: VocabularySource): this {
    return this.#addWith(model, {kind: "Infill"});
  }

  /**
   * Rules out the tokens that a grammar forbids.
   * @param grammar GBNF, at most 256 KiB.
   * @param root The rule to start from. Default: `"root"`.
   */
  addGrammar(model: VocabularySource, grammar: string, root = "root"): this {
    return this.#addWith(model, {
      kind: "Grammar",
      text: checkString("grammar", grammar),
      root: checkString("root", root),
    });
  }

  /**
   * A grammar that holds only from a trigger on.
   * @param patterns Regular expressions of at most 1 KiB. The grammar is fed the text from the first group of a match.
   * @param triggerTokens The grammar is fed the text from such a token on. Default: none.
   */
  addLazyGrammar(
    model: VocabularySource,
    grammar: string,
    root: string,
    patterns: Iterable<string>,
    triggerTokens: Iterable<number> = [],
  ): this {
    const tokens = checkList("triggerTokens", triggerTokens).map((token) => checkToken("Each of triggerTokens", token));
    const text = checkString("grammar", grammar);
    return this.#addWith(model, {
      kind: "LazyGrammar",
      text,
      root: checkString("root", root),
      patterns: checkStrings("patterns", patterns),
      tokens,
    });
  }

  /**
   * Lowers the logits of recently accepted tokens.
   * @param penaltyCount How many tokens it remembers, from 0 to 4,194,304.
   * @param repeat Divides a positive logit and multiplies a negative one. Above 0, and 1 does nothing.
   * @param frequency Subtracted for each occurrence. Default: 0.
   * @param presence Subtracted once. Default: 0.
   */
  addPenalties(penaltyCount: number, repeat: number, frequency = 0, presence = 0): this {
    if (checkFinite("repeat", repeat) <= 0) throw invalid("repeat", "above 0", repeat);
    const lastTokens = checkInteger("penaltyCount", penaltyCount);
    return this.#add({
      kind: "Penalties",
      lastTokens,
      repeat,
      frequency: checkFinite("frequency", frequency),
      presence: checkFinite("presence", presence),
    });
  }

  /**
   * Subtracts `multiplier * base ** (length - allowedLength)` from a token that would continue a repetition.
   * @param sequenceBreakers Texts of at most 1 KiB that no repetition reaches across.
   * @param multiplier From 0, which does nothing. Default: 0.8.
   * @param base From 1. Default: 1.75.
   * @param allowedLength Repetitions of fewer tokens are free. From 0. Default: 2.
   * @param penaltyLastN How many tokens it remembers, up to 4,194,304. Default: 0, the model's whole context.
   */
  addDry(
    model: VocabularySource,
    sequenceBreakers: Iterable<string>,
    multiplier = 0.8,
    base = 1.75,
    allowedLength = 2,
    penaltyLastN = 0,
  ): this {
    return this.#addWith(model, {
      kind: "Dry",
      breakers: checkStrings("sequenceBreakers", sequenceBreakers),
      multiplier: checkFinite("multiplier", multiplier, 0),
      base: checkFinite("base", base, 1),
      allowedLength: checkInteger("allowedLength", allowedLength),
      lastTokens: checkInteger("penaltyLastN", penaltyLastN),
    });
  }

  /** Adds to the logits of some tokens, which must be below `vocabularySize`. */
  addLogitBias(vocabularySize: number, biases: Iterable<LogitBias>): this {
    const pair = (entry: LogitBias): [number, number] => [
      checkToken("Each token", entry?.token),
      checkNumber("Each bias", entry.bias),
    ];
    checkInteger("vocabularySize", vocabularySize, 1);
    return this.#add({kind: "LogitBias", vocabularySize, biases: checkList("biases", biases).map(pair)});
  }

  /** @internal What a predictor needs to run copies of this chain. */
  forDrafting(): {native: NativeChain; customStages: Map<number, StageReplay>} {
    this.#checkAlive();
    const replays = this.#stages.flatMap((stage, index) => (stage ? [[index, new StageReplay(stage)] as const] : []));
    return {native: this.#native, customStages: new Map(replays)};
  }

  #select(candidates: TokenDataArray | TokenDataSource): Token | undefined {
    if (candidates instanceof Float32Array && candidates.length > 0 && !this.#stages.some(Boolean))
      return (this.#use(() => this.#native.select(candidates)) ?? undefined) as Token | undefined;
    const copy = new TokenDataArray(candidates);
    copy.selected = undefined;
    return copy.withSampler(this).selectedToken;
  }

  #add(stage: PlainStage): this {
    return this.#push(() => void this.#native.add(stage));
  }

  #addWith(model: VocabularySource, stage: VocabularyStage): this {
    return this.#push(() => void this.#native.addWithVocabulary(stage, nativeVocabulary(model)));
  }

  #push(add: () => CustomStage | undefined): this {
    this.#use(() => {
      const stage = add();
      this.#stages.push(stage && holdStage(stage));
    });
    return this;
  }

  #eachCustom(call: (stage: CustomStage) => void): void {
    for (const stage of this.#stages) if (stage) callStage(stage, () => call(stage));
  }

  #checkAlive(): void {
    if (this.#isDisposed) throw disposedError("sampler chain");
  }

  #checkIndex(index: number): number {
    if (!Number.isInteger(index) || index < 0 || index >= this.count)
      throw invalid("index", `from 0 and below the count, ${this.count}`, index);
    return index;
  }

  #use<T>(action: () => T): T {
    this.#checkAlive();
    if (this.#isInUse)
      throw codedError("ERR_CHAIN_IN_USE", "A custom stage cannot use or change its own chain. Give it another chain.");
    this.#isInUse = true;
    try {
      return action();
    } finally {
      this.#isInUse = false;
    }
  }
}
