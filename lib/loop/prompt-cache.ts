// Saved states of a context's earlier prompts, so that a new sequence need not read again the start that it shares with
// one. The host wipes a sequence when that is disposed, so these are copies.
//
// A state with attention alone can be cut anywhere, so one copy after each prompt serves every start of it. A recurrent
// state or a sliding window serves only a prompt that has all of its tokens. Those are saved where prompts tend to part.

import {totalmem} from "node:os";
import type {LlamaContext, Token} from "node-llama-cpp";
import type {NativeSavedState} from "../../index.js";
import {checkInteger, checkObject} from "../checks.js";
import {isRecurrent} from "../host/device.js";
import {Door} from "../host/door.js";
import {Batches, loraChangesOf, nativeContextOf} from "../host/internals/context.js";
import {ContextKernels} from "../host/kernels.js";
import {native} from "../native.js";

/** The option that turns the prompt cache on. */
export interface PromptCacheOption {
  /**
   * A new sequence does not read again the start of a prompt that an earlier one of its context has read. A request's
   * speed then shows whether others have asked the same. `maxBytes` bounds the memory for each context, and is by default
   * 2 GiB, or an eighth of the machine's memory if that is less. Default: `false`.
   */
  promptCache?: boolean | {maxBytes?: number | undefined} | undefined;
}

const MOST_PROMPTS = 64;
/** A copy costs about a thirtieth of reading its tokens on a CPU. So it must add this share, and this many tokens. */
const LEAST_NEW_SHARE = 1 / 16;
const LEAST_NEW_TOKENS = 8;
/** In a prompt without turns, the part at its end that is likely to differ in the next. */
const USUAL_QUESTION = 32;

interface SavedPrompt {
  tokens: Token[];
  /** What its numbers depend on beside the tokens. */
  origin: string;
  state: NativeSavedState;
  bytes: number;
}

/** Returns its bound in bytes, or nothing if it is off. */
export function checkPromptCacheOption(option: PromptCacheOption["promptCache"]): number | undefined {
  if (option === undefined || option === false) return undefined;
  const {maxBytes} = option === true ? {maxBytes: undefined} : checkObject("promptCache", option);
  const usual = Math.min(2 ** 31, Math.min(totalmem(), process.constrainedMemory?.() || Infinity) / 8);
  return maxBytes === undefined ? usual : checkInteger("promptCache.maxBytes", maxBytes, 0, Number.MAX_SAFE_INTEGER);
}

export class PromptCache {
  disposed = false;
  readonly #context: LlamaContext;
  readonly #maxBytes: number;
  readonly #canCut: boolean;
  /** The one that was used last comes last. */
  #prompts: SavedPrompt[] = [];

  /** The context's door must be open. */
  constructor(context: LlamaContext, maxBytes: number) {
    [this.#context, this.#maxBytes] = [context, maxBytes];
    this.#canCut = !isRecurrent(context.model) && context.model.fileInsights.swaSize === undefined;
  }

  /** A state is used only while this is as it was when its first token was read. */
  get origin(): string {
    return `${ContextKernels.of(this.#context).arithmetic.kernels} ${loraChangesOf(this.#context)}`;
  }

  /** How many of these tokens a new sequence would not have to read. */
  coverageOf(tokens: Token[]): number {
    return this.#best(tokens).length;
  }

  /** Gives an empty sequence as many of these tokens as it can, and returns their number. */
  async restore(lane: number, tokens: Token[], isWanted: () => boolean): Promise<number> {
    if (this.coverageOf(tokens) === 0) return 0;
    const cache = nativeContextOf(this.#context);
    return Batches.of(this.#context).inTurn(async () => {
      const {saved, length} = this.#best(tokens);
      if (!saved || !isWanted() || !(await saved.state.restore(lane))) return 0;
      this.#prompts = [...this.#prompts.filter((other) => other !== saved), ...(this.disposed ? [] : [saved])];
      if (length === saved.tokens.length || cache.removeTokenCellsFromSequence(lane, length, -1)) return length;
      cache.disposeSequence(lane);
      return 0;
    });
  }

  /** The lengths beyond `start` at which a sequence that reads this text should be saved, in order. */
  stopsIn(text: Token[], start: number): number[] {
    if (this.#canCut) return this.#isWorthSaving(text) ? [text.length] : [];
    const turnEnds = text.flatMap((token, at) => (this.#context.model.isEogToken(token) ? at + 1 : []));
    const parting = Math.max(0, ...this.#prompts.map(({tokens}) => commonPrefix(tokens, text)));
    const guesses = turnEnds.length > 0 ? [turnEnds[0], turnEnds.at(-1)] : [text.length - USUAL_QUESTION];
    const stops = [...new Set([parting, ...(guesses as number[])])].toSorted((a, b) => a - b);
    return stops.filter((stop) => stop > start && this.#isWorthSaving(text.slice(0, stop)));
  }

  /** Copies a sequence that holds just these tokens, before anything else can touch it. */
  save(lane: number, tokens: Token[], origin: string): void {
    const save = async () => {
      const holdsThem = nativeContextOf(this.#context).getSequenceKvCacheMaxPosition(lane) + 1 === tokens.length;
      if (this.disposed || !holdsThem || origin !== this.origin || !this.#isWorthSaving(tokens)) return;
      const state = new native.NativeSavedState(Door.of(this.#context).lend());
      const saved = {tokens, origin, state, bytes: state.sizeOf(lane)};
      if (saved.bytes > this.#maxBytes) return;
      this.#makeRoomFor(saved);
      if ((await state.save(lane)) && !this.disposed) this.#prompts.push(saved);
      else state.free();
    };
    // It fails only if the context is disposed.
    Batches.of(this.#context)
      .inTurn(save)
      .catch(() => {});
  }

  async dispose(): Promise<void> {
    this.disposed = true;
    for (const {state} of this.#prompts.splice(0)) state.free();
  }

  #best(tokens: Token[]): {saved?: SavedPrompt; length: number} {
    let best: {saved?: SavedPrompt; length: number} = {length: 0};
    for (const saved of this.#prompts.filter(({origin}) => origin === this.origin)) {
      const length = commonPrefix(saved.tokens, tokens);
      const isUsable = length >= LEAST_NEW_TOKENS && (this.#canCut || length === saved.tokens.length);
      if (isUsable && length > best.length) best = {saved, length};
    }
    return best;
  }

  #isWorthSaving(tokens: Token[]): boolean {
    return tokens.length - this.coverageOf(tokens) >= Math.max(LEAST_NEW_TOKENS, LEAST_NEW_SHARE * tokens.length);
  }

  /** Drops those that the new one makes needless, and then those that were used longest ago. */
  #makeRoomFor({tokens, origin, bytes}: SavedPrompt): void {
    const isNeedless = (old: SavedPrompt) =>
      old.origin !== origin || (this.#canCut && commonPrefix(old.tokens, tokens) === old.tokens.length);
    const kept = this.#prompts.filter((old) => !isNeedless(old));
    while (kept.length >= MOST_PROMPTS || kept.reduce((sum, old) => sum + old.bytes, bytes) > this.#maxBytes)
      kept.shift();
    for (const old of this.#prompts) if (!kept.includes(old)) old.state.free();
    this.#prompts = kept;
  }
}

function commonPrefix(a: Token[], b: Token[]): number {
  const differing = a.findIndex((token, at) => token !== b[at]);
  return differing < 0 ? a.length : differing;
}
