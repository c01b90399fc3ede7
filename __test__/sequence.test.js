// The sequence behaves as a plain one under any use, on every kind of architecture.

import assert from "node:assert/strict";
import {statSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {setTimeout} from "node:timers/promises";
import fc from "fast-check";
import {createSpeculativeSequence, NgramTokenPredictor} from "foretoken";
import {LlamaChatSession, LlamaContextSequence} from "node-llama-cpp";
import {continuation, noise, Oracle, SEED, take, warningsOf} from "./support/generate.js";
import {contextOf, DRAFT, onOurKernels, plainSequenceOf, scratchFolder, tiny} from "./support/models.js";

const PROMPT = noise(24);

const step = fc.oneof(
  {weight: 8, arbitrary: fc.record({kind: fc.constant("next"), count: fc.integer({min: 1, max: 7})})},
  {weight: 2, arbitrary: fc.record({kind: fc.constant("replace"), count: fc.integer({min: 1, max: 3})})},
  {
    weight: 4,
    arbitrary: fc.record({
      kind: fc.constantFrom("restart", "erase", "append", "controlled", "checkpoint", "save"),
      count: fc.integer({min: 1, max: 4}),
    }),
  },
);

async function play(sequence, steps, file, remember) {
  await sequence.clearHistory();
  const options = {temperature: 1, seed: 9};
  let iterator = sequence.evaluate(PROMPT, options);
  const log = [(await iterator.next()).value];
  const actions = {
    async next(count) {
      for (let index = 0; index < count; index++) log.push((await iterator.next()).value);
    },
    replace: async (count) => log.push((await iterator.next(noise(count, 1))).value),
    async restart(count) {
      await iterator.return();
      iterator = sequence.evaluate(noise(count, 2), options);
      await actions.next(1);
    },
    erase: (count) => sequence.eraseContextTokenRanges([{start: sequence.nextTokenIndex - count + 1, end: Infinity}]),
    append: (count) => sequence.evaluateWithoutGeneratingNewTokens(noise(count, 3)),
    controlled: async () => log.push(await sequence.controlledEvaluate([[700, {generateNext: {token: true}}]])),
    checkpoint: () => sequence.takeCheckpoint(),
    async save() {
      await sequence.saveStateToFile(file);
      await sequence.loadStateFromFile(file, {acceptRisk: true});
    },
  };
  for (const {kind, count} of steps) {
    await actions[kind](count);
    log.push(sequence.contextTokens, sequence.nextTokenIndex);
    remember?.([...sequence.contextTokens, ...noise(3, 4)]);
  }
  await iterator.return();
  return [...log, sequence.contextTokens];
}

for (const [name, sequences] of [
  ["llama", 1],
  ["llama", 2],
  ["recurrent", 1],
  ["hybrid", 2],
  ["sliding-window", 1],
  ["qwen3.5", 1],
  ["experts", 1],
]) {
  test(`any use of a ${name} target in a context of ${sequences} gives plain decoding's tokens and state`, async (t) => {
    const file = join(scratchFolder(t), "state");
    const plain = await plainSequenceOf(t, tiny(name), {sequences});
    const oracle = new Oracle([]);
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny(name), {sequences}), {
      tokenPredictor: oracle,
    });
    const property = fc.asyncProperty(
      fc.array(step, {minLength: 4, maxLength: 12}),
      fc.integer({min: 2, max: 9}),
      async (steps, wrongEvery) => {
        Object.assign(oracle, {texts: [], wrongEvery, drafted: 0});
        const expected = await play(plain, steps, file, (text) => oracle.texts.push(text));
        assert.deepEqual(await play(sequence, steps, file), expected);
      },
    );
    await fc.assert(property, {seed: SEED, numRuns: 20});
    const {used, refuted} = sequence.tokenPredictions;
    assert.ok(used > 50 && refuted > 50, `${used} used, ${refuted} refuted`);
  });
}

