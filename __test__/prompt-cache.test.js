// The prompt cache: what it saves, that no bit changes, and what it must never reuse.

import assert from "node:assert/strict";
import {join} from "node:path";
import fc from "fast-check";
import {enableSpeculation} from "foretoken";
import {LlamaChatSession} from "node-llama-cpp";
import {noise, SEED, take, trace} from "./support/generate.js";
import {acceptanceOf, eagerPredictor, words} from "./support/heads.js";
import {
  aroundBatches,
  contextOf,
  plainSequenceOf,
  scratchFolder,
  shapesOf,
  SMALL,
  tiny,
  withHeads,
} from "./support/models.js";
import {testWithKernels as test} from "./support/platform.js";

const START = noise(120, 1);
const sum = (shapes) => shapes.reduce((total, {tokens}) => total + tokens, 0);

async function serverOf(t, path, options = {}, contextOptions = {}) {
  const context = await contextOf(t, path, {sequences: 2, ...contextOptions});
  await enableSpeculation(context, {promptCache: true, ...options});
  /** Runs `use` on a new sequence. */
  const request = async (use, sequenceOptions) => {
    const sequence = context.getSequence(sequenceOptions);
    const result = await use(sequence);
    const {stats} = sequence.tokenPredictor;
    await sequence.dispose();
    return {result, stats, cached: stats.lastAnswer?.cachedTokens};
  };
  return {context, request, ask: (prompt) => request((sequence) => trace(sequence, prompt, 6))};
}

test("a second chat reads only what the first has not, and is off by default", async (t) => {
  const systemPrompt = "You are a patient geography teacher, who answers in one short sentence. ".repeat(8);
  const chat = (text) => (contextSequence) =>
    new LlamaChatSession({contextSequence, systemPrompt}).prompt(text, {maxTokens: 8});
  const answers = [];
  for (const promptCache of [undefined, true]) {
    const {context, request} = await serverOf(t, SMALL, {promptCache});
    assert.equal((await request(chat("What is the capital of Italy?"))).cached, 0);
    const shapes = shapesOf(context);
    const {result, cached} = await request(chat("Name the capital of France."));
    assert.deepEqual([cached > 100, sum(shapes) < 80], [promptCache === true, promptCache === true]);
    answers.push(result);
  }
  assert.match(answers[0], /Paris/);
  assert.equal(answers[1], answers[0]);
});

for (const name of ["llama", "qwen3.5", "recurrent", "sliding-window"]) {
  test(`requests that part anywhere get the bits of a fresh sequence, on ${name}`, async (t) => {
    const [{ask}, plain] = [await serverOf(t, tiny(name)), await plainSequenceOf(t, tiny(name))];
    const prompt = fc.tuple(fc.constantFrom(0, 9, 70, 71, 120), fc.nat(40), fc.nat(2));
    let saved = 0;
    // Two requests at a time, so that one is restored while the other is read.
    for (const pair of fc.sample(fc.tuple(prompt, prompt), {seed: SEED, numRuns: 12})) {
      const prompts = pair.map(([shared, own, salt]) => [...START.slice(0, shared), ...noise(own + 1, salt + 2)]);
      for (const [index, {result, cached}] of (await Promise.all(prompts.map(ask))).entries()) {
        await plain.clearHistory();
        assert.deepEqual(result, await trace(plain, prompts[index], 6));
        saved += cached;
      }
    }
    assert.ok(saved > 400, `${saved}`);
  });
}

test("a hybrid resumes only from a state at or before the first difference, and learns where that is", async (t) => {
  const {ask} = await serverOf(t, tiny("qwen3.5"));
  const cached = [];
  for (const salt of [2, 3, 4]) cached.push((await ask([...START.slice(0, 60), ...noise(90, salt)])).cached);
  assert.deepEqual(cached, [0, 0, 60]);
});

test("a draft model and a head start from the same place", async (t) => {
  for (const promptCache of [true, false]) {
    const server = await serverOf(t, SMALL, {promptCache, draftModelPath: tiny("llama")});
    const counts = [];
    for (const salt of [1, 2]) {
      const {stats} = await server.request((it) => take(it.evaluate([...noise(300), ...noise(5, salt)]), 6));
      counts.push(stats.draftModelTokens);
    }
    assert.deepEqual([counts[0] > 300, counts[1] < 100], [true, promptCache], `${counts}`);
  }

  const {context, request} = await serverOf(t, withHeads("trunk"), {draftModelPath: withHeads("eagle3")});
  const ask = async (last) =>
    request((sequence) => take(sequence.evaluate([...words(80), last]), 60), {
      tokenPredictor: await eagerPredictor(context, "eagle3"),
    });
  await ask(301);
  const {cached, stats} = await ask(302);
  assert.ok(cached > 40 && stats.head === "eagle3" && acceptanceOf(stats)[0] > 0.65, JSON.stringify(stats));
});

