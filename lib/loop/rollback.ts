// Takes a draft back out of a recurrent or hybrid target, whose state cannot be cut.
//
// llama.cpp can keep a snapshot of the state after each of a batch's last few tokens, and going back to one costs nothing.
// But it moves the sequences' states about to gather a micro-batch, and leaves their snapshots behind. Going back would
// then give a sequence the state of another, without any error. So there are two rules:
//
// 1. Snapshots are trusted only if the whole batch is one micro-batch. That is known just before it runs, and otherwise a
//    checkpoint is taken then.
// 2. They are used before the context's next batch, whoever asks for that.

import type {LlamaContextSequence} from "node-llama-cpp";
import {Checkpoint} from "../host/checkpoint.js";
import {Door} from "../host/door.js";
import {Batches, type BatchPart, nativeContextOf} from "../host/internals/context.js";
import {laneOf} from "../host/internals/sequence.js";

interface Listener {
  onCheckpoint(ms: number): void;
  /** The draft has left the cache, maybe ahead of `goBack`. */
  onGoneBack(): void;
}

export class Rollback {
  /** Whether the latest draft can be taken back without losing real tokens. */
  hasSnapshots = false;
  readonly checkpoint: Checkpoint;
  readonly #sequence: LlamaContextSequence;
  readonly #batches: Batches;
  readonly #listener: Listener;
  readonly #beforeBatch: (parts: BatchPart[]) => unknown;
  /** The tokens in the cache that are real, and all of them. */
  #real = 0;
  #length = 0;
  /** A decode that waits for its batch. */
  #awaited: {size: number; keepsCheckpoint: boolean} | undefined;

  constructor(sequence: LlamaContextSequence, listener: Listener) {
    [this.#sequence, this.#batches, this.#listener] = [sequence, Batches.of(sequence.context), listener];
    this.checkpoint = new Checkpoint(sequence);
    this.#beforeBatch = Rollback.#listenerFor(new WeakRef(this), this.#batches);
  }

  /**
   * Runs a decode of `size` tokens after the first `start`, so that all but `real` of them can be taken back.
   * @param keepsCheckpoint Whether it starts where the checkpoint is.
   */
  async around<T>(
    {start, size, real, keepsCheckpoint}: {start: number; size: number; real: number; keepsCheckpoint: boolean},
    decode: () => Promise<T>,
  ): Promise<T> {
    [this.#real, this.#length, this.hasSnapshots] = [start + real, start + size, false];
    this.#batches.before.delete(this.#beforeBatch);
    if (real === size) return decode();
    this.#awaited = {size, keepsCheckpoint};
    this.#batches.before.add(this.#beforeBatch);
    try {
      return await decode();
    } finally {
      this.#awaited = undefined;
      if (!this.hasSnapshots) this.#batches.before.delete(this.#beforeBatch);
    }
  }

  /** One more drafted token has become real. Only between batches. */
  accept(): void {
    this.#real++;
  }

  /** Returns the tokens that are left in the cache, all real. Only between batches. */
  async goBack(): Promise<number> {
    if (!this.hasSnapshots) return this.checkpoint.restore();
    this.#useSnapshot();
    return this.#length;
  }

  /** The host frees a sequence that is collected, so its context must not hold it through this. */
  static #listenerFor(held: WeakRef<Rollback>, {before}: Batches): (parts: BatchPart[]) => unknown {
    return function listener(parts) {
      const rollback = held.deref();
      return rollback ? rollback.#prepare(parts) : before.delete(listener);
    };
  }

  async #prepare(parts: BatchPart[]): Promise<void> {
    if (this.hasSnapshots) return this.#useSnapshot();
    const [awaited, own] = [this.#awaited, parts.find(({lane}) => lane === laneOf(this.#sequence))];
    if (!awaited || !own) return;
    this.#awaited = undefined;
    const isCovered =
      own.tokens.length === awaited.size && awaited.size <= Door.of(this.#sequence.context).snapshots + 1;
    this.hasSnapshots = isCovered && isOneMicroBatch(parts);
    if (this.hasSnapshots || awaited.keepsCheckpoint) return;
    const start = performance.now();
    await this.checkpoint.save();
    this.#listener.onCheckpoint(performance.now() - start);
  }

  #useSnapshot(): void {
    this.#batches.before.delete(this.#beforeBatch);
    if (this.#real >= this.#length || this.#sequence.disposed) return;
    const [cache, lane] = [nativeContextOf(this.#sequence.context), laneOf(this.#sequence)];
    this.#length = cache.removeTokenCellsFromSequence(lane, this.#real, -1) ? this.#real : 0;
    if (this.#length === 0) cache.disposeSequence(lane);
    this.#listener.onGoneBack();
  }
}

/** llama.cpp puts sequences into one micro-batch if their ids are adjacent, and they have equally many tokens. */
function isOneMicroBatch([first, ...others]: BatchPart[]): boolean {
  return others.every(({lane, tokens}, at) => first?.lane === lane - 1 - at && first.tokens.length === tokens.length);
}
