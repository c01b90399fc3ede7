// enableSpeculation on a Llama and on a model.

import assert from "node:assert/strict";
import {test} from "node:test";
import {setTimeout} from "node:timers/promises";
import {setFlagsFromString} from "node:v8";
import {runInNewContext} from "node:vm";
import {createSpeculativeSequence, enableSpeculation} from "foretoken";
import {continuation, noise, PROMPT, take, warningsOf} from "./support/generate.js";
import {contextOf, llama, plainSequenceOf, tiny, withHeads} from "./support/models.js";

async function load(t, modelPath) {
  const model = await (await llama()).loadModel({modelPath, gpuLayers: 0});
  t.after(() => model.dispose());
  return model;
}

async function enabled(t, ...parameters) {
  const speculation = await enableSpeculation(...parameters);
  t.after(() => speculation.dispose());
  return speculation;
}

const predictorOf = async (t, model, options) => (await contextOf(t, model, options)).getSequence().tokenPredictor;

test("an enabled Llama reaches every later model and context, counts them together, and gives them back", async (t) => {
  const earlier = await load(t, tiny("llama"));
  const answer = await continuation(await plainSequenceOf(t, earlier), PROMPT, 30);
  const speculation = await enabled(t, await llama(), {draftModelPath: tiny("llama")});
  assert.deepEqual([speculation.stats.loop, speculation.stats.offReason], [undefined, undefined]);
  assert.equal(await predictorOf(t, earlier), undefined);

  const models = await Promise.all([load(t, tiny("llama")), load(t, tiny("llama"))]);
  const sequences = await Promise.all(models.map(async (model) => (await contextOf(t, model)).getSequence()));
  for (const sequence of sequences) {
    sequence.tokenPredictor.setPredictedOutput(answer);
    assert.deepEqual(await take(sequence.evaluate(PROMPT), 30), answer);
  }
  const {accepted, loop, backend} = speculation.stats;
  const [first, second] = sequences.map((sequence) => sequence.tokenPredictor.stats.accepted);
  assert.deepEqual([accepted, first > 10, loop, backend], [first + second, true, "foretoken", "native"]);

  await speculation.dispose();
  assert.deepEqual([sequences[0].tokenPredictor, await predictorOf(t, models[0])], [undefined, undefined]);
  assert.equal(await predictorOf(t, await load(t, tiny("llama"))), undefined);
  assert.ok(
    ![await llama(), ...models].some(
      (owner) => Object.hasOwn(owner, "loadModel") || Object.hasOwn(owner, "createContext"),
    ),
  );
});

test("a call for a model, a context or a sequence takes the place of what it has inherited", async (t) => {
  await enabled(t, await llama());
  await assert.rejects(enableSpeculation(await llama()), {code: "ERR_ALREADY_ENABLED"});
  const [model, options] = [await load(t, tiny("llama")), {draftModelPath: tiny("llama")}];
  const [context, sequence] = [await contextOf(t, model), (await contextOf(t, model)).getSequence()];
  for (const target of [model, context, sequence]) {
    await enabled(t, target, options);
    await assert.rejects(enableSpeculation(target), {code: "ERR_ALREADY_ENABLED"});
  }
  for (const each of [(await contextOf(t, model)).getSequence(), context.getSequence(), sequence]) {
    await take(each.evaluate(noise(5)), 3);
    assert.equal(each.tokenPredictor.stats.backend, "native");
  }
  const own = await createSpeculativeSequence(await contextOf(t, model), {kernels: false});
  assert.equal(own.tokenPredictor.stats.kernels, "host");
});

test("a draft model that does not suit a model costs its context nothing but a warning", async (t) => {
  const warnings = warningsOf(t);
  await assert.rejects(enableSpeculation(await llama(), {draftModelPath: "nowhere.gguf"}), {
    code: "ERR_BAD_MODEL_FILE",
  });
  const speculation = await enabled(t, await llama(), {draftModelPath: withHeads("eagle3")});
  const sequence = (await contextOf(t, await load(t, tiny("llama")))).getSequence();
  assert.equal((await take(sequence.evaluate(noise(5)), 5)).length, 5);
  assert.match(speculation.stats.offReason, /without its draft model.+does not fit/);
  assert.deepEqual(warnings, [speculation.stats.offReason]);
});