test("a state that was shifted, loaded from a file or made under another LoRA is not reused", async (t) => {
  const {context, request, ask} = await serverOf(t, tiny("llama"));
  const path = join(scratchFolder(t), "state");
  const plain = await plainSequenceOf(t, tiny("llama"), {sequences: 2});
  await plain.evaluateWithoutGeneratingNewTokens(START);
  await plain.saveStateToFile(path);
  await request(async (sequence) => {
    await sequence.loadStateFromFile(path, {acceptRisk: true});
    await take(sequence.evaluate(noise(40, 2)), 2);
  });
  assert.equal((await ask([...START, ...noise(40, 2), 500])).cached, 0);

  const [before, after] = [noise(4, 3), noise(60, 4)];
  await request(async (sequence) => {
    await sequence.evaluateWithoutGeneratingNewTokens([...before, ...noise(20, 5), ...after]);
    await sequence.eraseContextTokenRanges([{start: 4, end: 24}]);
    await take(sequence.evaluate(noise(40, 6)), 2);
  });
  assert.equal((await ask([...before, ...after, ...noise(40, 6), 500])).cached, 0);

  assert.equal((await ask([...START, 501])).cached, 120);
  await context._setLoras([{filePath: tiny("lora"), scale: 1}]);
  const adapted = await plainSequenceOf(t, tiny("llama"), {lora: tiny("lora")});
  const {cached, result} = await ask([...START, 502]);
  assert.deepEqual([cached, result], [0, await trace(adapted, [...START, 502], 6)]);
});

test("it keeps to maxBytes, and drops what was used longest ago", async (t) => {
  const path = join(scratchFolder(t), "state");
  const plain = await plainSequenceOf(t, tiny("llama"));
  await plain.evaluateWithoutGeneratingNewTokens(START);
  const {fileSize} = await plain.saveStateToFile(path);
  const cachedOf = async (maxBytes, salts) => {
    const [{ask}, cached] = [await serverOf(t, tiny("llama"), {promptCache: {maxBytes}}), []];
    for (const salt of salts) cached.push((await ask(noise(120, salt))).cached);
    return cached;
  };
  assert.deepEqual(await cachedOf(Math.ceil(2.5 * fileSize), [1, 2, 1, 3, 1, 2]), [0, 0, 119, 0, 119, 0]);
  assert.deepEqual(await cachedOf(fileSize >> 1, [1, 1]), [0, 0]);
  for (const promptCache of ["yes", {maxBytes: -1}])
    await assert.rejects(serverOf(t, tiny("llama"), {promptCache}), {code: "ERR_INVALID_ARGUMENT"});
});

test("a sequence that is disposed stops reading its prompt, and the next one is unharmed", async (t) => {
  const {context, ask} = await serverOf(t, tiny("llama"), {}, {batchSize: 32, sequences: 1});
  const [prompt, sequence] = [noise(400), context.getSequence()];
  let [batches, disposal] = [0];
  aroundBatches(context, (_, decode) => {
    if (++batches === 2) disposal = sequence.dispose();
    return decode();
  });
  await take(sequence.evaluate(prompt), 1).catch(() => {});
  await disposal;
  assert.equal(batches, 2);
  const expected = await trace(await plainSequenceOf(t, tiny("llama")), prompt, 6);
  assert.deepEqual((await ask(prompt)).result, expected);

  // At every moment between asking and the first batches.
  for (let ticks = 0; ticks < 150; ticks++) {
    const next = context.getSequence();
    const answer = take(next.evaluate(noise(70, ticks + 1)), 2).catch(() => {});
    for (let left = ticks; left > 0; left--) await (left % 25 === 0 ? new Promise(setImmediate) : undefined);
    await Promise.all([next.dispose(), answer]);
    assert.equal(context._ctx.getSequenceKvCacheMaxPosition(0), -1, `after ${ticks} ticks`);
  }
});
