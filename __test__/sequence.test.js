// The speculative sequence at its edges: saving, disposing, faults and a host that differs.

import assert from "node:assert/strict";
import {readFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {createSpeculativeSequence} from "foretoken";
import {ChatMLChatWrapper, LlamaChatSession, LlamaContextSequence} from "node-llama-cpp";
import {continuation, noise, Oracle, PROMPT, take, warningsOf, withKnownAnswer} from "./support/generate.js";
import {contextOf, plainSequenceOf, scratchFolder, tiny} from "./support/models.js";
import {withKernels} from "./support/platform.js";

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

test("state that is saved in the middle of a draft holds none of it", withKernels, async (t) => {
  const {sequence} = await withKnownAnswer(t);
  const states = [];
  for (const each of [sequence, await plainSequenceOf(t, tiny("llama"))]) {
    const iterator = each.evaluate(PROMPT);
    for (let count = 0; count < 3; count++) await iterator.next();
    // The draft's next token has been validated, so it is in the cache.
    assert.equal(each.tokenPredictions.unused, each === sequence ? 1 : 0);
    const file = join(scratchFolder(t), "state");
    await each.saveStateToFile(file);
    states.push(readFileSync(file));
    await iterator.return();
  }
  assert.ok(states[0].equals(states[1]));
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

for (const method of ["reset", "pushTokens", "predictTokens", "stop", "updateInputTokens", "dispose"]) {
  test(`a chat with a preload completes when ${method} throws`, async (t) => {
    const warnings = warningsOf(t);
    const chat = async (contextSequence) => {
      const session = new LlamaChatSession({contextSequence, chatWrapper: new ChatMLChatWrapper()});
      await session.preloadPrompt("Hi");
      return [await session.prompt("Hi", {maxTokens: 4}), await contextSequence.dispose()];
    };
    const tokenPredictor = Object.assign(new Oracle([]), {[method]: boom});
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor});
    assert.equal(sequence.tokenPredictor, tokenPredictor);
    assert.deepEqual(await chat(sequence), await chat(await plainSequenceOf(t, tiny("llama"))));
    assert.deepEqual(warnings, ["The token predictor failed: boom"]);
    assert.equal(tokenPredictor[method], boom);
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
