import {TokenMeter} from "node-llama-cpp";
import type {SequenceInternals} from "../host/internals/sequence.js";

/**
 * One decode of the loop, as it passes through the context's batching.
 *
 * It stands in for the token meter, which the host calls as it builds each batch: the one moment that shows
 * which batch the decode went into, and whether it was alone there.
 */
export class Batch extends TokenMeter {
  /** Whether another sequence was decoding at the same time. */
  isShared = false;
  readonly #host: SequenceInternals;
  readonly #meter: TokenMeter | undefined;
  /** Which of the context's batches took its first token. */
  #number: number | undefined;

  /** @param meter Gets the host's counts, if they are right as they are. */
  constructor(host: SequenceInternals, meter?: TokenMeter) {
    super();
    this.#host = host;
    this.#meter = meter;
  }

  /** Whether all of its logits are still there. They last until the context's next batch, its own second part included. */
  get isIntact(): boolean {
    return this.#number === this.#host.batches.count;
  }

  override useTokens(count: number, type: "input" | "output"): void {
    this.#number ??= this.#host.batches.count + 1;
    this.isShared ||= this.#host.batches.queuedDecodes > 1;
    this.#meter?.useTokens(count, type);
  }
}
