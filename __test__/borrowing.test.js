// Draft models in contexts of the host, which Rust borrows.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setImmediate} from "node:timers/promises";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation} from "foretoken";
import {Door} from "../dist/host/door.js";
import {Responder} from "../index.js";
import {continuation, noise, take, warningsOf} from "./support/generate.js";
import {
  asIfOnGpu,
  contextOf,
  hostOnlySequenceOf,
  plainSequenceOf,
  sequenceOf,
  shapesOf,
  tiny,
} from "./support/models.js";

const MODEL = tiny("llama");
const eager = (draft, count, options) =>
  new DraftSequenceTokenPredictor(draft, {minTokens: count, maxTokens: count, minConfidence: 0, ...options});

for (const name of ["llama", "hybrid"]) {
  test(`a ${name} sequence that is borrowed shows what it holds, and its user can go on with it`, async (t) => {
    const [draft, targetSequence] = [await hostOnlySequenceOf(t, tiny(name)), await sequenceOf(t, tiny(name))];
    const predictor = eager(draft, 2);
    const draftAfter = (stateTokens) =>
      predictor.reset({targetSequence, stateTokens}).then(() => predictor.predictTokens());
    const used = () => draft.tokenMeter.usedInputTokens + draft.tokenMeter.usedOutputTokens;

    await draft.evaluateWithoutGeneratingNewTokens(noise(150));
    const drafted = await draftAfter(noise(200));
    assert.deepEqual(drafted, await continuation(targetSequence, noise(200), 2));
    assert.deepEqual([draft.contextTokens, draft.nextTokenIndex, used()], [[...noise(200), drafted[0]], 201, 201]);
    assert.equal(draft.tokenMeter.usedOutputTokens, 2);

    const expected = await continuation(targetSequence, [...noise(200), ...drafted], 3);
    assert.deepEqual(await take(draft.evaluate(drafted.slice(1)), 3), expected);
    await draft.eraseContextTokenRanges([{start: 100, end: Infinity}]);
    assert.deepEqual(await draftAfter(noise(210)), await continuation(targetSequence, noise(210), 2));
  });
}

test("a round's steps need no JavaScript", async (t) => {
  const draft = await hostOnlySequenceOf(t, MODEL);
  const [hostBatches, questions] = [shapesOf(draft.context), t.mock.method(Responder.prototype, "lend")];
  const sequence = await createSpeculativeSequence(await contextOf(t, MODEL), {tokenPredictor: eager(draft, 4)});
  assert.deepEqual(
    await take(sequence.evaluate(noise(9)), 41),
    await continuation(await plainSequenceOf(t, MODEL), noise(9), 41),
  );
  assert.ok(sequence.tokenPredictor.stats.accepted >= 28);
  assert.deepEqual([hostBatches, questions.mock.callCount()], [[], 0]);

  // Work outside a round asks for a loan of its own.
  await sequence.clearHistory();
  while (draft.nextTokenIndex > 0) await setImmediate();
  assert.ok(questions.mock.callCount() > 0);
});

test("two sequences of one context step together, while its user generates on a third", async (t) => {
  const users = await hostOnlySequenceOf(t, MODEL, {sequences: 3});
  const [context, plain] = [await contextOf(t, MODEL, {sequences: 2}), await plainSequenceOf(t, MODEL)];
  const open = () => createSpeculativeSequence(context, {tokenPredictor: eager(users.context.getSequence(), 3)});
  const sequences = [users, await open(), await open()];
  const expected = [];
  for (const salt of [0, 1, 2]) expected.push(await continuation(plain, noise(9, salt), 40));
  assert.deepEqual(
    await Promise.all(sequences.map((sequence, salt) => take(sequence.evaluate(noise(9, salt)), 40))),
    expected,
  );
  assert.deepEqual(users.contextTokens, [...noise(9), ...expected[0].slice(0, -1)]);
  const [first, second] = sequences.slice(1).map(({tokenPredictor}) => tokenPredictor.stats);
  assert.ok(Math.min(first.accepted, second.accepted) > 20);
  assert.ok(first.draftModelTokens > 1.5 * sequences[1].tokenPredictor.draftSequence.tokenMeter.usedOutputTokens + 18);
});

test("a context that is disposed in the middle of a long draft is freed only after it", async (t) => {
  const draft = await hostOnlySequenceOf(t, MODEL);
  const predictor = eager(draft, 200);
  await predictor.reset({targetSequence: await sequenceOf(t, MODEL), stateTokens: noise(9)});
  const waiting = predictor.predictTokens();
  await setImmediate();
  await draft.context.dispose();
  assert.ok((await waiting).length < 200);
  assert.deepEqual(await predictor.predictTokens(), []);
  assert.match(predictor.stats.offReason, /disposed/);
});

test("a contextShift function may use the context that is borrowed", async (t) => {
  const draft = await hostOnlySequenceOf(t, MODEL, {contextSize: 256, sequences: 2});
  const sibling = draft.context.getSequence();
  const size = async () => (await sibling.evaluateWithoutGeneratingNewTokens([5]), 100);
  const predictor = eager(draft, 2, {evaluateOptions: {contextShift: {size}}});
  await predictor.reset({targetSequence: await sequenceOf(t, MODEL), stateTokens: noise(300)});
  assert.deepEqual([(await predictor.predictTokens()).length, sibling.contextTokens], [2, [5]]);
});

test("behind a closed door, a draft model runs only beside a target on the CPU, and text is drafted anyway", async (t) => {
  warningsOf(t);
  const close = (context) => {
    Object.setPrototypeOf(context._ctx, Object.create(Object.getPrototypeOf(context._ctx)));
    assert.ok(Door.of(context).reason);
    return context;
  };
  const onCpu = await enableSpeculation(close(await contextOf(t, MODEL)), {draftModelPath: MODEL});
  assert.deepEqual([onCpu.stats.backend, onCpu.stats.offReason], ["native", undefined]);

  const expected = await continuation(await sequenceOf(t, MODEL), noise(9), 30);
  const {context, loadModel} = await asIfOnGpu(t);
  const speculation = await enableSpeculation(close(context), {draftModelPath: MODEL});
  assert.match(speculation.stats.offReason, /draft model has to run in node-llama-cpp/);
  const sequence = context.getSequence();
  sequence.tokenPredictor.setPredictedOutput(expected);
  assert.deepEqual(await take(sequence.evaluate(noise(9)), 30), expected);
  const {backend, offReason, accepted} = speculation.stats;
  assert.match(offReason, /draft model has to run in node-llama-cpp/);
  assert.deepEqual([backend, accepted > 10, loadModel.mock.callCount()], [undefined, true, 0]);
});
