// How a hybrid target takes drafts back: by snapshots, and by checkpoints on the device.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setImmediate, setTimeout} from "node:timers/promises";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation} from "foretoken";
import {sequenceHooksOf} from "../dist/host/new-sequences.js";
import {IS_OLD_HOST} from "../dist/host/version.js";
import {continuation, noise, Oracle, PROMPT, SEED, take, trace} from "./support/generate.js";
import {contextOf, modelOf, onOurKernels, plainSequenceOf, shapesOf, tiny, USUAL} from "./support/models.js";
import {withKernels} from "./support/platform.js";

/** A context that was created under an enabled model. */
async function preparedContext(t, name, options) {
  const model = await modelOf(tiny(name));
  const speculation = await enableSpeculation(model);
  const context = await model.createContext({...USUAL, ...options});
  t.after(() => context.dispose());
  await speculation.dispose();
  return context;
}

/** Counts the checkpoints that go through the host's memory. */
function hostCheckpoints(t, {model}) {
  const bindings = model.llama._bindings;
  const Real = bindings.AddonContextSequenceCheckpoint;
  const made = t.mock.fn(() => new Real());
  bindings.AddonContextSequenceCheckpoint = new Proxy(Real, {construct: made});
  t.after(() => (bindings.AddonContextSequenceCheckpoint = Real));
  return made.mock;
}

/** Answers PROMPT with drafts of this length, of which every fifth token is wrong. Returns the batches after the prompt's. */
async function batchesOfAnswer(t, context, length) {
  const answer = await continuation(await plainSequenceOf(t, context.model), PROMPT, 60);
  const tokenPredictor = new Oracle([[...PROMPT, ...answer]], {length, wrongEvery: 5});
  const sequence = await createSpeculativeSequence(context, {tokenPredictor, checkpoints: {interval: false}});
  const iterator = sequence.evaluate(PROMPT);
  const tokens = [(await iterator.next()).value];
  const [shapes, checkpoints] = [shapesOf(context), hostCheckpoints(t, context)];
  while (tokens.length < 50) tokens.push((await iterator.next()).value);
  assert.deepEqual(tokens, answer.slice(0, 50));
  assert.ok(sequence.tokenPredictions.refuted > 5);
  return {sizes: shapes.map((shape) => shape.tokens), copies: checkpoints.callCount()};
}

// An old host has no snapshots for LFM2.
for (const name of IS_OLD_HOST ? ["qwen3.5"] : ["qwen3.5", "hybrid"]) {
  test(`with snapshots, a ${name} target evaluates no accepted token again and takes no checkpoint`, async (t) => {
    const {sizes, copies} = await batchesOfAnswer(t, await preparedContext(t, name), 3);
    assert.deepEqual([new Set(sizes), copies], [new Set([4]), 0]);
  });
}

for (const [name, open, length] of [
  ["a draft that is too long for the snapshots", (t) => preparedContext(t, "qwen3.5"), 7],
  ["a context that was there before", (t) => contextOf(t, tiny("qwen3.5")), 3],
  ["an architecture without snapshots", (t) => preparedContext(t, "recurrent"), 3],
]) {
  test(`${name} takes checkpoints on the device, and lost tokens have no pass of their own`, async (t) => {
    const {sizes, copies} = await batchesOfAnswer(t, await open(t), length);
    assert.equal(copies, 0);
    assert.ok(sizes.length < 35 && sizes.some((size) => size !== length + 1), String(sizes));
  });
}

test("a device without room for a checkpoint gets the host's kind", async (t) => {
  const context = await contextOf(t, tiny("qwen3.5"));
  const plain = await plainSequenceOf(t, context.model);
  t.mock.method(context.model, "createContext", async () => plain.context);
  await plain.dispose();
  for (const book of ["_ramOrchestrator", "_swapOrchestrator"])
    t.mock.method(context.model.llama[book], "getMemoryState", async () => ({free: 0, total: 1}));
  assert.ok((await batchesOfAnswer(t, context, 3)).copies > 3);
});

test("stats say how a target goes back, and why it has no snapshots", async (t) => {
  const statsOf = async (context) => {
    const {rollback, rollbackReason} = (await createSpeculativeSequence(await context)).tokenPredictor.stats;
    return `${rollback} ${rollbackReason}`;
  };
  assert.equal(await statsOf(preparedContext(t, "llama")), "undefined undefined");
  assert.equal(await statsOf(preparedContext(t, "qwen3.5")), "snapshots undefined");
  assert.match(await statsOf(contextOf(t, tiny("qwen3.5"))), /^checkpoints .+ before that/);
  assert.match(await statsOf(preparedContext(t, "recurrent")), /^checkpoints .+ for this architecture/);
  // llama.cpp would abort.
  assert.match(await statsOf(preparedContext(t, "qwen3.5", {batchSize: 4})), /^checkpoints .+ batchSize of 5/);
});

/** One user of the context: it comes after a while, and asks for a few answers with erases between them. */
const user = fc.record({
  // The length of its drafts. 0 is a plain sequence.
  length: fc.constantFrom(0, 1, 2, 3, 3, 3, 3, 3, 3, 5),
  delay: fc.nat(3),
  isSlow: fc.constantFrom(false, false, false, true),
  turns: fc.array(
    fc.record({prompt: fc.integer({min: 1, max: 20}), count: fc.integer({min: 2, max: 14}), erased: fc.nat(3)}),
    {
      minLength: 1,
      maxLength: 3,
    },
  ),
});

