import {type Decode, laneOf, type SequenceInternals} from "../host/internals/sequence.js";
import type {Drafter} from "../predictors/drafter.js";
import type {Passes} from "./passes.js";

/** Evaluates tokens that fit the context, in as many passes as it takes to let the other sequences go on meanwhile. */
export async function readPrompt(
  host: SequenceInternals,
  passes: Passes,
  request: Decode,
  drafter: Drafter | undefined,
): Promise<unknown[]> {
  const {tokens, logits, meter, sample, afterBatch} = request;
  const [{batchSize, totalSequences}, {checkpointsBetweenBatches}] = [host.sequence.context, host];
  const results: unknown[] = [];
  try {
    for (let start = 0, end = 0; start < tokens.length; start = end) {
      const part = await passes.join({
        drafter,
        isAsked: true,
        lane: laneOf(host.sequence),
        // The host takes checkpoints at the ends of its own batches, so a part ends there too.
        work: {
          kind: "Prompt",
          size: tokens.length - start,
          longestPart: totalSequences > 1 ? batchSize - (start % batchSize) : undefined,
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
    }
    return results;
  } finally {
    host.hidden.length = 0;
  }
}
