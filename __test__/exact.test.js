// On foretoken's kernels, logits are right, and the same bit for bit whatever was drafted.

import assert from "node:assert/strict";
import {availableParallelism} from "node:os";
import {createSpeculativeSequence} from "foretoken";
import {getLlama, LlamaLogLevel} from "node-llama-cpp";
import {noise, Oracle, trace} from "./support/generate.js";
import {contextOf, DRAFT, modelOf, plainSequenceOf, sequenceOf, SMALL, tiny} from "./support/models.js";
import {testWithKernels as test} from "./support/platform.js";

const cache = (type) => ({experimentalKvCacheKeyType: type, experimentalKvCacheValueType: type});

/** Compares plain decoding on one thread with drafts of several lengths, some of them refuted, on two. */
async function compare(t, path, contextOptions, {prompt, count, ...options}) {
  const expected = await trace(await plainSequenceOf(t, path, {...contextOptions, threads: 1}), prompt, count, options);
  const known = [...prompt, ...expected.map(({token}) => token)];
  for (const oracleOptions of [
    {length: 3, wrongEvery: 5},
    {length: 14, wrongEvery: 23},
  ]) {
    const tokenPredictor = new Oracle([known], oracleOptions);
    const sequence = await createSpeculativeSequence(await contextOf(t, path, contextOptions), {tokenPredictor});
    assert.deepEqual(await trace(sequence, prompt, count, options), expected);
    const {used, refuted} = sequence.tokenPredictions;
    assert.ok(used > count / 4 && refuted > 0, `${used} used, ${refuted} refuted`);
  }
}

for (const flashAttention of [true, false]) {
  const setting = `flash attention ${flashAttention ? "on" : "off"}`;

  // The cache of a window has 256 cells with this batch size, and the host takes other paths from 512 on.
  const long = {prompt: noise(490), count: 70};
  for (const name of ["quantized", "experts", "sliding-window", "soft-cap", "hybrid", "qwen3.5", "recurrent"]) {
    test(`a ${name} target is exact past 512 tokens, with ${setting}`, (t) =>
      compare(t, tiny(name), {contextSize: 1024, batchSize: 32, flashAttention}, long));
  }

  test(`a real model is exact, with ${setting}`, (t) =>
    compare(t, DRAFT, {flashAttention}, {prompt: noise(30), count: 40}));

  test(`tokens that fill the gaps of a context shift are exact, with ${setting}`, (t) => {
    const contextShift = {size: 30, strategy: () => [20, 90, 150].map((start) => ({start, end: start + 10}))};
    return compare(
      t,
      tiny("quantized"),
      {contextSize: 256, flashAttention},
      {prompt: noise(240), count: 90, contextShift},
    );
  });
}

for (const type of ["Q8_0", "Q4_0", "BF16", "F32"]) {
  test(`a sliding window in a ${type} cache is exact past its wrap`, (t) =>
    compare(
      t,
      tiny("sliding-window"),
      {batchSize: 32, flashAttention: true, ...cache(type)},
      {prompt: noise(230), count: 70},
    ));
}

test("a context with more threads than there are cores computes on the cores, with the same bits", async (t) => {
  const llama = await getLlama({gpu: false, maxThreads: 0, logLevel: LlamaLogLevel.disabled});
  const model = await llama.loadModel({modelPath: tiny("experts")});
  const sequence = await plainSequenceOf(t, model, {threads: availableParallelism() + 3});
  assert.deepEqual(
    await trace(sequence, noise(40), 3),
    await trace(await plainSequenceOf(t, tiny("experts"), {threads: 1}), noise(40), 3),
  );
  assert.ok(sequence.context.currentThreads <= availableParallelism());
});

/** Some logits at each position of a text. */
async function logitsOf(sequence, tokens) {
  const filter = {tokens: noise(60, 9)};
  const results = await sequence.controlledEvaluate(tokens.map((token) => [token, {generateNext: {logits: {filter}}}]));
  return results.flatMap(({next}) => filter.tokens.map((token) => next.logits.get(token)));
}

