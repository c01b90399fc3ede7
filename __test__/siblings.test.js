// A speculative sequence beside plain ones of the same context.

import assert from "node:assert/strict";
import {test} from "node:test";
import {createSpeculativeSequence} from "foretoken";
import {continuation, noise, Oracle, PROMPT, take, withKnownAnswer} from "./support/generate.js";
import {contextOf, plainSequenceOf, tiny} from "./support/models.js";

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

for (const [name, options, promptLength] of [
  ["a small batch", {batchSize: 16}, 40],
  ["first in, first out", {batching: {itemPrioritizationStrategy: "firstInFirstOut"}}, 505],
]) {
  test(`with ${name}, a draft that a sibling's prompt splits in two changes neither answer`, async (t) => {
    const theirPrompt = noise(promptLength, 1);
    const {answer, context, sequence} = await withKnownAnswer(t, {...options, sequences: 2, contextSize: 1024});
    const [oracle, sibling] = [sequence.tokenPredictor, context.getSequence()];
    let theirs;
    oracle.length = 12;
    oracle.predictTokens = async () => {
      theirs ??= take(sibling.evaluate(theirPrompt), 2);
      await new Promise(process.nextTick);
      return Oracle.prototype.predictTokens.call(oracle);
    };
    assert.deepEqual(await take(sequence.evaluate(PROMPT), 40), answer);
    const alone = await plainSequenceOf(t, tiny("llama"), {contextSize: 1024});
    assert.deepEqual(await theirs, await continuation(alone, theirPrompt, 2));
  });
}

test("eight speculative sequences finish in batches of eight", async (t) => {
  const context = await contextOf(t, tiny("llama"), {sequences: 8, batchSize: 8});
  const prompts = Array.from({length: 8}, (_, salt) =>
    Array(2 + salt)
      .fill(noise(3, salt))
      .flat(),
  );
  const answers = await Promise.all(
    prompts.map(async (prompt, at) => take((await createSpeculativeSequence(context)).evaluate(prompt), 10 + 5 * at)),
  );
  const plain = await plainSequenceOf(t, tiny("llama"));
  for (const [at, prompt] of prompts.entries())
    assert.deepEqual(answers[at], await continuation(plain, prompt, 10 + 5 * at));
});

test("a sibling does not wait for a draft to be used up, nor for a consumer that has stopped", async (t) => {
  const {answer, context, sequence} = await withKnownAnswer(t, {sequences: 2});
  sequence.tokenPredictor.length = 35;
  const [iterator, sibling] = [sequence.evaluate(PROMPT), context.getSequence()];
  const tokens = [(await iterator.next()).value, (await iterator.next()).value];
  assert.equal(sequence.tokenPredictions.validated, 1);

  // This would never end if the sibling had to wait for the 34 accepted tokens that nobody has asked for yet.
  assert.equal((await take(sibling.evaluate([5]), 1)).length, 1);
  while (tokens.length < 40) {
    tokens.push((await iterator.next()).value);
    await take(sibling.evaluate([5]), 1);
  }
  assert.deepEqual(tokens, answer);
});

for (const name of ["llama", "hybrid"]) {
  test(`a ${name} target takes its draft back while busy siblings never let the context rest`, async (t) => {
    const answer = await continuation(await plainSequenceOf(t, tiny(name)), PROMPT, 12);
    // The host's own strategies let long prompts keep even a plain sequence out.
    const itemPrioritizationStrategy = ({items}) => items.map((item) => ({item, processAmount: 6}));
    const context = await contextOf(t, tiny(name), {sequences: 4, batching: {itemPrioritizationStrategy}});
    const tokenPredictor = new Oracle([[...PROMPT, ...answer]], {wrongEvery: 3});
    const iterator = (await createSpeculativeSequence(context, {tokenPredictor})).evaluate(PROMPT);
    const tokens = [(await iterator.next()).value, (await iterator.next()).value];

    // Their prompts take 67 batches, and the host keeps its lock until its queue is empty.
    let finished = 0;
    const theirs = [1, 2, 3].map((salt) =>
      take(context.getSequence().evaluate(noise(400, salt)), 1).then(() => finished++),
    );
    while (tokens.length < 12) tokens.push((await iterator.next()).value);
    assert.deepEqual([tokens, finished], [answer, 0]);
    await Promise.all(theirs);
  });
}
