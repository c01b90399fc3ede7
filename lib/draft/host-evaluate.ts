// The second backend: does the engine's jobs on a sequence of the host, through its public API alone.

import type {ControlledEvaluateInputItem, EvaluationPriority, LlamaContextSequence, Token} from "node-llama-cpp";
import type {Columns} from "../../index.js";
import {vocabularySize} from "../host/vocabulary.js";
import {columnsOfMap} from "../sampling/columns.js";

/** The host hands logits over in a Map, which for a whole vocabulary would cost more than the step. */
const CANDIDATES = 64;

export interface HostJob {
  tokens: Uint32Array;
  outputs: number;
  erased: [number, number][];
  priority: number;
}

/** Predictors that share a sequence take turns. */
const queues = new WeakMap<LlamaContextSequence, Promise<unknown>>();

/** @param favoured Tokens that a bias may lift from anywhere in the vocabulary. */
export function evaluateOnHost(sequence: LlamaContextSequence, job: HostJob, favoured: Token[]): Promise<Columns[]> {
  const rows = (queues.get(sequence) ?? Promise.resolve()).then(() => evaluate(sequence, job, favoured));
  queues.set(
    sequence,
    rows.catch(() => {}),
  );
  return rows;
}

/** The host would also try it where llama.cpp ends the process: on a sliding window or positions of several axes. */
function canShift({needsCheckpoints, model}: LlamaContextSequence): boolean {
  const hasAxes = "dimension_sections" in (model.fileInfo.architectureMetadata.rope ?? {});
  return !needsCheckpoints && !hasAxes && model.fileInsights.swaSize === undefined;
}

async function evaluate(sequence: LlamaContextSequence, job: HostJob, favoured: Token[]): Promise<Columns[]> {
  // The target's vocabulary may be padded with ids that this one lacks.
  const size = vocabularySize(sequence.model);
  const tokens = Array.from(job.tokens, (token) => (token < size ? token : 0) as Token);
  const firstOutput = tokens.length - job.outputs;

  if (job.erased.length > 0 && canShift(sequence)) {
    const kept = sequence.contextTokens;
    for (const [start, end] of job.erased) kept.splice(start, end - start);
    await sequence.adaptStateToTokens(kept, true);
  }
  await sequence.adaptStateToTokens(tokens.slice(0, firstOutput), false);

  const filter = {tokens: favoured.filter((token) => token < size), includeTop: CANDIDATES};
  // At temperature 1, top-k leaves the logits as they are and spares the host a sort of all of them.
  const options = filter.tokens.length === 0 ? {temperature: 1, topK: CANDIDATES, topP: 1} : {};
  const start = sequence.nextTokenIndex;
  const input = tokens
    .slice(start)
    .map<ControlledEvaluateInputItem>((token, index) =>
      start + index < firstOutput ? token : [token, {generateNext: {logits: {filter}, options}}],
    );
  const results = await sequence.controlledEvaluate(input, {evaluationPriority: job.priority as EvaluationPriority});
  return Array.from({length: job.outputs}, (_, index) => {
    const logits = results[firstOutput - start + index]?.next.logits;
    if (!logits) throw new Error("node-llama-cpp returned no logits");
    return columnsOfMap(logits);
  });
}
