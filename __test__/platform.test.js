// One short test of each part that differs between platforms. `npm run platforms` runs these under emulation, so they
// use tiny models alone.

import assert from "node:assert/strict";
import {readFileSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {
  createSpeculativeSequence,
  DraftSequenceTokenPredictor,
  loadDraftSequence,
  openDraftMemory,
  SamplerChain,
  TokenDataArray,
} from "foretoken";
import {Door} from "../dist/host/door.js";
import {noise, Oracle, take, trace} from "./support/generate.js";
import {knowsSecret, newPath, SECRET} from "./support/memory.js";
import {
  contextOf,
  hostOnlySequenceOf,
  modelOf,
  plainSequenceOf,
  scratchFolder,
  sequenceOf,
  tiny,
} from "./support/models.js";
import {HAS_KERNELS, withKernels} from "./support/platform.js";

const PROMPT = noise(6);
const answer = (sequence) => take(sequence.evaluate(PROMPT, {yieldEogToken: true}), 12);

test("the door opens, with the kernels or without, and gives the host's logits", async (t) => {
  const context = await contextOf(t, tiny("llama"));
  const sequence = await createSpeculativeSequence(context);
  const {doorReason, kernels, kernelsReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([doorReason, kernels !== "host"], [undefined, HAS_KERNELS], kernelsReason);
  const results = await sequence.controlledEvaluate(PROMPT.map((token) => [token, {generateNext: {token: true}}]));
  assert.deepEqual(
    PROMPT.map((_, index) => Door.of(context).topToken(index)[0]),
    results.map(({next}) => next.token),
  );
});

for (const name of ["llama", "hybrid"]) {
  test(`a ${name} draft model drafts in foretoken's llama.cpp, and the answer stays`, async (t) => {
    const draft = await loadDraftSequence({modelPath: tiny(name), contextSize: 64});
    t.after(() => draft.dispose());
    const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 3, maxTokens: 3, minConfidence: 0});
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny(name)), {tokenPredictor});
    assert.deepEqual(await answer(sequence), await answer(await sequenceOf(t, tiny(name))));
    const {loop, backend, accepted} = tokenPredictor.stats;
    assert.deepEqual([loop, backend, accepted >= 6], ["foretoken", "native", true]);
  });
}

test("on the kernels, drafts change no bit of a quantized model's logits", withKernels, async (t) => {
  const expected = await trace(await plainSequenceOf(t, tiny("quantized")), PROMPT, 20);
  const tokenPredictor = new Oracle([[...PROMPT, ...expected.map(({token}) => token)]], {wrongEvery: 7});
  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("quantized")), {tokenPredictor});
  assert.deepEqual(await trace(sequence, PROMPT, 20), expected);
  assert.ok(sequence.tokenPredictions.used > 5);
});

test("a child process finds a file on which llama.cpp aborts", async (t) => {
  const [bytes, key, modelPath] = [readFileSync(tiny("llama")), "llama.block_count", join(scratchFolder(t), "é.gguf")];
  bytes.writeUInt32LE(1000, bytes.indexOf(key) + key.length + 4);
  writeFileSync(modelPath, bytes);
  await assert.rejects(loadDraftSequence({modelPath}), {code: "ERR_BAD_MODEL_FILE", message: /crashes or hangs/});
});

test("a memory's file is written, read and cleared", async (t) => {
  const path = newPath(t);
  const first = await openDraftMemory({path});
  await first.add(SECRET);
  const second = await openDraftMemory({path});
  assert.ok(await knowsSecret(t, second));
  await second.clear();
  assert.ok(!readFileSync(path).includes("vault"));
  await Promise.all([first.dispose(), second.dispose()]);
});

test("a sampler chain follows a grammar", async () => {
  const model = await modelOf(tiny("llama"));
  const chain = new SamplerChain().addGrammar(model, 'root ::= "z"').addGreedySampler();
  assert.equal(model.detokenize([chain.sample(new TokenDataArray(new Float32Array(49_152)))]), "z");
});

test("a draft model that runs on the host drafts too", async (t) => {
  const draft = await hostOnlySequenceOf(t, tiny("llama"));
  const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 3, maxTokens: 3, minConfidence: 0});
  await answer(await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor}));
  assert.deepEqual([tokenPredictor.stats.backend, tokenPredictor.stats.accepted >= 6], ["host", true]);
});