async function converse(sequence, {turns}, salt, between) {
  const seen = [];
  for (const {prompt, count, erased} of turns) {
    // At this temperature, about half of the drafts are refuted.
    seen.push(await trace(sequence, noise(prompt, salt), count, {temperature: 0.6, topK: 2}, between));
    await sequence.eraseContextTokenRanges([{start: Math.max(1, sequence.nextTokenIndex - erased), end: Infinity}]);
  }
  return seen;
}

for (const [name, open] of [
  ["qwen3.5", preparedContext],
  ["hybrid", preparedContext],
  ["qwen3.5", (t, model, options) => contextOf(t, tiny(model), options)],
]) {
  const way = open === preparedContext ? "snapshots" : "checkpoints";
  test(
    `${name} sequences with ${way} that join, leave, erase and share batches keep every bit`,
    withKernels,
    async (t) => {
      const options = {contextSize: 256, sequences: 5, batchSize: 32};
      const [context, drafts] = [onOurKernels(await open(t, name, options)), await contextOf(t, tiny(name), options)];
      const plain = await plainSequenceOf(t, tiny(name), {contextSize: 256});
      const shapes = shapesOf(context);
      const counts = {used: 0, refuted: 0};
      const sequencesFor = async ({length}) => {
        if (length === 0) return [sequenceHooksOf(context).plain({})];
        const draft = drafts.getSequence();
        const tokenPredictor = new DraftSequenceTokenPredictor(draft, {
          minTokens: length,
          maxTokens: length,
          minConfidence: 0,
        });
        return [await createSpeculativeSequence(context, {tokenPredictor}), draft];
      };
      const property = fc.asyncProperty(fc.array(user, {minLength: 3, maxLength: 5}), async (users) => {
        const [expected, taken] = [[], []];
        for (const [salt, each] of users.entries()) {
          await plain.clearHistory();
          expected.push(await converse(plain, each, salt));
          taken.push(await sequencesFor(each));
        }
        const answers = users.map(async (each, salt) => {
          for (let left = each.delay; left > 0; left--) await setTimeout(1);
          const seen = await converse(taken[salt][0], each, salt, each.isSlow ? () => setTimeout(7) : setImmediate);
          for (const key of ["used", "refuted"]) counts[key] += taken[salt][0].tokenPredictions[key];
          for (const sequence of taken[salt]) await sequence.dispose();
          return seen;
        });
        assert.deepEqual(await Promise.all(answers), expected);
      });
      await fc.assert(property, {seed: SEED, numRuns: 20, endOnFailure: true});
      assert.ok(counts.used > 200 && counts.refuted > 200, JSON.stringify(counts));
      assert.ok(
        shapes.filter(({tokens, outputs}) => tokens >= 8 && outputs === tokens).length > 20,
        "drafts shared batches",
      );
    },
  );
}

test(
  "a draft that is open while others share a batch does not come back with the state of another",
  withKernels,
  async (t) => {
    const plain = await plainSequenceOf(t, tiny("qwen3.5"));
    const expected = await trace(plain, PROMPT, 8);
    const context = await preparedContext(t, "qwen3.5", {sequences: 3});
    const siblings = [context.getSequence(), context.getSequence()];
    const tokenPredictor = new Oracle([[...PROMPT, ...expected.map(({token}) => token)]], {length: 3, wrongEvery: 2});
    const sequence = await createSpeculativeSequence(context, {tokenPredictor});
    // Its state now lies between theirs, so llama.cpp has to move it to bring those together.
    for (const each of [siblings[0], sequence, siblings[1]])
      await each.evaluateWithoutGeneratingNewTokens(PROMPT.slice(0, 4));
    let count = 0;
    const interrupt = () =>
      ++count === 2 && Promise.all(siblings.map((it) => it.evaluateWithoutGeneratingNewTokens(noise(4))));
    assert.deepEqual(await trace(sequence, PROMPT.slice(4), 8, {}, interrupt), expected);
    assert.ok(sequence.tokenPredictions.validated > 0);
  },
);

test("chats on a hybrid draft together, and share their passes", async (t) => {
  for (const context of [
    await preparedContext(t, "qwen3.5", {sequences: 3}),
    await contextOf(t, tiny("qwen3.5"), {sequences: 3}),
  ]) {
    const [plain, prompts, answers] = [
      await plainSequenceOf(t, context.model),
      [0, 1, 2].map((salt) => noise(10, salt)),
      [],
    ];
    for (const prompt of prompts) answers.push(await continuation(plain, prompt, 100));
    await enableSpeculation(context);
    const shapes = shapesOf(context);
    const together = prompts.map((prompt, at) => {
      const sequence = context.getSequence();
      sequence.tokenPredictor.setPredictedOutput(answers[at]);
      return take(sequence.evaluate(prompt), 100);
    });
    assert.deepEqual(await Promise.all(together), answers);
    assert.ok(shapes.length < 60, `${shapes.length} batches`);
  }
});
