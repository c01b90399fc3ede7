import {TokenMeter} from "node-llama-cpp";
import type {SequenceInternals} from "../host/internals.js";

/** How often a held batch looks whether another sequence is waiting. */
const PATIENCE_MS = 5;
/** Erasing and disposing wait for the context too, unseen, so no batch is held idle for longer than this. */
const LONGEST_IDLE_MS = 250;

/**
 * One decode of the loop, as it passes through the context's batching.
 *
 * It stands in for the token meter, which the host calls as it builds each batch: the one moment that shows
 * whether the batch is shared or the decode is split. And since the logits of a draft last only until the
 * context's next batch, it holds that batch back while they are being used.
 */
export class Batch extends TokenMeter {
  /** Whether another sequence was decoding at the same time. */
  isShared = false;
  readonly #host: SequenceInternals;
  readonly #meter: TokenMeter | undefined;
  #parts = 0;
  #isReleased = false;
  #letGo: (() => void) | undefined;
  #timer: NodeJS.Timeout | undefined;

  /** @param meter Gets the host's counts, if they are right as they are. */
  constructor(host: SequenceInternals, meter?: TokenMeter) {
    super();
    this.#host = host;
    this.#meter = meter;
  }

  /** Whether all of its logits are still there. */
  get isIntact(): boolean {
    return this.#parts === 1 && !this.#isReleased;
  }

  override useTokens(count: number, type: "input" | "output"): void {
    if (type === "output") this.#parts++;
    this.isShared ||= this.#host.queuedDecodes > 1;
    this.#meter?.useTokens(count, type);
  }

  /** Resolves on release. A context of one sequence has no other batch to hold back. */
  hold(): Promise<void> | undefined {
    if (!this.isIntact || this.#host.sequence.context.totalSequences === 1) return undefined;
    return new Promise((resolve) => (this.#letGo = resolve));
  }

  /** Its logits are being read. */
  wake(): void {
    clearInterval(this.#timer);
  }

  /** The consumer has the turn, and may keep it for ever. */
  rest(): void {
    if (this.#isReleased || this.#host.sequence.context.totalSequences === 1) return;
    let idleMs = 0;
    this.#timer = setInterval(() => {
      idleMs += PATIENCE_MS;
      if (this.#host.queuedDecodes > 0 || idleMs >= LONGEST_IDLE_MS) this.release();
    }, PATIENCE_MS);
  }

  release(): void {
    this.wake();
    this.#isReleased = true;
    this.#letGo?.();
  }
}
