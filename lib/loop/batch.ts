import {TokenMeter} from "node-llama-cpp";
import type {Batches} from "../host/internals/context.js";

/**
 * One decode of the loop, as it passes through the context's batching.
 *
 * It stands in for the token meter, which the host calls as it builds each batch: the one moment that shows
 * which batch the decode went into, and who else was waiting.
 */
export class Batch extends TokenMeter {
  /** The most decodes that were waiting with it, itself included. */
  company = 0;
  /** Its number of tokens, and when it was queued. */
  size = 0;
  start = Infinity;
  #meter: TokenMeter | undefined;
  readonly #batches: Batches;
  /** Which of the context's batches took its first token. */
  #number: number | undefined;

  constructor(batches: Batches) {
    super();
    this.#batches = batches;
  }

  /** Whether all of its logits are still there. They last until the context's next batch, its own second part included. */
  get isIntact(): boolean {
    return this.#number === this.#batches.count;
  }

  /** @param meter Gets the host's counts, if they are right as they are. */
  begin(size: number, meter?: TokenMeter): this {
    [this.size, this.start, this.#meter] = [size, performance.now(), meter];
    return this;
  }

  override useTokens(count: number, type: "input" | "output"): void {
    this.#number ??= this.#batches.count + 1;
    this.company = Math.max(this.company, this.#batches.queuedDecodes);
    this.#meter?.useTokens(count, type);
  }
}