test("the host's own errors, vocabularies and embedding contexts pass through", async (t) => {
  const plain = await (await (await load(t, tiny("embedding"))).createEmbeddingContext()).getEmbeddingFor("a b");
  await enabled(t, await llama());
  await assert.rejects((await llama()).loadModel({modelPath: "nowhere.gguf"}), /ENOENT/);
  const aborted = (await llama()).loadModel({modelPath: withHeads("with-mtp"), loadSignal: AbortSignal.abort("stop")});
  await assert.rejects(aborted, (reason) => reason === "stop");
  await (await (await llama()).loadModel({modelPath: withHeads("with-mtp"), vocabOnly: true})).dispose();
  const ours = await (await (await load(t, tiny("embedding"))).createEmbeddingContext()).getEmbeddingFor("a b");
  assert.ok(ours.calculateCosineSimilarity(plain) > 0.999);
});

test("an enabled Llama holds on to no model that is disposed, and no sequence that is dropped", async (t) => {
  await enabled(t, await llama());
  const context = await contextOf(t, await load(t, withHeads("with-mtp")));
  const model = await (async () => {
    await take(context.getSequence().evaluate([300, 301]), 10);
    const loaded = await (await llama()).loadModel({modelPath: tiny("llama"), gpuLayers: 0});
    return (await loaded.dispose(), new WeakRef(loaded));
  })();
  setFlagsFromString("--expose-gc");
  for (let tries = 0; tries < 100 && (model.deref() || context.sequencesLeft === 0); tries++)
    await setTimeout(5)
      .then(runInNewContext("() => gc()"))
      .then(() => setTimeout(5));
  assert.deepEqual([model.deref() === undefined, context.sequencesLeft], [true, 1]);
});

/** Has the first `init` of each such native object fail, as it does when memory runs out. */
function failFirstInit(t, {_bindings: bindings}, name, isReal) {
  const Real = bindings[name];
  bindings[name] = new Proxy(Real, {
    construct(_, parameters) {
      const object = new Real(...parameters);
      let tries = 0;
      const init = async () => tries++ > 0 && Object.getPrototypeOf(object).init.call(object);
      return isReal(...parameters) ? Object.defineProperty(object, "init", {value: init, configurable: true}) : object;
    },
  });
  t.after(() => (bindings[name] = Real));
}

test("a load or a context that fails with a head or snapshots is tried again without", async (t) => {
  const {getLlama} = await import("node-llama-cpp");
  const own = await getLlama({gpu: (await llama()).gpu, maxThreads: 2, logLevel: "disabled"});
  t.after(() => own.dispose());
  failFirstInit(t, own, "AddonModel", (_, {noAlloc}) => !noAlloc);
  failFirstInit(t, own, "AddonContext", (_, {contextSize}) => contextSize === 768);
  await enableSpeculation(own);
  const model = await own.loadModel({modelPath: withHeads("with-mtp"), gpuLayers: 0});
  const context = await model.createContext({contextSize: 768, failedCreationRemedy: false});
  const sequence = context.getSequence();
  await take(sequence.evaluate([300, 301]), 5);
  const {head, headReason, rollback, rollbackReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([context.contextSize, head, rollback], [768, undefined, "checkpoints"]);
  assert.match(`${headReason} ${rollbackReason}`, /MTP head needs about.+Snapshots need about/);
});

test("stats say so if enableSpeculation came after the model or the context", async (t) => {
  const model = await load(t, tiny("llama"));
  await contextOf(t, model);
  for (const [owner, remedy] of [
    [await llama(), /enableSpeculation\(model\)/],
    [model, /enableSpeculation\(context\)/],
  ]) {
    const speculation = await enableSpeculation(owner);
    assert.match(speculation.stats.kernelsReason, remedy);
    await speculation.dispose();
  }
});