/** The median and the largest distance from the reference, on our kernels and on the host's. */
async function errors(t, path, referencePath, tokens, options) {
  const reference = await logitsOf(
    await sequenceOf(t, referencePath, {flashAttention: false, ...cache("F32")}),
    tokens,
  );
  const errorOf = (logits) => {
    assert.ok(logits.every(Number.isFinite));
    const distances = logits.map((logit, index) => Math.abs(logit - reference[index])).toSorted((a, b) => a - b);
    return {median: distances[distances.length >> 1], largest: distances.at(-1)};
  };
  const ours = await logitsOf(await plainSequenceOf(t, path, options), tokens);
  const hosts = await logitsOf(await sequenceOf(t, path, options), tokens);
  assert.notDeepEqual(ours, hosts, "The kernels did not run.");
  return [errorOf(ours), errorOf(hosts)];
}

/** The largest of thousands of errors varies more than their median does, so it gets more room. */
function assertAsClose(ours, hosts, factor = 1) {
  const message = `${JSON.stringify(ours)} against ${JSON.stringify(hosts)}`;
  assert.ok(ours.median <= factor * hosts.median && ours.largest <= 2 * hosts.largest, message);
}

const TEXT = [
  "The harbour master walked the quay at dawn and counted the boats that had not come home. There were three.",
  "def mean(values):\n    return sum(values) / len(values)\n\nprint(mean([2, 4, 9]))",
  "Water boils at a lower temperature on a mountain, because the air above it presses down less.",
  "A train leaves at 9:40 and takes 2 hours and 35 minutes, so it arrives at a quarter past twelve.",
].join("\n\n");

for (const flashAttention of [true, false]) {
  test(`Q8_0 logits are as close to those of F16 weights as the host's, with flash attention ${flashAttention}`, async (t) => {
    const [ours, hosts] = await errors(t, DRAFT, SMALL, (await modelOf(SMALL)).tokenize(TEXT), {flashAttention});
    assertAsClose(ours, hosts);
  });
}

for (const [name, options] of [
  ["quantized", {}],
  ["experts", {}],
  ["quantized", {flashAttention: true, ...cache("Q8_0")}],
  ["quantized", {flashAttention: true, ...cache("Q4_0")}],
]) {
  test(`a ${name} model with ${JSON.stringify(options)} is as close to its weights in F32 as on the host`, async (t) => {
    const [ours, hosts] = await errors(t, tiny(name), tiny(`${name}-decoded`), noise(60), options);
    // A coarse cache makes most of both errors, which are then two draws from one distribution.
    assertAsClose(ours, hosts, options.flashAttention ? 1.2 : 1);
  });
}

for (const name of ["sliding-window", "soft-cap", "hybrid", "qwen3.5", "recurrent"]) {
  test(`a ${name} model in F32 gives the host's logits`, async (t) => {
    for (const flashAttention of [true, false]) {
      const [ours] = await errors(t, tiny(name), tiny(name), noise(40), {flashAttention});
      assert.ok(ours.median < 0.01 && ours.largest < 0.1, JSON.stringify(ours));
    }
  });
}

test("exactness is not claimed for an architecture whose logits depend on the batch", async (t) => {
  const [tokens, sequence] = [noise(12), await createSpeculativeSequence(await contextOf(t, tiny("lightning")))];
  const together = await logitsOf(sequence, tokens);
  await sequence.clearHistory();
  const singly = [];
  for (const token of tokens) singly.push(...(await logitsOf(sequence, [token])));
  assert.notDeepEqual(singly, together);
  const {kernels, exact, kernelsReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([kernels === "host", exact], [false, false]);
  assert.match(kernelsReason, /architecture "minimax-01" is not known/);
});

test("nor for one that llama.cpp gets wrong beside other sequences, unless it is alone", async (t) => {
  const isExact = async (sequences) =>
    (await createSpeculativeSequence(await contextOf(t, tiny("unshareable"), {sequences}))).tokenPredictor.stats.exact;
  assert.deepEqual([await isExact(1), await isExact(2)], [true, false]);
});

for (const name of ["quantized", "experts", "sliding-window", "soft-cap", "hybrid", "qwen3.5", "recurrent"]) {
  test(`a ${name} target uses only operations that are known to be exact`, async (t) => {
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny(name)));
    await trace(sequence, noise(80), 3);
    const {exact, kernelsReason} = sequence.tokenPredictor.stats;
    assert.deepEqual([exact, kernelsReason], [true, undefined]);
  });
}