for (const name of ["recurrent", "hybrid", "qwen3.5"]) {
  test(`two turns of a chat on a ${name} target equal plain decoding`, async (t) => {
    const chat = async (contextSequence) => {
      const session = new LlamaChatSession({contextSequence});
      return [
        await session.prompt("Hi", {maxTokens: 20}),
        await session.prompt("More", {maxTokens: 20}),
        contextSequence.contextTokens,
      ];
    };
    const expected = await chat(await plainSequenceOf(t, tiny(name)));
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny(name)), {
      tokenPredictor: new Oracle([expected[2]], {wrongEvery: 4}),
    });
    assert.deepEqual(await chat(sequence), expected);
    assert.ok(sequence.tokenPredictions.used > 5 && sequence.tokenPredictions.refuted > 5);
  });
}

async function withKnownAnswer(t, contextOptions, makePredictor = (known) => new Oracle([known], {length: 7})) {
  const answer = await continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, 40);
  const context = await contextOf(t, tiny("llama"), contextOptions);
  return {
    answer,
    context,
    sequence: await createSpeculativeSequence(context, {tokenPredictor: makePredictor([...PROMPT, ...answer])}),
  };
}

test("state that is saved in the middle of a draft holds none of it", async (t) => {
  const {sequence} = await withKnownAnswer(t);
  const sizes = [];
  for (const each of [sequence, await plainSequenceOf(t, tiny("llama"))]) {
    const iterator = each.evaluate(PROMPT);
    await iterator.next();
    const file = join(scratchFolder(t), "state");
    const decoding = iterator.next();
    await setTimeout(0);
    await Promise.all([decoding, each.saveStateToFile(file)]);
    sizes.push(statSync(file).size);
    await iterator.return();
  }
  assert.equal(sizes[0], sizes[1]);
});

test("eight generations on one context each get their own text, and are batched as without drafts", async (t) => {
  const prompts = Array.from({length: 8}, (_, salt) => noise(10, salt));
  const runAll = async (open) => {
    let [batches, emptyBatches] = [0, 0];
    // The host starts a batch while some sequences are still microtasks away from joining it, which makes the
    // count random. Empty batches let those arrive, but not one that waits for a draft.
    const itemPrioritizationStrategy = ({items}) => {
      if (items.length < prompts.length && ++emptyBatches < 200) return [];
      [batches, emptyBatches] = [batches + 1, 0];
      return items.map((item) => ({item, processAmount: item.tokens.length}));
    };
    const context = await contextOf(t, tiny("llama"), {sequences: 8, batching: {itemPrioritizationStrategy}});
    const sequences = await Promise.all(prompts.map(() => open(context)));
    const answers = await Promise.all(sequences.map((sequence, index) => take(sequence.evaluate(prompts[index]), 30)));
    return {answers, batches, sequences};
  };
  const plain = await runAll((context) => onOurKernels(context).getSequence());
  const ours = await runAll((context) => createSpeculativeSequence(context, {draftModelPath: DRAFT}));
  assert.deepEqual(ours.answers, plain.answers);
  assert.ok(ours.batches <= plain.batches + 1, `${ours.batches} batches against ${plain.batches}`);
  assert.match(ours.sequences[0].tokenPredictor.stats.offReason, /Other sequences/);
});

test("a plain sequence that decodes in the middle of a draft changes neither answer", async (t) => {
  const {answer, context, sequence} = await withKnownAnswer(t, {sequences: 2});
  const [ours, theirs] = [sequence.evaluate(PROMPT), context.getSequence().evaluate(PROMPT)];
  const [oursGot, theirsGot] = [[], []];
  while (oursGot.length < 40) {
    oursGot.push((await ours.next()).value);
    if (oursGot.length % 3 === 0) theirsGot.push((await theirs.next()).value);
  }
  assert.deepEqual([oursGot, theirsGot], [answer, answer.slice(0, 13)]);
  assert.ok(sequence.tokenPredictions.used > 0);
});

