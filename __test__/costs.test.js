// Where rounding depends on the drafts, they are planned from a table of costs that is measured once and kept.

import assert from "node:assert/strict";
import {readdirSync, readFileSync, rmSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation} from "foretoken";
import {keptOr} from "../dist/cache.js";
import {NativeModel} from "../index.js";
import {continuation, noise, take, trace} from "./support/generate.js";
import {
  aroundBatches,
  contextOf,
  hostOnlySequenceOf,
  MODELS,
  scratchFolder,
  sequenceOf,
  shapesOf,
  tiny,
} from "./support/models.js";
import {inCheckout, runNode} from "./support/process.js";

const tablesIn = (cache) =>
  readdirSync(cache, {recursive: true})
    .filter((name) => /^costs.+json$/.test(name))
    .map((name) => join(cache, name));

/** Tables are measured anew, if the test's contexts differ from those of the tests before it. */
function useEmptyCache(t) {
  const before = process.env.FORETOKEN_CACHE;
  process.env.FORETOKEN_CACHE = scratchFolder(t);
  t.after(() => (before === undefined ? delete process.env.FORETOKEN_CACHE : (process.env.FORETOKEN_CACHE = before)));
}

/** Sets the clock so that a pass takes what an 8B's does on a GPU, or the same without a price for a change of shape. */
function withClockOfGpu(t, context, change) {
  let [now, latest, run] = [0, "", 0];
  t.mock.method(performance, "now", () => now);
  aroundBatches(context, ({tokens, outputs}, decode) => {
    [run, latest] = [latest === `${tokens} ${outputs}` ? run + 1 : 0, `${tokens} ${outputs}`];
    now += 4.5 + 0.2 * tokens + (change[run] ?? 0);
    return decode();
  });
  const steady = [1, 2, 4, 8, 32, 128].map((size) => [size, 0.5 + 0.02 * size]);
  const {survey} = NativeModel.prototype;
  t.mock.method(NativeModel.prototype, "survey", async function (slot) {
    assert.equal((await survey.call(this, slot)).steady.length, steady.length);
    return {steady, change, isReliable: true};
  });
}

test("a table is measured once, serves the next process, and is measured again if it is lost, damaged or not writable", async (t) => {
  const cache = scratchFolder(t);
  const run = async (...parameters) => {
    const env = {FORETOKEN_CACHE: cache, TEST_MODELS: MODELS};
    const {code, stdout, stderr} = await runNode([inCheckout("__test__/support/on-table.js"), ...parameters], {env});
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  };
  const first = await run("1");
  const [path] = tablesIn(cache);
  assert.ok(first.timed >= 20 && first.timed <= 35 && Math.max(...first.sizes) > 1, JSON.stringify(first));
  assert.deepEqual(
    readFileSync(path, "utf8")
      .replace(/"checksum":"\w+"/, "")
      .match(/[a-z]+/gi),
    "value target steady change isReliable true checkpointMs rollbackMs".split(" "),
  );
  // On this clock no draft would pay, but it is not asked.
  assert.deepEqual(await run("50"), {...first, timed: 0});

  writeFileSync(path, readFileSync(path, "utf8").replace(/\d/, "7"));
  const dear = await run("50");
  assert.deepEqual([dear.timed > 0, Math.max(...dear.sizes), (await run("1")).timed], [true, 1, 0]);

  rmSync(join(cache, "costs"), {recursive: true});
  assert.deepEqual([(await run("busy")).timed > 0, tablesIn(cache)], [true, []]);
  writeFileSync(join(cache, "costs"), "a file");
  assert.deepEqual(await run("1"), first);
});

test("of those who make a file of the cache at once, all get the first one's", async (t) => {
  const folder = scratchFolder(t);
  const values = await Promise.all([1, 2, 3, 4].map((value) => keptOr(folder, "key", async () => value)));
  assert.deepEqual([new Set(values).size, readdirSync(folder).length], [1, 1]);
});

test("each setting that changes the costs has a table of its own", async (t) => {
  useEmptyCache(t);
  const timedPasses = async (options, speculation) => {
    const context = await contextOf(t, tiny("llama"), options);
    const shapes = shapesOf(context);
    await createSpeculativeSequence(context, {kernels: false, ...speculation});
    return shapes.length;
  };
  for (const options of [
    {threads: 1},
    {threads: 1, flashAttention: true},
    {threads: 1, sequences: 2},
    {threads: 1, batchSize: 8},
  ])
    assert.deepEqual([(await timedPasses(options)) > 0, await timedPasses({...options, contextSize: 256})], [true, 0]);
  assert.ok((await timedPasses({threads: 1}, {draftModelPath: tiny("llama")})) > 0);
});

