// Contexts for embeddings and for reranking get the kernels.

import assert from "node:assert/strict";
import {enableSpeculation} from "foretoken";
import {embedder, llama, modelOf, reranker} from "./support/models.js";
import {testWithKernels as test} from "./support/platform.js";

const TEXTS = [
  "Tea",
  "How do I reset my password?",
  "The ferry leaves the harbour at seven, unless there is fog.",
  "Bees tell each other where flowers are by dancing on the comb.",
  "To reset your password, open the settings and choose Security. ".repeat(12),
  "Salt was once carried over the mountains on mules, and traded for wine and grain in the valleys. ".repeat(9),
];
const distance = (a, b) => Math.hypot(...a.flat().map((value, at, _, others = b.flat()) => value - others[at]));
const unit = (vector) => vector.map((value) => value / Math.hypot(...vector));

async function vectorsOf(context) {
  const vectors = [];
  for (const text of TEXTS) vectors.push(unit((await context.getEmbeddingFor(text)).vector));
  return vectors;
}

async function created(t, path, method) {
  const context = await (await modelOf(path))[method]();
  t.after(() => context.dispose());
  return context;
}

for (const format of ["F16", "Q8_0"]) {
  test(`${format} vectors are as near to the F32 model's as the host's, which come back after dispose`, async (t) => {
    const exact = await vectorsOf(await created(t, embedder("F32"), "createEmbeddingContext"));
    const context = await created(t, embedder(format), "createEmbeddingContext");
    const hosts = await vectorsOf(context);
    const speculation = await enableSpeculation(context);
    const ours = await vectorsOf(context);
    assert.notEqual(speculation.stats.kernels, "host");
    assert.notDeepEqual(ours, hosts);
    const [ourError, hostError] = [distance(ours, exact), distance(hosts, exact)];
    t.diagnostic(`${ourError} against ${hostError}`);
    assert.ok(ourError <= hostError, `${ourError} against ${hostError}`);
    await assert.rejects(enableSpeculation(context), {code: "ERR_ALREADY_ENABLED"});
    await speculation.dispose();
    assert.deepEqual(await vectorsOf(context), hosts);
  });
}

test("a ranking context ranks as before", async (t) => {
  const context = await created(t, reranker("Q8_0"), "createRankingContext");
  const rank = () => context.rankAll("I forgot my password", TEXTS);
  const hosts = await rank();
  await enableSpeculation(context);
  const ours = await rank();
  assert.notDeepEqual(ours, hosts);
  assert.equal(ours.indexOf(Math.max(...ours)), hosts.indexOf(Math.max(...hosts)));
  assert.ok(distance(ours, hosts) < 0.03, `${ours} against ${hosts}`);
});

test("an enabled Llama reaches both kinds, unless kernels is false", async (t) => {
  const hosts = await vectorsOf(await created(t, embedder("Q8_0"), "createEmbeddingContext"));
  for (const kernels of [true, false]) {
    const speculation = await enableSpeculation(await llama(), {kernels, draftModelPath: undefined});
    const load = async (modelPath) => (await llama()).loadModel({modelPath});
    const models = [await load(embedder("Q8_0")), await load(reranker("Q8_0"))];
    const vectors = await vectorsOf(await models[0].createEmbeddingContext());
    assert.equal(distance(vectors, hosts) > 0, kernels);
    assert.ok((await (await models[1].createRankingContext()).rank(TEXTS[1], TEXTS[4])) > 0.5);
    assert.deepEqual([speculation.stats.kernels !== "host", speculation.stats.offReason], [kernels, undefined]);
    await speculation.dispose();
    await Promise.all(models.map((model) => model.dispose()));
  }
});
