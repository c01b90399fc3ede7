// foretoken's predictors on the host's own loop.

import assert from "node:assert/strict";
import {test} from "node:test";
import {DraftSequenceTokenPredictor, NgramTokenPredictor} from "foretoken";
import {LlamaChatSession} from "node-llama-cpp";
import {continuation, noise, Oracle, take} from "./support/generate.js";
import {
  contextOf,
  DRAFT,
  MEDIUM,
  modelOf,
  onOurKernels,
  plainSequenceOf,
  sequenceOf,
  SMALL,
  tiny,
} from "./support/models.js";
import {withKernels} from "./support/platform.js";

const REPEATED = "the cat sat on the mat, ".repeat(4);

test("the host's loop accepts one token a round, even of a perfect draft", async (t) => {
  const answer = await continuation(await sequenceOf(t, tiny("llama")), noise(8), 20);
  const sequence = (await contextOf(t, tiny("llama"))).getSequence({
    tokenPredictor: new Oracle([[...noise(8), ...answer]], {length: 3}),
  });
  await take(sequence.evaluate(noise(8)), 10);
  assert.deepEqual(sequence.tokenPredictions, {used: 5, unused: 0, validated: 5, refuted: 10});
});

test("with default options the drop-in drafts, and never more than that loop can accept", withKernels, async (t) => {
  const tokenPredictor = new DraftSequenceTokenPredictor(await sequenceOf(t, DRAFT));
  const sequence = (await contextOf(t, MEDIUM)).getSequence({tokenPredictor});
  const prompt = sequence.model.tokenize("1, 2, 3, 4, 5, 6,");
  assert.deepEqual(
    await take(sequence.evaluate(prompt), 24),
    await continuation(await plainSequenceOf(t, MEDIUM), prompt, 24),
  );
  const {loop, byPosition} = tokenPredictor.stats;
  assert.equal(loop, "host");
  assert.equal(byPosition.length, 1);
  assert.ok(sequence.tokenPredictions.validated > 0);
});

test("where that loop would change the answer, nothing is drafted and stats says why", async (t) => {
  const model = await modelOf(SMALL);
  const prompt = model.tokenize(REPEATED);
  const cases = {
    seed: {temperature: 0.9, seed: 4},
    "repeat penalty": {repeatPenalty: {punishTokens: () => [], penalty: 1.1}},
  };
  for (const [cause, options] of Object.entries(cases)) {
    const tokenPredictor = new NgramTokenPredictor();
    const sequence = (await contextOf(t, model)).getSequence({tokenPredictor});
    assert.deepEqual(
      await take(sequence.evaluate(prompt, options), 10),
      await continuation(await plainSequenceOf(t, model), prompt, 10, options),
    );
    assert.equal(tokenPredictor.stats.drafted, 0);
    assert.match(tokenPredictor.stats.offReason, new RegExp(`${cause}.+createSpeculativeSequence`));
  }
});

test("drafts bring no context shift forward", async (t) => {
  const run = async (tokenPredictor) => {
    const sequence = onOurKernels(await contextOf(t, tiny("llama"), {contextSize: 256})).getSequence({tokenPredictor});
    const [tokens, tokensAtShifts] = [[], []];
    const contextShift = {size: () => (tokensAtShifts.push(tokens.length), 20)};
    for await (const token of sequence.evaluate(noise(248), {contextShift})) if (tokens.push(token) === 14) break;
    return {tokens, tokensAtShifts};
  };
  // It always has eight tokens to offer, which do not fit near the end.
  const options = {minTokens: 8, maxTokens: 8, minConfidence: 0};
  const predictor = new DraftSequenceTokenPredictor(await sequenceOf(t, tiny("llama")), options);
  const plain = await run();
  assert.deepEqual(await run(predictor), plain);
  assert.ok(plain.tokensAtShifts.length === 1 && predictor.stats.accepted > 3);
});

test("a vocabulary mismatch during a preload rejects that call and nothing else", async (t) => {
  const tokenPredictor = new DraftSequenceTokenPredictor(await sequenceOf(t, tiny("unreadable")));
  const session = new LlamaChatSession({contextSequence: (await contextOf(t, SMALL)).getSequence({tokenPredictor})});
  await assert.rejects(session.sequence.evaluateWithoutGeneratingNewTokens(noise(30)), {
    code: "ERR_VOCABULARY_MISMATCH",
  });
  await assert.rejects(session.prompt("Hi"), {code: "ERR_VOCABULARY_MISMATCH"});
});
