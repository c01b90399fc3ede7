// No file that is given as a draft model ends the process.

import assert from "node:assert/strict";
import {readFileSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence} from "foretoken";
import {continuation, noise, SEED, take} from "./support/generate.js";
import {contextOf, hostOnlySequenceOf, plainSequenceOf, scratchFolder, tiny} from "./support/models.js";

const UINT32 = 4;
const PROMPT = noise(30);

test("a file that is no draft model gives an error that names it and the cause", async (t) => {
  const folder = scratchFolder(t);
  const file = (name, content) => (writeFileSync(join(folder, name), content), join(folder, name));
  const whole = readFileSync(tiny("llama"));
  const context = await contextOf(t, tiny("llama"));
  for (const [modelPath, cause] of [
    [join(folder, "missing.gguf"), /No such file/],
    [folder, /folder/],
    [file("page.gguf", "<html>"), /not a GGUF/],
    [file("empty.gguf", ""), /not a GGUF/],
    [file("no-weights.gguf", whole.subarray(0, -1000)), /truncated/],
    [file("no-header.gguf", whole.subarray(0, 5000)), /truncated/],
    [file("garbled.gguf", Buffer.from(whole).fill(5, 24, 25)), /damaged/],
    [tiny("embedding"), /embedding/],
    [tiny("lora"), /LoRA adapter/],
    [tiny("head-only"), /prediction head/],
  ]) {
    const isRight = ({code, message}) =>
      code === "ERR_BAD_MODEL_FILE" && message.includes(modelPath) && cause.test(message);
    await assert.rejects(loadDraftSequence({modelPath}), isRight);
    await assert.rejects(createSpeculativeSequence(context, {draftModelPath: modelPath}), isRight);
  }
  assert.equal(context.sequencesLeft, 1);
});

/** Where the values of an architecture's whole-number settings are in its file. */
function settingsOf(bytes) {
  const header = bytes.subarray(0, 4096).toString("latin1");
  const keys = [...header.matchAll(/[a-z\d]+\.(?:[a-z_]+\.)*[a-z_]+/g)];
  const places = keys.map((key) => [key[0], key.index + key[0].length]);
  return places.filter(([key, end]) => !key.startsWith("general") && bytes.readUInt32LE(end) === UINT32);
}

function damaged(t, name, choose, value) {
  const [bytes, path] = [readFileSync(tiny(name)), join(scratchFolder(t), "damaged.gguf")];
  bytes.writeUInt32LE(value, choose(settingsOf(bytes))[1] + 4);
  writeFileSync(path, bytes);
  return path;
}

test("a file on which llama.cpp aborts gets a coded error, and no advice to try the host", async (t) => {
  const modelPath = damaged(t, "llama", (settings) => settings.find(([key]) => key === "llama.block_count"), 1000);
  const error = {code: "ERR_BAD_MODEL_FILE", message: /crashes or hangs on it.+choose another draft model\.$/};
  await assert.rejects(loadDraftSequence({modelPath}), error);
  await assert.rejects(
    createSpeculativeSequence(await contextOf(t, tiny("llama")), {draftModelPath: modelPath}),
    error,
  );
});

test("with any setting damaged, a draft is refused with a code or leaves the answer as it is", async (t) => {
  const expected = await continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, 24);
  const context = await contextOf(t, tiny("llama"));
  const outcomes = new Set();
  const names = fc.constantFrom("llama", "recurrent", "hybrid", "sliding-window", "qwen3.5", "experts");
  const values = fc.constantFrom(0, 1, 3, 7, 48, 1000, 2 ** 31, 2 ** 32 - 1);
  const property = fc.asyncProperty(names, fc.nat(), values, async (name, place, value) => {
    const draftModelPath = damaged(t, name, (settings) => settings[place % settings.length], value);
    const sequence = await createSpeculativeSequence(context, {draftModelPath}).catch((error) => {
      assert.match(
        error.code,
        /^ERR_(BAD_MODEL_FILE|UNSUPPORTED_MODEL|CONTEXT_CREATION|DRAFT_FAILED|INVALID_CANDIDATES)$/,
      );
    });
    outcomes.add(sequence ? "loaded" : "refused");
    if (!sequence) return;
    const {draftSequence} = sequence.tokenPredictor;
    const forced = new DraftSequenceTokenPredictor(draftSequence, {minTokens: 2, maxTokens: 2, minConfidence: 0});
    const other = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor: forced});
    assert.deepEqual(await take(other.evaluate(PROMPT), 24), expected);
    await sequence.dispose();
  });
  await fc.assert(property, {seed: SEED, numRuns: Number(process.env.FUZZ_RUNS ?? 24), endOnFailure: true});
  assert.equal(outcomes.size, 2);
});

for (const name of ["sliding-window", "qwen3.5"]) {
  test(`a ${name} draft on the host outlives its context's end`, async (t) => {
    const draft = await hostOnlySequenceOf(t, tiny(name), {contextSize: 256, swaFullCache: true});
    const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 2, maxTokens: 2, minConfidence: 0});
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor});
    await take(sequence.evaluate(noise(240), {yieldEogToken: true}), 30);
    const {backend, offReason, drafted} = tokenPredictor.stats;
    assert.deepEqual([backend, offReason, drafted > 40], ["host", undefined, true]);
  });
}
