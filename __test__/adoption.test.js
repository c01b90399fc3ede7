// A predictor that is given to the host's getSequence puts foretoken's loop under that sequence.

import assert from "node:assert/strict";
import {test} from "node:test";
import {DraftSequenceTokenPredictor} from "foretoken";
import {continuation, PROMPT, take} from "./support/generate.js";
import {contextOf, plainSequenceOf, tiny} from "./support/models.js";

async function setUp(t, options, name = "llama") {
  const [context, drafts] = [
    await contextOf(t, tiny(name), {sequences: 2}),
    await contextOf(t, tiny(name), {sequences: 2}),
  ];
  const open = () => {
    const tokenPredictor = new DraftSequenceTokenPredictor(drafts.getSequence(), {
      minTokens: 2,
      minConfidence: 0,
      ...options,
    });
    return context.getSequence({tokenPredictor});
  };
  return {open, sequence: open(), answer: await continuation(await plainSequenceOf(t, tiny(name)), PROMPT, 40)};
}

const secondTokensAccepted = ({tokenPredictor}) => tokenPredictor.stats.byPosition[1]?.accepted ?? 0;

for (const name of ["llama", "hybrid"]) {
  test(`on a ${name} target, the first generation is the host's and the second accepts whole drafts`, async (t) => {
    const {sequence, answer} = await setUp(t, {}, name);
    const tokens = await take(sequence.evaluate(PROMPT), 12);
    assert.deepEqual([sequence.tokenPredictor.stats.loop, secondTokensAccepted(sequence)], ["host", 0]);
    tokens.push(...(await take(sequence.evaluate(tokens.slice(-1)), 28)));
    assert.deepEqual([tokens, sequence.tokenPredictor.stats.loop], [answer, "foretoken"]);
    assert.ok(secondTokensAccepted(sequence) > 1);
  });
}

test("a generation of the host's stays right when the next is made early, and when it is resumed after that", async (t) => {
  const {sequence, answer} = await setUp(t);
  const [first, tokens] = [sequence.evaluate(PROMPT), []];
  const step = async (iterator, count, replacement) => {
    for (let index = 0; index < count; index++)
      tokens.push((await iterator.next(index === 0 ? replacement : undefined)).value);
  };
  await step(first, 3);
  const second = sequence.evaluateWithMetadata([answer[8]], {});
  await step(first, 6);
  for (let count = 0; count < 11; count++) tokens.push((await second.next()).value.token);
  await step(first, 20, tokens.at(-1));
  assert.deepEqual(tokens, answer);
});

test("once one is adopted, the context's new sequences are from their first generation", async (t) => {
  const {open, sequence, answer} = await setUp(t);
  await take(sequence.evaluate(PROMPT), 2);
  const next = open();
  assert.deepEqual([await take(next.evaluate(PROMPT), 40), next.tokenPredictor.stats.loop], [answer, "foretoken"]);
  assert.equal(next.tokenPredictor.stats.kernels, sequence.tokenPredictor.stats.kernels);
});

test("adoptSequence: false keeps the host's loop", async (t) => {
  const {sequence, answer} = await setUp(t, {adoptSequence: false});
  for (let request = 0; request < 2; request++) assert.deepEqual(await continuation(sequence, PROMPT, 40), answer);
  assert.deepEqual([sequence.tokenPredictor.stats.loop, secondTokensAccepted(sequence)], ["host", 0]);
});

test("a host that lacks an internal keeps its loop, and stats says so", async (t) => {
  const {sequence, answer} = await setUp(t);
  sequence._usedTokenPredictions = undefined;
  for (let request = 0; request < 2; request++) {
    assert.deepEqual(await continuation(sequence, PROMPT, 40), answer);
    assert.match(sequence.tokenPredictor.stats.fallbackReason, /lacks _usedTokenPredictions/);
  }
});
