// enableSpeculation, on contexts, on sequences and under LangChain.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setImmediate} from "node:timers/promises";
import {setFlagsFromString} from "node:v8";
import {runInNewContext} from "node:vm";
import {ChatLlamaCpp} from "@langchain/community/chat_models/llama_cpp";
import {LlamaCpp} from "@langchain/community/llms/llama_cpp";
import {
  AdaptiveTokenPredictor,
  createSpeculativeSequence,
  enableSpeculation,
  isForetokenError,
  setLogger,
} from "foretoken";
import {ContextKernels} from "../dist/host/kernels.js";
import {Door} from "../dist/host/door.js";
import {continuation, noise, Oracle, PROMPT, take, trace} from "./support/generate.js";
import {contextOf, DRAFT, onOurKernels, plainSequenceOf, sequenceOf, SMALL, tiny} from "./support/models.js";

const answerOf = async (t, count = 40) => continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, count);

test("an enabled context's sequences share one draft model, which is loaded once and outlives them", async (t) => {
  const [context, answer, lines] = [await contextOf(t, tiny("llama"), {sequences: 2}), await answerOf(t), []];
  setLogger((_, message) => lines.push(message));
  t.after(() => setLogger(undefined));
  const speculation = await enableSpeculation(context, {draftModelPath: tiny("padded")});
  assert.deepEqual(
    [speculation.stats.backend, speculation.stats.vocabulary, speculation.stats.lastAnswer],
    ["native", "same", undefined],
  );

  const drafts = new Set();
  for (const open of [
    () => context.getSequence(),
    () => createSpeculativeSequence(context, {draftModelPath: tiny("padded")}),
    () => context.getSequence(),
  ]) {
    const sequence = await open();
    assert.ok(sequence.tokenPredictor instanceof AdaptiveTokenPredictor);
    assert.deepEqual(await take(sequence.evaluate(PROMPT), 40), answer);
    drafts.add(sequence.tokenPredictor.draftSequence);
    await sequence.dispose();
  }
  assert.equal(lines.filter((line) => line.includes("constructing llama_context")).length, 1);
  const [draft, ...others] = drafts;
  assert.deepEqual([others, draft.disposed], [[], false]);
  await context.dispose();
  assert.ok(draft.disposed);
});

test("lastAnswer counts as the sequence does, and the speculation adds up its sequences", async (t) => {
  const [context, answer] = [await contextOf(t, tiny("llama")), await answerOf(t)];
  const speculation = await enableSpeculation(context);
  let total = 0;
  for (const length of [40, 17]) {
    const sequence = context.getSequence();
    sequence.tokenPredictor.setPredictedOutput(answer.with(9, 5));
    await take(sequence.evaluate(PROMPT), length);
    const {lastAnswer, accepted, drafted} = sequence.tokenPredictor.stats;
    assert.deepEqual(
      [lastAnswer.tokens, lastAnswer.accepted, lastAnswer.drafted],
      [length, sequence.tokenPredictions.validated, drafted],
    );
    // Each pass gives one token of its own, unless the answer ends in the middle of its draft.
    assert.ok([0, 1].includes(lastAnswer.passes + accepted - length), JSON.stringify(lastAnswer));
    assert.ok(accepted > 5 && lastAnswer.firstTokenMs > 0 && lastAnswer.tokensPerSecond > 0);
    await sequence.dispose();
    assert.deepEqual([speculation.stats.lastAnswer, speculation.stats.accepted], [lastAnswer, (total += accepted)]);
  }
});

test("the options of getSequence hold, a predictor among them too", async (t) => {
  const [context, answer] = [await contextOf(t, tiny("llama"), {contextSize: 256, sequences: 2}), await answerOf(t)];
  await enableSpeculation(context);
  let shifts = 0;
  await take(context.getSequence({contextShift: {size: () => ++shifts * 50}}).evaluate(noise(250)), 10);
  const tokenPredictor = new Oracle([[...PROMPT, ...answer]]);
  const sequence = context.getSequence({tokenPredictor});
  assert.deepEqual(
    [await take(sequence.evaluate(PROMPT), 40), sequence.tokenPredictor, shifts],
    [answer, tokenPredictor, 1],
  );
  assert.ok(sequence.tokenPredictions.used > 25);
  assert.throws(() => context.getSequence(), /No sequences left/);
});

test("a sequence that has a state, and a generation under way, becomes speculative", async (t) => {
  const [sequence, answer] = [await plainSequenceOf(t, tiny("llama")), await answerOf(t)];
  const running = sequence.evaluate(PROMPT);
  const tokens = [(await running.next()).value];
  const speculation = await enableSpeculation(sequence);
  tokens.push(...(await take(running, 4)));
  sequence.tokenPredictor.setPredictedOutput(answer.slice(5));
  tokens.push(...(await take(sequence.evaluate(tokens.slice(-1)), 35)));
  assert.deepEqual(tokens, answer);
  assert.ok(speculation.stats.accepted > 15);
});

