// The second backend: serves the engine's requests on a sequence of the host, through its public API alone.

import type {ControlledEvaluateInputItem, EvaluationPriority, LlamaContextSequence, Token} from "node-llama-cpp";
import type {Columns, HostReply, HostRequest} from "../../index.js";
import {isRecurrent} from "../host/device.js";
import {isOldHost} from "../host/version.js";
import {columnsOfMap} from "../sampling/columns.js";

/** The host hands logits over in a Map, which for a whole vocabulary would cost more than the step. */
const CANDIDATES = {needed: 16, most: 64};

/** Engines that share a sequence take turns. */
const queues = new WeakMap<LlamaContextSequence, Promise<unknown>>();

export function evaluateOnHost(
  sequence: LlamaContextSequence,
  request: HostRequest,
  options: {priority: number; canShift: boolean},
): Promise<HostReply> {
  const reply = (queues.get(sequence) ?? Promise.resolve()).then(() => serve(sequence, request, options));
  queues.set(
    sequence,
    reply.catch(() => {}),
  );
  return reply;
}

async function serve(
  sequence: LlamaContextSequence,
  request: HostRequest,
  {priority, canShift}: {priority: number; canShift: boolean},
): Promise<HostReply> {
  const {erased, outputs, follow, real} = request;
  const reply: HostReply = {rows: [], tokens: 0, steps: 0};
  const includeTop = request.needsAllLogits ? CANDIDATES.most : CANDIDATES.needed;
  const logits = {filter: {tokens: request.favoured as Token[], includeTop}};
  // At temperature 1, top-k leaves the logits as they are and spares the host a sort of all of them.
  const top = {temperature: 1, topK: includeTop, topP: 1};
  // An old host gives only probabilities, so a token that a bias would lift from far below is not drafted there.
  const generateNext = (await isOldHost())
    ? {probabilities: true, options: top}
    : {logits, options: request.favoured.length === 0 ? top : {}};

  /** Brings the cache to `tokens`, and adds a row for each from `firstOutput` on. */
  async function evaluate(tokens: Token[], firstOutput: number): Promise<void> {
    await sequence.adaptStateToTokens(tokens.slice(0, firstOutput), false);
    // A recurrent state is saved before it takes in drafted tokens.
    if (isRecurrent(sequence.model) && real < tokens.length && sequence.nextTokenIndex <= real) {
      await append(tokens.slice(0, real), firstOutput);
      await sequence.takeCheckpoint();
    }
    await append(tokens, firstOutput);
    reply.steps++;
  }

  async function append(tokens: Token[], firstOutput: number): Promise<void> {
    const start = sequence.nextTokenIndex;
    const item = (token: Token, index: number): ControlledEvaluateInputItem =>
      start + index < firstOutput ? token : [token, {generateNext}];
    const input = tokens.slice(start).map(item);
    const results = await sequence.controlledEvaluate(input, {evaluationPriority: priority as EvaluationPriority});
    reply.tokens += input.length;
    for (let index = Math.max(0, firstOutput - start); index < input.length; index++) {
      const {logits: given, probabilities} = results[index]?.next ?? {};
      const row =
        given ?? (probabilities && new Map([...probabilities].map(([token, share]) => [token, Math.log(share)])));
      if (!row) throw new Error("node-llama-cpp returned no logits");
      reply.rows.push(columnsOfMap(row));
    }
  }

  if (erased.length > 0) {
    const kept = sequence.contextTokens;
    for (const [start, end] of erased) kept.splice(start, canShift ? end - start : Infinity);
    await sequence.adaptStateToTokens(kept, canShift);
  }
  const tokens = Array.from(request.tokens) as Token[];
  const firstOutput = tokens.length - outputs;
  await evaluate(tokens, firstOutput);
  if (!follow) return reply;

  for (let index = 0, reach = 1; index < reply.rows.length; index++) {
    const {token, probability} = topOf(reply.rows[index] as Columns);
    const next = firstOutput + index + 1;
    reach *= probability;
    if (token === tokens[next]) continue;
    const goesOn = index + 1 < follow.outputs && reach >= follow.leastReach && probability >= follow.leastConfidence;
    if (!goesOn || sequence.model.isEogToken(token)) break;
    tokens.splice(next, Infinity, token);
    reply.rows.length = index + 1;
    await evaluate(tokens, next);
  }
  return {...reply, followed: tokens.slice(firstOutput + 1)};
}

/** The host lists the likeliest first. */
function topOf({ids, logits}: Columns): {token: Token; probability: number} {
  const highest = logits[0] ?? 0;
  return {token: ids[0] as Token, probability: 1 / logits.reduce((sum, logit) => sum + Math.exp(logit - highest), 0)};
}
