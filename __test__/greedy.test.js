// At temperature 0 the token is chosen in Rust, and must be the one that the host's sampler would choose.

import assert from "node:assert/strict";
import {test} from "node:test";
import fc from "fast-check";
import {createSpeculativeSequence} from "foretoken";
import {LlamaChatSession, LlamaGrammarEvaluationState, TokenBias} from "node-llama-cpp";
import {IS_OLD_HOST} from "../dist/host/version.js";
import {continuation, noise, Oracle, SEED, take} from "./support/generate.js";
import {contextOf, llama, plainSequenceOf, SMALL, tiny} from "./support/models.js";

/** Counts the calls of the host's sampler. */
function samplerCallsOf(context) {
  const [calls, {sampleToken}] = [{count: 0}, context._ctx];
  const value = (...parameters) => (calls.count++, sampleToken.apply(context._ctx, parameters));
  Object.defineProperty(context._ctx, "sampleToken", {value, configurable: true});
  return calls;
}

test("under any biases and penalties, the choice is the host's, ties included, and callbacks run as often", async (t) => {
  const [plain, context] = [await plainSequenceOf(t, tiny("llama")), await contextOf(t, tiny("llama"))];
  const [calls, oracle, {model}] = [samplerCallsOf(context), new Oracle([], {wrongEvery: 4}), plain];
  const sequence = await createSpeculativeSequence(context, {tokenPredictor: oracle});
  const usual = await continuation(plain, noise(5), 6);
  const token = fc.oneof(fc.constantFrom(0, 255, 256, 49_151, 60_000, ...usual), fc.nat(49_151));
  // A bias of 1e30 swallows its logit, so that several tokens are tied, and infinities of both signs make a NaN.
  const bias = fc.oneof(
    fc.constantFrom(1e30, -1e30, Infinity, -Infinity, 0),
    fc.float({min: -40, max: 40, noNaN: true}),
  );
  const amount = fc.option(fc.constantFrom(0, 0.3, -2, 25, Infinity), {nil: undefined});
  const penalty = fc.record({
    penalty: fc.constantFrom(undefined, 1, 1.1, 7, 0.2, 0, -1),
    frequencyPenalty: amount,
    presencePenalty: amount,
    maxPunishTokens: fc.constantFrom(undefined, 0, 3),
    also: fc.array(token, {maxLength: 6}),
  });
  let inRust = 0;
  const property = fc.asyncProperty(
    fc.array(fc.tuple(token, bias), {maxLength: 5}),
    fc.option(penalty),
    async (biases, punishing) => {
      const run = async (target) => {
        const [answer, seen, tokenBias] = [[], [], TokenBias.for(model)];
        for (const pair of biases) tokenBias._biases.set(...pair);
        const punishTokens = () => (seen.push(target.nextTokenIndex), [...punishing.also, ...answer.slice(-4)]);
        const options = {
          tokenBias: () => (seen.push("bias"), tokenBias),
          repeatPenalty: punishing ? {...punishing, punishTokens} : undefined,
          yieldEogToken: true,
        };
        await target.clearHistory();
        for await (const chosen of target.evaluate(noise(5), options)) if (answer.push(chosen) === 10) break;
        return {answer, seen};
      };
      const [expected, before] = [await run(plain), calls.count];
      oracle.texts = [[...noise(5), ...expected.answer]];
      assert.deepEqual(await run(sequence), expected);
      if (!punishing || !(IS_OLD_HOST || (punishing.frequencyPenalty && punishing.presencePenalty)))
        assert.equal(calls.count, before);
      inRust += Number(calls.count === before);
    },
  );
  await fc.assert(property, {seed: SEED, numRuns: 150});
  assert.ok(inRust > 15 && sequence.tokenPredictions.used > 300);
});

test("a chat's tokens are chosen in Rust, and all that needs more goes to the host's sampler", async (t) => {
  const context = await contextOf(t, SMALL);
  const [calls, contextSequence] = [samplerCallsOf(context), await createSpeculativeSequence(context)];
  assert.match(
    await new LlamaChatSession({contextSequence}).prompt("What is the capital of France?", {maxTokens: 9}),
    /Paris/,
  );
  assert.equal(calls.count, 0);

  const grammar = await (await llama()).createGrammar({grammar: "root ::= [a-z ]+"});
  for (const [metadata, options] of [
    [{}, {grammarEvaluationState: () => new LlamaGrammarEvaluationState({model: context.model, grammar})}],
    [{}, {dryRepeatPenalty: {strength: 0.8}}],
    [{}, {xtc: {probability: 0.5, threshold: 0.1}}],
    [{}, {temperature: 0.1}],
    [{probabilities: true}, {}],
    [{confidence: true}, {}],
  ]) {
    calls.count = 0;
    await take(contextSequence.evaluateWithMetadata([500], metadata, {...options, yieldEogToken: true}), 3);
    assert.equal(calls.count, 3);
  }
});
