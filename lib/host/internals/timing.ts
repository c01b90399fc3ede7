// Times a target's passes on made-up tokens behind those of a sequence, and takes them out again. It all happens under
// the context's lock and below the host's own bookkeeping, so nothing else can tell.

import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import type {MeasuredCosts} from "../../../index.js";
import {native} from "../../native.js";
import {Checkpoint} from "../checkpoint.js";
import {isRecurrent} from "../device.js";
import {vocabularySize} from "../vocabulary.js";
import {Batches, nativeContextOf} from "./context.js";
import {laneOf} from "./sequence.js";

export function largestTimedBatch({batchSize, contextSize}: LlamaContext): number {
  return Math.min(32, batchSize, contextSize - 2);
}

/** Rejects if the sequence has no room left, or if others keep the context busy. */
export function timeTarget(sequence: LlamaContextSequence): Promise<MeasuredCosts> {
  const {context, model} = sequence;
  const [cache, lane, largest] = [nativeContextOf(context), laneOf(sequence), largestTimedBatch(context)];
  let count = 0;
  // A mixture of experts reads more of its weights for tokens that differ.
  const madeUp = () => (++count * 7919) % Math.min(vocabularySize(model), 20_000);
  const decode = (start: number, tokens: Uint32Array, outputs: Uint32Array) => {
    cache.initBatch(tokens.length);
    cache.addToBatch(lane, start, tokens, outputs);
    return timed(() => cache.decodeBatch());
  };
  const evaluate = (start: number, size: number) => {
    const outputs = Uint32Array.from({length: size}, (_, index) => index);
    return decode(start, outputs.map(madeUp), outputs);
  };
  /** For an empty sequence, and for a cache that has refused to go back. */
  const startOver = async () => {
    cache.disposeSequence(lane);
    const tokens = new Uint32Array(sequence.contextTokens);
    for (let start = 0; start < tokens.length; start += context.batchSize)
      await decode(start, tokens.subarray(start, start + context.batchSize), new Uint32Array());
  };

  return Batches.of(context).alone(async (isBatchWaiting) => {
    const length = cache.getSequenceKvCacheMaxPosition(lane) + 1;
    if (isBatchWaiting || sequence.disposed || Math.max(1, length) + largest >= context.contextSize)
      throw new Error("its context is busy or full");
    const [survey, start] = [new native.NativeSurvey(largest), Math.max(1, length)];
    const checkpoint = isRecurrent(model) ? new Checkpoint(sequence) : undefined;
    // The guard of a sliding window would take this for an erase of real tokens.
    const {removeTokenCellsFromSequence: remove} = Object.getPrototypeOf(cache) as typeof cache;
    const goBack = () => (checkpoint ? checkpoint.restore() : remove.call(cache, lane, start, -1));
    try {
      // An empty state has no checkpoint.
      if (length === 0) await evaluate(0, 1);
      // The first save allocates.
      await checkpoint?.save();
      const checkpointMs = checkpoint ? await timed(() => checkpoint.save()) : 0;
      let restoreMs = Infinity;
      for (let size = survey.nextSize(); size; size = survey.nextSize()) {
        const ms = evaluate(start, size).finally(async () => (restoreMs = Math.min(restoreMs, await timed(goBack))));
        survey.record(await ms);
      }
      const target = survey.finish();
      // After going back, the accepted tokens are evaluated again: in a pass of their own, or beside the next token.
      return {target, checkpointMs, rollbackMs: checkpoint ? restoreMs + (target.steady[0]?.[1] ?? 0) / 2 : 0};
    } finally {
      checkpoint?.dispose();
      if (cache.getSequenceKvCacheMaxPosition(lane) + 1 !== length) await startOver();
    }
  });
}

async function timed(action: () => unknown): Promise<number> {
  const start = performance.now();
  await action();
  return performance.now() - start;
}