test("drafting resumes when the other sequences have finished", async (t) => {
  const {answer, context, sequence} = await withKnownAnswer(t, {sequences: 2});
  const [ours] = await Promise.all([
    take(sequence.evaluate(PROMPT), 40),
    take(context.getSequence().evaluate(noise(5, 1)), 8),
  ]);
  assert.deepEqual(ours, answer);
  assert.ok(sequence.tokenPredictions.used > 10);
});

test("a draft longer than the batch is cut to fit", async (t) => {
  const {answer, sequence} = await withKnownAnswer(t, {batchSize: 4});
  assert.deepEqual(await take(sequence.evaluate(PROMPT), 40), answer);
  assert.ok(sequence.tokenPredictions.used > 20);
});

for (const sequences of [1, 2]) {
  test(`disposing a context of ${sequences} in the middle of a draft ends the generation with an error`, async (t) => {
    const {context, sequence} = await withKnownAnswer(t, {sequences});
    const iterator = sequence.evaluate(PROMPT);
    for (let count = 0; count < 3; count++) await iterator.next();
    await context.dispose();
    await assert.rejects(iterator.next(), /disposed/i);
  });
}

const boom = () => {
  throw new Error("boom");
};
const FAULTS = {
  "reset throws": {reset: boom},
  "pushTokens throws": {pushTokens: boom},
  "predictTokens rejects": {predictTokens: async () => boom()},
  "stop rejects": {stop: (untilExhausted) => untilExhausted && Promise.reject(new Error("boom")), wrongEvery: 2},
  "the draft is no list": {predictTokens: () => null, isSilent: true},
  "the draft's ids are out of range": {predictTokens: () => [1e6, -1, 0.5], isSilent: true},
};

for (const [name, fault] of Object.entries(FAULTS)) {
  test(`the answer completes when ${name}`, async (t) => {
    const warnings = warningsOf(t);
    const {answer, sequence} = await withKnownAnswer(t, {}, (known) => Object.assign(new Oracle([known]), fault));
    assert.deepEqual(await take(sequence.evaluate(PROMPT), 40), answer);
    assert.deepEqual(warnings, fault.isSilent ? [] : ["The token predictor failed: boom"]);
  });
}

test("it is a real sequence with the options of getSequence, and the host's class is untouched", async (t) => {
  const before = Object.getOwnPropertyDescriptors(LlamaContextSequence.prototype);
  const context = await contextOf(t, tiny("llama"), {contextSize: 256});
  let shifts = 0;
  const sequence = await createSpeculativeSequence(context, {contextShift: {size: () => ++shifts * 50}});
  await take(sequence.evaluate(noise(250)), 10);
  assert.ok(sequence instanceof LlamaContextSequence);
  assert.equal(shifts, 1);
  assert.deepEqual(Object.getOwnPropertyDescriptors(LlamaContextSequence.prototype), before);
});

test("wrong arguments are refused, and take no sequence", async (t) => {
  const context = await contextOf(t, tiny("llama"));
  const both = {draftModelPath: DRAFT, tokenPredictor: new NgramTokenPredictor()};
  for (const parameters of [
    [{}],
    [context, null],
    [context, both],
    [context, {tokenPredictor: {}}],
    [context, {draftModelPath: 5}],
  ])
    await assert.rejects(createSpeculativeSequence(...parameters), {code: "ERR_INVALID_ARGUMENT"});
  assert.equal(context.sequencesLeft, 1);
});

test("a host that lacks an internal runs its stock loop, and stats says so", async (t) => {
  const warnings = warningsOf(t);
  const context = await contextOf(t, tiny("llama"));
  const getSequence = context.getSequence.bind(context);
  context.getSequence = (options) => Object.assign(getSequence(options), {_usedTokenPredictions: undefined});
  const sequence = await createSpeculativeSequence(context);

  assert.deepEqual(
    await take(sequence.evaluate(PROMPT), 20),
    await continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, 20),
  );
  const {loop, fallbackReason} = sequence.tokenPredictor.stats;
  assert.equal(loop, "host");
  assert.match(fallbackReason, /lacks _usedTokenPredictions/);
  assert.deepEqual(warnings, [fallbackReason]);
});