test("dispose gives the host its own behaviour back, also in the middle of a draft", async (t) => {
  const [context, answer] = [await contextOf(t, tiny("llama"), {sequences: 2}), await answerOf(t)];
  const speculation = await enableSpeculation(context, {draftModelPath: DRAFT});
  // Otherwise the rest of the answer would be rounded as the host does.
  const kernels = ContextKernels.of(context).join(true);
  const sequence = context.getSequence();
  const {tokenPredictor} = sequence;
  tokenPredictor.setPredictedOutput(answer);
  const tokens = [];
  for await (const token of sequence.evaluate(PROMPT)) {
    if (tokens.push(token) === 12) await speculation[Symbol.asyncDispose]();
    if (tokens.length === 40) break;
  }
  assert.deepEqual([tokens, sequence.contextTokens], [answer, [...PROMPT, ...answer.slice(0, -1)]]);
  assert.ok(tokenPredictor.disposed && tokenPredictor.draftSequence.disposed);

  kernels.release();
  const later = context.getSequence();
  assert.deepEqual([sequence.tokenPredictor, later.tokenPredictor], [undefined, undefined]);
  const untouched = (await contextOf(t, tiny("llama"), {sequences: 2})).getSequence();
  assert.deepEqual(await trace(later, PROMPT, 5), await trace(untouched, PROMPT, 5));
  await (await enableSpeculation(context)).dispose();
});

test("a sequence that is dropped is collected, as the host expects", async (t) => {
  setFlagsFromString("--expose-gc");
  const context = await contextOf(t, tiny("llama"), {sequences: 2});
  await enableSpeculation(context, {draftModelPath: tiny("llama")});
  await (async () => void (await context.getSequence().evaluate(PROMPT).next()))();
  for (let tries = 0; tries < 200 && context.sequencesLeft < 2; tries++) await setImmediate(runInNewContext("gc")());
  assert.equal(context.sequencesLeft, 2);
});

test("mistakes get coded errors, which can be recognized", async (t) => {
  const [context, sequence] = [await contextOf(t, tiny("llama")), await sequenceOf(t, tiny("llama"))];
  const fails = (code, ...parameters) =>
    assert.rejects(enableSpeculation(...parameters), (error) => isForetokenError(error, code));
  await fails("ERR_INVALID_ARGUMENT", context.model.tokens);
  await fails("ERR_INVALID_ARGUMENT", context, {memory: {}});
  await fails("ERR_BAD_MODEL_FILE", context, {draftModelPath: "nowhere.gguf"});
  for (const target of [context, sequence]) {
    await enableSpeculation(target);
    await fails("ERR_ALREADY_ENABLED", target);
  }
  await fails("ERR_KERNELS_CONFLICT", sequence.context, {kernels: false});
  await context.dispose();
  await fails("ERR_DISPOSED", context);
  assert.ok(![new Error("x"), {code: "ERR_DISPOSED"}, undefined].some((other) => isForetokenError(other)));
});

test("LangChain's chat model and its LLM draft, and answer as without drafts", async (t) => {
  const question = "Repeat this sentence: The harbour lights went out one by one, and the boats came home.";
  const inputs = {modelPath: SMALL, contextSize: 512, maxTokens: 24, threads: 1, gpuLayers: 0};
  for (const [Model, targetOf] of [
    [ChatLlamaCpp, (it) => it._context],
    [LlamaCpp, (it) => it._session.sequence],
  ]) {
    const [plain, ours] = [await Model.initialize(inputs), await Model.initialize(inputs)];
    t.after(() => Promise.all([plain._model.dispose(), ours._model.dispose()]));
    await Door.of(plain._context).proving;
    onOurKernels(plain._context);
    const speculation = await enableSpeculation(targetOf(ours));
    const [expected, answer] = [await plain.invoke(question), await ours.invoke(question)];
    assert.equal(answer.content ?? answer, expected.content ?? expected);
    assert.ok(speculation.stats.accepted > 3);
  }
});

test("a context and a sequence hold nothing of the speculations that have been disposed", async (t) => {
  const context = await contextOf(t, tiny("hybrid"));
  const sequence = context.getSequence();
  const listenersAfterOne = async () => {
    for (const target of [context, sequence]) {
      const speculation = await enableSpeculation(target, {draftModelPath: tiny("llama")});
      await take(sequence.evaluate(PROMPT), 3);
      await speculation.dispose();
    }
    return [context.onDispose.listenerCount, sequence.onDispose.listenerCount];
  };
  const first = await listenersAfterOne();
  assert.deepEqual(await listenersAfterOne(), first);
});
