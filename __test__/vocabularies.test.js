// Draft models whose tokens are not quite the target's, or not at all, and those that cannot take tokens back.

import assert from "node:assert/strict";
import {readFileSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation, loadDraftSequence} from "foretoken";
import {continuation, noise, PROMPT, take} from "./support/generate.js";
import {
  contextOf,
  DRAFT,
  FEWER_MERGES,
  GPT2,
  hostOnlySequenceOf,
  MEDIUM,
  plainSequenceOf,
  scratchFolder,
  sequenceOf,
  tiny,
} from "./support/models.js";
import {passesFor} from "./support/passes.js";
import {withKernels} from "./support/platform.js";

async function predictorOf(t, modelPath, options) {
  const draft = await loadDraftSequence({modelPath, contextSize: options?.contextSize});
  t.after(() => draft.dispose());
  return new DraftSequenceTokenPredictor(draft, {maxTokens: 6, minConfidence: 0});
}

function changed(t, change) {
  const [path, bytes] = [join(scratchFolder(t), "draft.gguf"), readFileSync(tiny("llama"))];
  change(bytes);
  writeFileSync(path, bytes);
  return path;
}

const setId = (key, id) => (bytes) => bytes.writeUInt32LE(id, bytes.indexOf(key) + key.length + 4);

for (const [name, fit, path] of [
  ["another BOS id", "same", (t) => changed(t, setId("tokenizer.ggml.bos_token_id", 0))],
  ["another EOS id", "same", (t) => changed(t, setId("tokenizer.ggml.eos_token_id", 0))],
  ["a renamed special token", "near", () => tiny("renamed")],
  ["100,000 tokens of padding", "same", () => tiny("large-vocabulary")],
  ["other ids for the same texts", "near", () => tiny("reversed")],
]) {
  test(`a draft with ${name} drafts as the exact pair does`, withKernels, async (t) => {
    const target = await plainSequenceOf(t, tiny("llama"));
    const answer = await continuation(target, PROMPT, 42);
    for (const predictor of [
      await predictorOf(t, path(t)),
      new DraftSequenceTokenPredictor(await hostOnlySequenceOf(t, path(t)), {maxTokens: 6, minConfidence: 0}),
    ]) {
      assert.equal(await passesFor(predictor, target, PROMPT, answer), 6);
      assert.equal(predictor.stats.vocabulary, fit);
    }
  });
}

test("a pair that cannot be mapped is refused as soon as both models are known", async (t) => {
  const context = await contextOf(t, tiny("llama"));
  const error = {code: "ERR_VOCABULARY_MISMATCH", message: /draft's tokens cannot be read as text/};
  await assert.rejects(enableSpeculation(context, {draftModelPath: tiny("unreadable")}), error);
  const tokenPredictor = new DraftSequenceTokenPredictor(await sequenceOf(t, tiny("unreadable")));
  await assert.rejects(createSpeculativeSequence(context, {tokenPredictor}), error);
  await assert.rejects(tokenPredictor.reset({targetSequence: context.getSequence(), stateTokens: PROMPT}), error);
});

test("with another tokenizer, a draft keeps most of the tokens per pass of the true pair", async (t) => {
  const target = await plainSequenceOf(t, MEDIUM);
  const passes = {[DRAFT]: 0, [FEWER_MERGES]: 0, [GPT2]: 0};
  for (const question of ["Describe photosynthesis.", "Write a Python function that reverses a linked list."]) {
    const prompt = target.model.tokenize(`<|im_start|>user\n${question}<|im_end|>\n<|im_start|>assistant\n`, true);
    const answer = await continuation(target, prompt, 60);
    for (const path of Object.keys(passes))
      passes[path] += await passesFor(await predictorOf(t, path), target, prompt, answer);
  }
  assert.ok(passes[DRAFT] / passes[FEWER_MERGES] >= 0.8 && passes[GPT2] < 90, JSON.stringify(passes));
});

for (const [name, text] of Object.entries({
  "tokens that straddle the boundary": "In 1998, 2048 people paid 31337 dollars. ",
  "characters that are split between tokens": "Grüße 🦊 日本語 ñandú. ",
  indentation: "if ready:\n        start()\n",
})) {
  test(`GPT-2 continues a repeated text with ${name}`, async (t) => {
    const target = await sequenceOf(t, tiny("llama"));
    const tokens = target.model.tokenize(text.repeat(9));
    const [prompt, answer] = [
      tokens.slice(0, Math.floor(tokens.length * 0.7)),
      tokens.slice(Math.floor(tokens.length * 0.7)),
    ];
    const passes = await passesFor(await predictorOf(t, GPT2), target, prompt, answer);
    assert.ok(passes <= answer.length / 4, `${passes} passes for ${answer.length} tokens`);
  });
}

test("an answer with GPT-2 as the draft is plain decoding's, also past the end of the draft's context", async (t) => {
  const draft = await loadDraftSequence({modelPath: GPT2, contextSize: 24});
  t.after(() => draft.dispose());
  const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 3, minConfidence: 0});
  const sequence = await createSpeculativeSequence(await contextOf(t, MEDIUM), {tokenPredictor});
  const prompt = sequence.model.tokenize(
    "<|im_start|>user\nCount from 1 to 30.<|im_end|>\n<|im_start|>assistant\n1, 2, 3,",
    true,
  );
  assert.deepEqual(
    await take(sequence.evaluate(prompt), 50),
    await continuation(await plainSequenceOf(t, MEDIUM), prompt, 50),
  );
  const {accepted, vocabulary, offReason} = tokenPredictor.stats;
  assert.deepEqual([vocabulary, offReason], ["text", undefined]);
  assert.ok(accepted > 15, `${accepted} accepted`);
});

/** The tokens that a draft model evaluates in twenty rounds, of which each refutes its draft. */
async function workAfter(t, draft, length, count) {
  const predictor = new DraftSequenceTokenPredictor(draft, {minTokens: 4, maxTokens: 4, minConfidence: 0});
  await predictor.reset({targetSequence: await sequenceOf(t, tiny("llama")), stateTokens: noise(length)});
  let before;
  for (let round = 0; round <= 20; round++) {
    const [first] = await predictor.predictTokens();
    before ??= count(predictor);
    predictor.pushTokens([first ?? 600, 700 + round]);
  }
  return count(predictor) - before;
}

for (const name of ["recurrent", "hybrid", "qwen3.5", "sliding-window", "gpt2"]) {
  test(`a ${name} draft does no more work for each round at 2,000 tokens of context than at 200`, async (t) => {
    const [path, options] = [name === "gpt2" ? GPT2 : tiny(name), {contextSize: name === "gpt2" ? 1024 : 2400}];
    for (const open of name === "gpt2" ? [sequenceOf] : [sequenceOf, hostOnlySequenceOf]) {
      const work = async (length) =>
        workAfter(t, await open(t, path, options), length, ({stats}) => stats.draftModelTokens);
      const [short, long] = [await work(200), await work(2000)];
      assert.ok(
        short >= 80 && long <= (name === "gpt2" ? 3 * short : short) && short <= 20 * 14,
        `${short} and ${long} tokens`,
      );
    }
  });
}