for (const name of ["llama", "sliding-window", "hybrid", "recurrent"]) {
  test(`timing a ${name} target leaves its sequence as it was`, async (t) => {
    useEmptyCache(t);
    const open = async () => {
      // The host's attention rounds by the number of threads, which it shares out among its contexts.
      const sequence = await sequenceOf(t, tiny(name), {threads: 1, batchSize: 24});
      await sequence.evaluateWithoutGeneratingNewTokens(noise(300));
      return sequence;
    };
    const [plain, sequence] = [await open(), await open()];
    const shapes = shapesOf(sequence.context);
    await enableSpeculation(sequence, {kernels: false});
    assert.deepEqual(await trace(sequence, [700], 1), await trace(plain, [700], 1));
    assert.ok(shapes.length > 20);
    assert.deepEqual(
      [sequence.contextTokens, sequence.tokenMeter.getState()],
      [plain.contextTokens, plain.tokenMeter.getState()],
    );
  });
}

for (const [name, options] of Object.entries({greedy: {}, seeded: {temperature: 0.3, seed: 3}})) {
  test(`a ${name} request gets the same drafts whatever the clock and earlier requests say`, async (t) => {
    useEmptyCache(t);
    const context = await contextOf(t, tiny("llama"));
    withClockOfGpu(t, context, [0, 0]);
    const sequence = await createSpeculativeSequence(context, {kernels: false, draftModelPath: tiny("llama")});
    const shapes = shapesOf(context);
    const ask = async (prompt) => [await continuation(sequence, prompt, 40, options), shapes.splice(0)];
    const expected = await ask(noise(9));
    assert.ok(sequence.tokenPredictor.stats.bySource.model.accepted > 5);
    await ask(noise(20, 1));
    t.mock.restoreAll();
    assert.deepEqual(await ask(noise(9)), expected);
  });
}

test("where a change of shape is dear, the target's passes and the draft's steps keep theirs", async (t) => {
  const changesIn = (shapes) =>
    shapes.filter((shape, at) => at > 1 && JSON.stringify(shape) !== JSON.stringify(shapes[at - 1])).length;
  const run = async (change) => {
    useEmptyCache(t);
    const [context, draft] = [await contextOf(t, tiny("llama")), await hostOnlySequenceOf(t, tiny("llama"))];
    withClockOfGpu(t, context, change);
    const sequence = await createSpeculativeSequence(context, {
      kernels: false,
      tokenPredictor: new DraftSequenceTokenPredictor(draft),
    });
    const [shapes, tokens] = [shapesOf(context), sequence.evaluate(noise(9), {yieldEogToken: true})];
    await tokens.next();
    const before = draft.tokenMeter.getState();
    await take(tokens, 200);
    t.mock.restoreAll();
    return {shapes, steps: draft.tokenMeter.diff(before), stats: sequence.tokenPredictor.stats};
  };
  const {shapes, steps, stats} = await run([1.8, 3.2]);
  assert.ok(stats.accepted > 100 && changesIn(shapes) <= shapes.length / 4, JSON.stringify(shapes));
  assert.ok(
    shapes.slice(1).every(({tokens, outputs}) => tokens === outputs && [1, 2, 4, 6, 8, 16, 32].includes(tokens)),
  );
  // Each step has had two tokens, and an output for the second.
  assert.equal(steps.usedInputTokens, steps.usedOutputTokens);
  const free = await run([0, 0]);
  assert.ok(free.steps.usedInputTokens < free.steps.usedOutputTokens);
});

test("on the host's loop, a model whose steps cannot pay for the changes of shape sits the first request out", async (t) => {
  useEmptyCache(t);
  const context = await contextOf(t, tiny("llama"));
  withClockOfGpu(t, context, [1.8, 3.2]);
  NativeModel.prototype.survey.mock.mockImplementation(async () => ({
    steady: [
      [1, 1.5],
      [2, 1.6],
      [128, 8],
    ],
    change: [2.9, 4.9],
    isReliable: true,
  }));
  const tokenPredictor = new DraftSequenceTokenPredictor(await sequenceOf(t, tiny("llama")), {kernels: false});
  const sequence = context.getSequence({tokenPredictor});
  await continuation(sequence, noise(9), 30);
  assert.deepEqual([tokenPredictor.stats.loop, tokenPredictor.stats.drafted], ["host", 0]);
  await continuation(sequence, noise(9), 60);
  assert.ok(tokenPredictor.stats.accepted > 10);
});
