import assert from "node:assert/strict";
import {test} from "node:test";
import {AdaptiveTokenPredictor, createSpeculativeSequence, NgramTokenPredictor} from "foretoken";
import {continuation, noise, take} from "./support/generate.js";
import {contextOf, plainSequenceOf, sequenceOf, tiny} from "./support/models.js";

async function draftAfter(predictor, stateTokens, targetSequence) {
  await predictor.reset({stateTokens, targetSequence});
  return predictor.predictTokens();
}

test("the n-gram predictor proposes what followed the last three tokens, with no target", async () => {
  const predictor = new NgramTokenPredictor({maxTokens: 3});
  assert.deepEqual(await draftAfter(predictor, [1, 2, 3, 4, 5, 6, 9, 2, 3]), []);
  predictor.pushTokens([4]);
  assert.deepEqual(await predictor.predictTokens(), [5, 6, 9]);
  predictor.pushTokens([5, 8]);
  await predictor.predictTokens();
  const {rounds, drafted, accepted, byPosition, bySource, loop} = predictor.stats;
  assert.deepEqual([rounds, drafted, accepted, loop], [3, 3, 1, undefined]);
  assert.deepEqual(
    byPosition.map((counts) => counts.accepted),
    [1, 0, 0],
  );
  assert.deepEqual(bySource.retrieval, {drafted: 3, accepted: 1});
});

test("ngramSize sets the length of the match, and the output so far is searched too", async () => {
  const predictor = new NgramTokenPredictor({ngramSize: 1, maxTokens: 2});
  assert.deepEqual(await draftAfter(predictor, []), []);
  predictor.pushTokens([7, 8, 9, 7]);
  assert.deepEqual(await predictor.predictTokens(), [8, 9]);
});

test("a short prompt after a long unrelated one is drafted as by a fresh predictor", async () => {
  const short = [...noise(12, 3), ...noise(6, 3)];
  for (const Predictor of [NgramTokenPredictor, AdaptiveTokenPredictor]) {
    const used = new Predictor({maxTokens: 4});
    await draftAfter(used, noise(20_000));
    assert.deepEqual(await draftAfter(used, short), noise(12, 3).slice(6, 10));
  }
});

test("earlier turns are remembered, but no text passes to another sequence", async (t) => {
  const [first, second] = [await sequenceOf(t, tiny("llama")), await sequenceOf(t, tiny("llama"))];
  const predictor = new AdaptiveTokenPredictor({maxTokens: 3});
  const secret = noise(30);
  await draftAfter(predictor, secret, first);
  assert.deepEqual(await draftAfter(predictor, [7, ...secret.slice(10, 20)], first), secret.slice(20, 23));

  predictor.setPredictedOutput(secret.slice(20));
  const leaked = (await draftAfter(predictor, [7, ...secret.slice(10, 20)], second)).filter((token) =>
    secret.slice(20).includes(token),
  );
  assert.deepEqual(leaked, []);
});

test("a predicted output is drafted from its start, and found again after each change", async (t) => {
  const answer = await continuation(await plainSequenceOf(t, tiny("llama")), noise(8), 100);
  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")));
  sequence.tokenPredictor.setPredictedOutput(
    answer
      .with(70, 999)
      .toSpliced(45, 0, ...noise(6, 1))
      .toSpliced(20, 4),
  );
  assert.deepEqual(await take(sequence.evaluate(noise(8)), 100), answer);
  assert.ok(sequence.tokenPredictor.stats.bySource.predictedOutput.accepted > 30);
});

test("a predicted output can be text, set before there is a target, and cleared", async (t) => {
  const target = await sequenceOf(t, tiny("llama"));
  const predictor = new AdaptiveTokenPredictor({maxTokens: 3});
  predictor.setPredictedOutput("\uFEFFOne two three four");
  assert.equal(target.model.detokenize(await draftAfter(predictor, [5], target)), "One two three");
  assert.equal(predictor.lastDraft[0].source, "predictedOutput");
  predictor.setPredictedOutput(undefined);
  await draftAfter(predictor, [5], target);
  assert.ok(predictor.lastDraft.every(({source}) => source !== "predictedOutput"));
});

test("on text that nothing predicts, there are no drafts, and nothing is off", async (t) => {
  const tokenPredictor = new NgramTokenPredictor();
  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor});
  await take(sequence.evaluate(noise(8), {temperature: 5, seed: 1}), 20);
  const {drafted, offReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([drafted, offReason], [0, undefined]);
});

test("100,000 copies of one token draft that token", async () => {
  assert.deepEqual(await draftAfter(new AdaptiveTokenPredictor({maxTokens: 3}), Array(100_000).fill(42)), [42, 42, 42]);
});

test("wrong options are refused", () => {
  for (const options of [{ngramSize: 0}, {ngramSize: "3"}, {maxTokens: -1}, 3])
    assert.throws(() => new NgramTokenPredictor(options), {code: "ERR_INVALID_ARGUMENT"});
  assert.throws(() => new AdaptiveTokenPredictor({draftSequence: "model.gguf"}), {code: "ERR_INVALID_ARGUMENT"});
  assert.throws(() => new AdaptiveTokenPredictor({maxTokens: 5000}), {code: "ERR_LIMIT_EXCEEDED"});
  assert.throws(() => new AdaptiveTokenPredictor().setPredictedOutput("x".repeat(2 ** 23 + 1)), {
    code: "ERR_LIMIT_EXCEEDED",
  });
});
