// The inside of a context: its batches.

import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import {lacking} from "./lacking.js";
import {type NativeMethods, wrap} from "./replace.js";

interface ContextMembers {
  _ctx: NativeMethods;
  _queuedDecodes: unknown[];
  _backendContextDisposeGuard: {createPreventDisposalHandle(): {dispose(): void}};
  _loraAdapters?: Set<unknown>;
}

const membersOf = (context: LlamaContext) => context as unknown as ContextMembers;

export function missingForBatches(context: LlamaContext): string[] {
  return [
    ...lacking(context, "object", ["_queuedDecodes", "_backendContextDisposeGuard"]),
    ...lacking(membersOf(context)._ctx, "function", ["decodeBatch"]),
  ];
}

/** The batches of a context for which `missingForBatches` is empty. */
export class Batches {
  static readonly #all = new WeakMap<LlamaContext, Batches>();
  /** How many have started. */
  count = 0;
  readonly #context: ContextMembers;
  readonly #takeCheckpoint: (this: object) => Promise<void>;
  /** Actions that wait for a moment without a batch. They never reject. */
  readonly #waiting: (() => Promise<void>)[] = [];

  private constructor(sequence: LlamaContextSequence) {
    this.#context = membersOf(sequence.context);
    this.#takeCheckpoint = Object.getPrototypeOf(sequence)._takeNamedCheckpoint;
    wrap(this.#context._ctx, "decodeBatch", async (decode) => {
      await this.#runWaiting();
      this.count++;
      return decode();
    });
  }

  static of(sequence: LlamaContextSequence): Batches {
    const found = this.#all.get(sequence.context) ?? new Batches(sequence);
    this.#all.set(sequence.context, found);
    return found;
  }

  /** The decodes of all sequences that wait for a batch. */
  get queuedDecodes(): number {
    return this.#context._queuedDecodes.length;
  }

  /**
   * Runs `action` while the context runs no batch and cannot be freed. The host keeps its lock for as long as any
   * sequence has work, so that is when the lock is free or just before the next batch, whichever comes first.
   */
  between<T>(action: () => Promise<T>): Promise<T> {
    const guarded = async () => {
      const handle = this.#context._backendContextDisposeGuard.createPreventDisposalHandle();
      return action().finally(() => handle.dispose());
    };
    return new Promise((resolve, reject) => {
      this.#waiting.push(() => guarded().then(resolve, reject));
      // The host does not export its lock. This method takes it, and then only calls `_takeCheckpoint`.
      const stand = {needsCheckpoints: true, _context: this.#context, _takeCheckpoint: () => this.#runWaiting()};
      this.#takeCheckpoint.call(stand).then(() => reject(new Error("node-llama-cpp did not lend its lock")), reject);
    });
  }

  async #runWaiting(): Promise<void> {
    while (this.#waiting.length > 0) await this.#waiting.shift()?.();
  }
}

export function mayHaveLora(context: LlamaContext): boolean {
  return membersOf(context)._loraAdapters?.size !== 0;
}
