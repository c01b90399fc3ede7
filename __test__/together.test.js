// Speculative sequences of one context that generate at once.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setImmediate, setTimeout} from "node:timers/promises";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation} from "foretoken";
import {continuation, noise, Oracle, SEED, take, trace} from "./support/generate.js";
import {contextOf, DRAFT, MEDIUM, onOurKernels, plainSequenceOf, tiny} from "./support/models.js";
import {withKernels} from "./support/platform.js";

/** A context that notes each batch as the number of tokens of each sequence in it. */
async function watchedContext(t, model, options) {
  const batches = [];
  const itemPrioritizationStrategy = ({items}) => {
    batches.push(items.map((item) => item.tokens.length));
    return items.map((item) => ({item, processAmount: item.tokens.length}));
  };
  return {batches, context: await contextOf(t, model, {...options, batching: {itemPrioritizationStrategy}})};
}

/** Drafts with the target's own weights, so mostly right, and whatever it costs. */
async function eager(context, draftContext, options) {
  const tokenPredictor = new DraftSequenceTokenPredictor(draftContext.getSequence(), {
    minTokens: 3,
    maxTokens: 3,
    minConfidence: 0,
    ...options,
  });
  return createSpeculativeSequence(context, {tokenPredictor});
}

test("three chats on a real model draft together, in batches of equal lengths, and get the texts that they get alone", async (t) => {
  const {context, batches} = await watchedContext(t, MEDIUM, {sequences: 3});
  const speculation = await enableSpeculation(context);
  const prompts = ["1, 2, 3, 4,", "a, b, c, d,", "Monday, Tuesday,"].map((text) => context.model.tokenize(text));
  const [plain, expected] = [await plainSequenceOf(t, MEDIUM), []];
  for (const prompt of prompts) expected.push(await continuation(plain, prompt, 24));

  const answers = prompts.map((prompt, at) => {
    const sequence = context.getSequence();
    sequence.tokenPredictor.setPredictedOutput(expected[at]);
    return take(sequence.evaluate(prompt), 24);
  });
  assert.deepEqual(await Promise.all(answers), expected);
  assert.ok(speculation.stats.accepted > 24, `${speculation.stats.accepted} accepted`);
  assert.ok(
    batches
      .slice(1)
      .some(([first, ...others]) => first > 1 && others.length === 2 && others.every((size) => size === first)),
  );
});

test("the draft model steps all sequences in one batch, in one context", async (t) => {
  const {context, batches} = await watchedContext(t, tiny("llama"), {sequences: 4});
  const native = await contextOf(t, tiny("llama"), {sequences: 4});
  const sequences = await Promise.all([0, 1, 2, 3].map(() => eager(context, native)));
  await Promise.all(sequences.map((sequence, salt) => take(sequence.evaluate(noise(9, salt)), 21)));
  assert.ok(batches.filter((sizes) => `${sizes}` === "4,4,4,4").length >= 3, JSON.stringify(batches));
  // The time of a shared step counts for each sequence that was in it.
  const times = sequences.map(({tokenPredictor}) => tokenPredictor.stats.draftingMs);
  assert.ok(times[0] > 0 && new Set(times).size < 4, `${times}`);
});

for (const name of ["llama", "sliding-window", "hybrid"]) {
  test(`on a ${name} target, any mix of chats gets the logits that each gets alone`, withKernels, async (t) => {
    const plain = await plainSequenceOf(t, tiny(name), {contextSize: 256});
    const chat = fc.record({
      kind: fc.constantFrom("model", "model", "text", "oracle", "plain"),
      prompt: fc.constantFrom(1, 7, 90, 240),
      length: fc.integer({min: 1, max: 30}),
      startsAfter: fc.nat(6),
      pauseMs: fc.constantFrom(0, 0, 1, 8),
    });
    const property = fc.asyncProperty(
      fc.array(chat, {minLength: 2, maxLength: 5}),
      fc.constantFrom(8, 512),
      async (chats, batchSize) => {
        const context = await contextOf(t, tiny(name), {sequences: 5, contextSize: 256, batchSize});
        const drafts = await contextOf(t, tiny(name), {sequences: 5, contextSize: 256});
        const keeper = await createSpeculativeSequence(context);
        const expected = [];
        for (const [salt, {prompt, length}] of chats.entries()) {
          await plain.clearHistory();
          // Only a model that can shift its context goes past its end.
          chats[salt].count = name === "llama" ? length : Math.min(length, 250 - prompt);
          expected.push(await trace(plain, noise(prompt, salt), chats[salt].count));
        }
        const answers = chats.map(async ({kind, prompt, count, startsAfter, pauseMs}, salt) => {
          const known = expected[salt].map(({token}) => token);
          const open = {
            model: () => eager(context, drafts, {evaluateOptions: {temperature: 3, seed: 5}}),
            text: () => createSpeculativeSequence(context),
            oracle: () => createSpeculativeSequence(context, {tokenPredictor: new Oracle([known], {wrongEvery: 3})}),
            plain: () => context.getSequence(),
          };
          const sequence = salt === 0 ? keeper : await open[kind]();
          sequence.tokenPredictor?.setPredictedOutput?.(known.with(known.length >> 1, 7));
          await setTimeout(startsAfter);
          return trace(sequence, noise(prompt, salt), count, {}, () => pauseMs && setTimeout(pauseMs));
        });
        assert.deepEqual(await Promise.all(answers), expected);
        await Promise.all([context.dispose(), drafts.dispose()]);
      },
    );
    await fc.assert(property, {seed: SEED, numRuns: 12, endOnFailure: true});
  });
}

