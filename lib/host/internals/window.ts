// Keeps the text after an erase independent of earlier drafts, on a model with a sliding window.
//
// Such a model's cache lets new tokens overwrite those that have left the window, and drafted tokens do so too. After
// an erase, the window reaches further back again, maybe to tokens that are gone. The host would go on without them.
// Here the cache refuses that erase, which makes the host go back to a checkpoint and evaluate the rest again.

import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import {isRecurrent} from "../device.js";
import {Batches, type NativeContext, nativeContextOf} from "./context.js";
import {lacking} from "./lacking.js";
import {replaceMembers} from "./replace.js";

/** llama.cpp rounds the size of a cache up to a multiple of this. */
const CACHE_STEP = 256;

type Range = {start: number; end: number};

interface Members {
  _sequenceId: number;
  _nextTokenIndex: number;
  _contextTokens: unknown[];
  _eraseContextTokenRanges(this: Members, ranges: Range[], options: unknown): Promise<void>;
  _checkpoints: {pruneFromEndToIndex(index: number): void};
}

const membersOf = (sequence: LlamaContextSequence) => sequence as unknown as Members;

export function missingForWindows(sequence: LlamaContextSequence): string[] {
  const methods = ["removeTokenCellsFromSequence", "getSequenceKvCacheMinPosition", "disposeSequence"];
  return [
    ...lacking(nativeContextOf(sequence.context), "function", methods),
    ...lacking(membersOf(sequence)._checkpoints, "function", ["pruneFromEndToIndex"]),
    ...lacking(sequence, "number", ["_nextTokenIndex"]),
    ...lacking(sequence, "object", ["_contextTokens"]),
  ];
}

export class SlidingWindow {
  static readonly #all = new WeakMap<LlamaContextSequence, SlidingWindow>();
  /** By llama.cpp's ids. The host frees a sequence that is collected, so none is held. */
  static readonly #byId = new WeakMap<LlamaContext, Map<number, WeakRef<SlidingWindow>>>();
  readonly #sequence: LlamaContextSequence;
  readonly #size: number;
  /** llama.cpp ends the process if tokens are moved in a window's cache that is smaller than the context. */
  readonly #canShift: boolean;
  /** The first position at which tokens have been cut out of the middle of the cache. */
  #firstCut = Infinity;

  private constructor(sequence: LlamaContextSequence, size: number) {
    const {context, needsCheckpoints} = sequence;
    const steps = (length: number) => Math.ceil(length / CACHE_STEP);
    [this.#sequence, this.#size] = [sequence, size];
    this.#canShift = !needsCheckpoints || steps(size + context.batchSize + 1) >= steps(context.contextSize);
    SlidingWindow.#windowsOf(context).set(membersOf(sequence)._sequenceId, new WeakRef(this));
    if (!this.#canShift) this.#watchErasing();
  }

  /**
   * Guards the sequence for the rest of its life, since the marks of earlier drafts stay. A recurrent state needs no
   * guard, because every erase takes it back to a checkpoint.
   */
  static of(sequence: LlamaContextSequence): SlidingWindow | undefined {
    const {swaSize = Infinity} = sequence.model.fileInsights;
    if (swaSize >= sequence.contextSize || isRecurrent(sequence.model)) return undefined;
    const found = this.#all.get(sequence) ?? new SlidingWindow(sequence, swaSize);
    this.#all.set(sequence, found);
    return found;
  }

  /**
   * After a cut in the middle, evaluating the text again gives another state than the cache has. A draft could then
   * change an answer by making that necessary, so there are none until the text has been evaluated again.
   */
  get pauseReason(): string | undefined {
    return this.#firstCut === Infinity
      ? undefined
      : "Tokens were cut out of the middle of a sliding-window cache, where drafts could now change a later answer.";
  }

  /**
   * The host has taken the range out of its list of tokens by now, but has not lowered its next position.
   * @param oldest The first position that is still in the cache.
   */
  #mayErase({start, end}: Range, oldest: number): boolean {
    const {_contextTokens: left, _nextTokenIndex: length} = membersOf(this.#sequence);
    const [isWhole, isMiddle] = [oldest <= Math.max(0, left.length + 1 - this.#size), end < length];
    if (isWhole && (!isMiddle || this.#canShift)) {
      if (isMiddle) this.#firstCut = Math.min(this.#firstCut, start);
      return true;
    }
    this.#dropCheckpointsFrom(Math.min(this.#firstCut, start));
    this.#firstCut = Infinity;
    return false;
  }

  /**
   * The host evaluates again by itself if an erase starts before the oldest token, which depends on the drafts too.
   * It then takes its latest checkpoint, even one that holds erased tokens, so those are dropped first.
   */
  #watchErasing(): void {
    const erase = membersOf(this.#sequence)._eraseContextTokenRanges;
    const batches = Batches.of(this.#sequence.context);
    const dropFrom = (position: number) => batches.between(async () => this.#dropCheckpointsFrom(position));
    membersOf(this.#sequence)._eraseContextTokenRanges = function (ranges, options) {
      const starts = ranges.filter(({start, end}) => start !== end).map(({start, end}) => Math.min(start, end));
      // The lock is given in turn, so this comes first. If the context is disposed, the erase says so.
      if (ranges.some(({start, end}) => Math.max(start, end) < this._nextTokenIndex))
        dropFrom(Math.min(...starts)).catch(() => {});
      return erase.call(this, ranges, options);
    };
  }

  #dropCheckpointsFrom(position: number): void {
    membersOf(this.#sequence)._checkpoints.pruneFromEndToIndex(position - 1);
  }

  static #windowsOf(context: LlamaContext): Map<number, WeakRef<SlidingWindow>> {
    const known = this.#byId.get(context);
    if (known) return known;
    const [windows, cache] = [new Map<number, WeakRef<SlidingWindow>>(), nativeContextOf(context)];
    const {removeTokenCellsFromSequence: remove, disposeSequence: empty} = cache;
    const windowOf = (id: number) => {
      const window = windows.get(id)?.deref();
      return window && !window.#sequence.disposed ? window : undefined;
    };
    const guarded: Partial<NativeContext> = {
      removeTokenCellsFromSequence(id, start, end) {
        const window = windowOf(id);
        if (window && !window.#mayErase({start, end}, cache.getSequenceKvCacheMinPosition(id))) return false;
        return remove.call(cache, id, start, end);
      },
      disposeSequence(id) {
        const window = windowOf(id);
        if (window) window.#firstCut = Infinity;
        empty.call(cache, id);
      },
    };
    replaceMembers(cache, guarded);
    this.#byId.set(context, windows);
    return windows;
  }
}
