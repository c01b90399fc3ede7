// The texts that a predictor holds beside the state, and how clearHistory ends them.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setTimeout} from "node:timers/promises";
import {
  AdaptiveTokenPredictor,
  createSpeculativeSequence,
  DraftSequenceTokenPredictor,
  NgramTokenPredictor,
} from "foretoken";
import {noise, take} from "./support/generate.js";
import {contextOf, hostOnlySequenceOf, sequenceOf, tiny} from "./support/models.js";

const SECRET = noise(20, 1);
const START = SECRET.slice(0, 6);

async function draftAfter(predictor, targetSequence, stateTokens) {
  await predictor.reset({targetSequence, stateTokens});
  return (await predictor.predictTokens()).slice(0, 3);
}

for (const [name, tell] of Object.entries({
  "an earlier text": (sequence) => take(sequence.evaluate(SECRET), 1),
  "the input": (sequence) => sequence.tokenPredictor.updateInputTokens(SECRET),
  "the predicted output": (sequence) => sequence.tokenPredictor.setPredictedOutput(SECRET.slice(6)),
})) {
  test(`${name} is drafted from until clearHistory`, async (t) => {
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")));
    const {tokenPredictor} = sequence;
    await tell(sequence);
    // Under a temperature without a seed, earlier texts count on any machine.
    const draft = async () => {
      await tokenPredictor.reset({targetSequence: sequence, stateTokens: START, evaluateOptions: {temperature: 1}});
      return tokenPredictor.predictTokens();
    };
    assert.equal((await draft())[0], SECRET[6]);
    await sequence.clearHistory();
    assert.deepEqual(tokenPredictor.lastDraft, []);
    assert.ok((await draft()).every((token) => START.includes(token)));
  });
}

test("a predicted output that is set while the history is being cleared stays", async (t) => {
  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")));
  const clearing = sequence.clearHistory();
  sequence.tokenPredictor.setPredictedOutput(SECRET);
  await clearing;
  assert.equal((await draftAfter(sequence.tokenPredictor, sequence, [7]))[0], SECRET[0]);
});

test("clearHistory empties the draft model's cache", async (t) => {
  const draftSequence = await hostOnlySequenceOf(t, tiny("llama"));
  const tokenPredictor = new DraftSequenceTokenPredictor(draftSequence, {minTokens: 2});
  const target = (await contextOf(t, tiny("llama"))).getSequence({tokenPredictor});
  await take(target.evaluate(SECRET), 3);
  assert.deepEqual(draftSequence.contextTokens.slice(0, 6), START);
  await target.clearHistory();
  for (let tries = 0; tries < 2000 && draftSequence.nextTokenIndex > 0; tries++) await setTimeout(5);
  assert.deepEqual(draftSequence.contextTokens, []);
});

for (const Predictor of [NgramTokenPredictor, AdaptiveTokenPredictor]) {
  test(`${Predictor.name} looks up the latest input, given before or after a reset`, async (t) => {
    const predictor = new Predictor();
    predictor.updateInputTokens(SECRET);
    assert.deepEqual(await draftAfter(predictor, await sequenceOf(t, tiny("llama")), START), SECRET.slice(6, 9));
    predictor.updateInputTokens([...START, 501, 502, 503]);
    predictor.pushTokens([501]);
    assert.deepEqual((await predictor.predictTokens()).slice(0, 2), [502, 503]);
  });
}

test("the start of the longest predicted output is drafted, as tokens and as text", async (t) => {
  const target = await sequenceOf(t, tiny("llama"));
  const line = "let total = 0;\n";
  for (const [output, expected] of [
    [Uint32Array.from({length: 2 ** 23}, (_, index) => 100 + (index % 40_000)), [100, 101, 102]],
    [line.padEnd(2 ** 23, "7"), target.model.tokenize(line).slice(0, 3)],
  ]) {
    const predictor = new AdaptiveTokenPredictor();
    predictor.setPredictedOutput(output);
    assert.deepEqual(await draftAfter(predictor, target, [500]), expected);
  }
});