test("a consumer that is slow or has stopped holds nobody up", async (t) => {
  const [context, drafts] = [
    await contextOf(t, tiny("llama"), {sequences: 3}),
    await contextOf(t, tiny("llama"), {sequences: 3}),
  ];
  const [fast, slow, stopped] = await Promise.all([0, 1, 2].map(() => eager(context, drafts)));
  const [slowTokens, stoppedTokens] = [slow, stopped].map((sequence) => sequence.evaluate(noise(5, 1)));
  const got = [[], []];
  for (let count = 0; count < 3; count++)
    for (const [at, tokens] of [slowTokens, stoppedTokens].entries()) got[at].push((await tokens.next()).value);

  // The slow one takes a token only when the fast one has had twenty.
  let count = 0;
  for await (const _ of fast.evaluate(noise(5))) {
    if (++count % 20 === 0) got[0].push((await slowTokens.next()).value);
    if (count === 100) break;
  }
  while (got[1].length < 8) got[1].push((await stoppedTokens.next()).value);
  const expected = await continuation(await plainSequenceOf(t, tiny("llama")), noise(5, 1), 8);
  assert.deepEqual(got, [expected, expected]);
  assert.ok(fast.tokenPredictor.stats.accepted > 40);
});

test("a long prompt is read in parts while another answer goes on, and its callbacks cannot tell", async (t) => {
  const {context, batches} = await watchedContext(t, tiny("llama"), {sequences: 2, contextSize: 1024});
  await enableSpeculation(context);
  const [writer, reader] = [context.getSequence(), context.getSequence()];
  const seen = [];
  const repeatPenalty = {punishTokens: () => (seen.push(reader.contextTokens.length), []), penalty: 1.1};
  let [written, reading, isRead] = [0, undefined, false];
  for await (const _ of writer.evaluate(noise(4))) {
    reading ??= take(reader.evaluate(noise(900, 1), {repeatPenalty}), 2).finally(() => (isRead = true));
    written++;
    await setImmediate();
    if (isRead) break;
  }
  assert.deepEqual(
    await reading,
    await continuation(await plainSequenceOf(t, tiny("llama"), {contextSize: 1024}), noise(900, 1), 2),
  );
  assert.deepEqual(seen, [0, 900]);
  assert.ok(Math.max(...batches.flat()) <= 64 && written >= 7, `${written} tokens beside ${JSON.stringify(batches)}`);
});

test("a predictor that never answers holds up only its own sequence", async (t) => {
  const context = await contextOf(t, tiny("llama"), {sequences: 2});
  let onAsked;
  const asked = new Promise((resolve) => (onAsked = resolve));
  const tokenPredictor = Object.assign(new Oracle([]), {predictTokens: () => new Promise(() => onAsked())});
  void take((await createSpeculativeSequence(context, {tokenPredictor})).evaluate(noise(3)), 5);
  await asked;
  const answer = await take((await createSpeculativeSequence(context)).evaluate(noise(4)), 5);
  assert.deepEqual(answer, await continuation(await plainSequenceOf(t, tiny("llama")), noise(4), 5));
});

test("a sequence that is disposed in the middle of a shared pass ends alone", async (t) => {
  const context = await contextOf(t, tiny("llama"), {sequences: 2});
  await enableSpeculation(context, {draftModelPath: DRAFT});
  const [kept, dropped] = [context.getSequence(), context.getSequence()];
  const failing = assert.rejects(take(dropped.evaluate(noise(5, 1)), 400), /disposed/i);
  const tokens = [];
  for await (const token of kept.evaluate(noise(5))) {
    if (tokens.push(token) === 6) void dropped.dispose();
    if (tokens.length === 30) break;
  }
  await failing;
  assert.deepEqual(tokens, await continuation(await plainSequenceOf(t, tiny("llama")), noise(5), 30));
});

for (const name of ["sliding-window", "hybrid"]) {
  test(`on a ${name} target, answers go on during a prompt that crosses the interval of checkpoints`, async (t) => {
    const [setup, checkpoints] = [{contextSize: 2048, sequences: 2}, {interval: 400}];
    const read = async (sequence) => {
      await sequence.evaluateWithoutGeneratingNewTokens(noise(3));
      return [await take(sequence.evaluate(noise(1200, 1), {yieldEogToken: true}), 3), sequence.lastCheckpointIndex];
    };
    const context = await contextOf(t, tiny(name), setup);
    await enableSpeculation(context);
    const [chat, reader] = [context.getSequence(), context.getSequence({checkpoints})];
    let result;
    for await (const _ of chat.evaluate(noise(5), {yieldEogToken: true})) {
      if (chat.nextTokenIndex === 8) void read(reader).then((it) => (result = it));
      if (result) break;
    }
    assert.ok(chat.tokenPredictor.stats.lastAnswer.passes > 1200 / 64);
    const plain = onOurKernels(await contextOf(t, tiny(name), setup)).getSequence({checkpoints});
    assert.deepEqual(result, await read(plain));
    assert.ok(result[1] > 400);
  });
}
