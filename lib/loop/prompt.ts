import type {Token} from "node-llama-cpp";
import {type Decode, laneOf, type SequenceInternals} from "../host/internals/sequence.js";
import type {EngineClient} from "../predictors/engine-client.js";
import type {Passes} from "./passes.js";
import type {PromptCache} from "./prompt-cache.js";

/** Reads one sequence's prompts. */
export class PromptReader {
  readonly #host: SequenceInternals;
  readonly #passes: Passes;
  readonly #cache: PromptCache | undefined;
  /** The cache's, when the sequence read its first token. */
  #origin: string | undefined;

  constructor(host: SequenceInternals, passes: Passes, cache: PromptCache | undefined) {
    [this.#host, this.#passes, this.#cache] = [host, passes, cache];
  }

  /** Whether its next prompt may come from the cache or go into it as a whole. */
  get startsWithCache(): boolean {
    return this.#cache?.disposed === false && this.#host.sequence.nextTokenIndex === 0;
  }

  /** How many of the request's tokens it would not have to read. */
  coverageOf(request: Decode): number {
    return this.startsWithCache ? (this.#cache?.coverageOf(withoutOutputs(request)) ?? 0) : 0;
  }

  /**
   * Evaluates tokens that fit the context, a batch at a time. In between, the other sequences go on, and a sequence that
   * has been disposed stops.
   */
  async read(request: Decode, client: EngineClient | undefined): Promise<unknown[]> {
    const [host, {tokens, logits, meter, sample, afterBatch}] = [this.#host, request];
    const [{batchSize}, {checkpointsBetweenBatches}, lane] = [host.sequence.context, host, laneOf(host.sequence)];
    const [results, before] = [[] as unknown[], this.#cache ? host.sequence.contextTokens : []];
    try {
      let end = this.startsWithCache ? await this.#resume(request, client) : 0;
      const [text, origin] = [[...before, ...tokens], host.isAsRead ? this.#origin : undefined];
      const stops = origin === undefined ? [] : (this.#cache?.stopsIn(text, before.length + end) ?? []);
      for (let start = end; start < tokens.length; start = end) {
        const untilStop = (stops[0] ?? Infinity) - before.length - start;
        const part = await this.#passes.join({
          client,
          isAsked: true,
          lane,
          // The host takes checkpoints at the ends of its own batches, so a part ends there too.
          work: {
            kind: "Prompt",
            size: tokens.length - start,
            longestPart: Math.min(untilStop, batchSize - (start % batchSize)),
          },
          async decode({size, batch}) {
            end = start + size;
            const own = {
              tokens: tokens.slice(start, end),
              logits: logits.slice(start, end),
              meter: batch.begin(size, meter),
              afterBatch:
                end === tokens.length || (checkpointsBetweenBatches && end % batchSize === 0) ? afterBatch : undefined,
            };
            const sampled = await host.decode({
              ...request,
              ...own,
              sample: (index, position) => sample(index, start + position),
            });
            // As in plain decoding, no token joins `contextTokens` before all have been evaluated.
            if (end < tokens.length) host.hide(size);
            else host.hidden.length = 0;
            return sampled;
          },
        });
        part.forEach((result, index) => (results[start + index] = result));
        if (end - start === untilStop) this.#cache?.save(lane, text.slice(0, stops.shift()), origin ?? "");
      }
      return results;
    } finally {
      host.hidden.length = 0;
    }
  }

  /** Gives the empty sequence what the cache has of the request, and returns how many tokens that is. */
  async #resume(request: Decode, client: EngineClient | undefined): Promise<number> {
    const [host, cache] = [this.#host, this.#cache as PromptCache];
    [host.isAsRead, this.#origin] = [true, cache.origin];
    const length = await cache.restore(laneOf(host.sequence), withoutOutputs(request), () => !host.sequence.disposed);
    host.noteRestored(request.tokens.slice(0, length));
    request.meter.useTokens(length, "input");
    client?.parts.tally.cached(length);
    return length;
  }
}

/** The start of a request that needs no logits. Its last token is always read. */
function withoutOutputs({tokens, logits}: Decode): Token[] {
  const first = logits.indexOf(true);
  return tokens.slice(0, first < 0 ? -1 : first);
}
