// Loading draft models, and choosing where they run.

import assert from "node:assert/strict";
import {once} from "node:events";
import {copyFileSync, mkdirSync, readFileSync} from "node:fs";
import {createServer} from "node:http";
import {join} from "node:path";
import {test} from "node:test";
import {pathToFileURL} from "node:url";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence, setLogger} from "foretoken";
import {InsufficientMemoryError} from "node-llama-cpp";
import {continuation, noise} from "./support/generate.js";
import {
  asIfOnGpu,
  contextOf,
  DRAFT,
  llama,
  plainSequenceOf,
  scratchFolder,
  sequenceOf,
  tiny,
} from "./support/models.js";
import {runNode} from "./support/process.js";

const PROMPT = noise(12);

async function draftOn(draftSequence, targetSequence) {
  const predictor = new DraftSequenceTokenPredictor(draftSequence, {maxTokens: 4, minConfidence: 0});
  await predictor.reset({targetSequence, stateTokens: PROMPT});
  return [await predictor.predictTokens(), predictor.stats.backend];
}

test("relative, spaced, non-ASCII and split paths load, also when the process changes folder", async (t) => {
  const [target, start, folder] = [await sequenceOf(t, tiny("llama")), process.cwd(), scratchFolder(t)];
  const modelPath = join("mes modèles 模型", "brouillon é.gguf");
  process.chdir(folder);
  mkdirSync("mes modèles 模型");
  copyFileSync(tiny("llama"), modelPath);
  const hostModel = await (await llama()).loadModel({modelPath});
  const loading = loadDraftSequence({modelPath});
  process.chdir(start);

  const expected = [await continuation(target, PROMPT, 4), "native"];
  for (const draft of [
    await loading,
    await sequenceOf(t, hostModel),
    await loadDraftSequence({modelPath: tiny("split-00001-of-00002")}),
  ])
    assert.deepEqual(await draftOn(draft, target), expected);
});

test("a sequence with a LoRA drafts as given", async (t) => {
  const target = await sequenceOf(t, tiny("llama"));
  const adapted = () => sequenceOf(t, tiny("llama"), {lora: tiny("lora")});
  const expected = await continuation(await adapted(), PROMPT, 4);
  assert.notDeepEqual(expected, await continuation(target, PROMPT, 4));
  assert.deepEqual(await draftOn(await adapted(), target), [expected, "host"]);
});

test("an architecture that only the host has runs there, also from draftModelPath", async (t) => {
  await assert.rejects(loadDraftSequence({modelPath: tiny("newer")}), {
    code: "ERR_UNSUPPORTED_MODEL",
    message: /node-llama-cpp.+draftModelPath/,
  });
  const expected = [await continuation(await plainSequenceOf(t, tiny("newer")), PROMPT, 4), "host"];
  assert.deepEqual(await draftOn(await sequenceOf(t, tiny("newer")), await sequenceOf(t, tiny("llama"))), expected);

  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {draftModelPath: tiny("newer")});
  assert.deepEqual(await draftOn(sequence.tokenPredictor.draftSequence, await sequenceOf(t, tiny("llama"))), expected);
});

test("beside a target on a GPU, the draft is loaded by the target's llama, once for all sequences", async (t) => {
  const {context, loadModel} = await asIfOnGpu(t);
  for (let count = 0; count < 2; count++) {
    const sequence = await createSpeculativeSequence(context, {draftModelPath: tiny("padded")});
    await continuation(sequence, PROMPT, 2);
    assert.equal(sequence.tokenPredictor.stats.backend, "host");
  }
  assert.deepEqual(
    loadModel.mock.calls.map(({arguments: [options]}) => [options.modelPath, options.gpuLayers]),
    [[tiny("padded"), "max"]],
  );
});

test("a draft that finds no VRAM is reported as that, and its move is tried again", async (t) => {
  const {context, loadModel} = await asIfOnGpu(t);
  const fail = () =>
    loadModel.mock.mockImplementationOnce(() => Promise.reject(new InsufficientMemoryError("no room")));
  const error = {code: "ERR_OUT_OF_VRAM", message: /no room.+contextSize/};
  fail();
  await assert.rejects(createSpeculativeSequence(context, {draftModelPath: tiny("padded")}), error);

  const draft = await loadDraftSequence({modelPath: tiny("padded")});
  t.after(() => draft.dispose());
  const [predictor, targetSequence] = [
    new DraftSequenceTokenPredictor(draft, {minConfidence: 0}),
    context.getSequence(),
  ];
  fail();
  await predictor.reset({targetSequence, stateTokens: PROMPT});
  assert.match(predictor.stats.offReason, /VRAM/);
  assert.deepEqual([await predictor.predictTokens(), predictor.stats.backend], [[], undefined]);
  await predictor.reset({targetSequence, stateTokens: PROMPT});
  assert.deepEqual([(await predictor.predictTokens()).length, predictor.stats.backend], [16, "host"]);
});

test("signal and onLoadProgress reach the load on a GPU", async (t) => {
  const {context, loadModel} = await asIfOnGpu(t);
  const controller = new AbortController();
  const onLoadProgress = () => loadModel.mock.callCount() === 1 && controller.abort(new Error("enough"));
  const loading = createSpeculativeSequence(context, {
    draftModelPath: DRAFT,
    signal: controller.signal,
    onLoadProgress,
  });
  // Another caller, who has waited for that load, makes its own.
  const other = createSpeculativeSequence(context, {draftModelPath: DRAFT});
  await assert.rejects(loading, /enough/);
  await continuation(await other, PROMPT, 2);
  assert.equal((await other).tokenPredictor.stats.backend, "host");
});

test("a draft model is given by a file URL, or by a URI that is downloaded", async (t) => {
  const server = createServer((request, response) => {
    const bytes = readFileSync(tiny("llama"));
    if (request.url.includes("missing")) return response.writeHead(404).end();
    response.writeHead(200, {"content-length": bytes.length}).end(request.method === "HEAD" ? undefined : bytes);
  }).listen(0, "127.0.0.1");
  await once(server, "listening");
  t.after(() => server.close().closeAllConnections());
  const context = await contextOf(t, tiny("llama"), {sequences: 3});
  const url = pathToFileURL(tiny("llama"));
  const drafts = [];
  for (const draftModelPath of [url, url.href, tiny("llama")])
    drafts.push((await createSpeculativeSequence(context, {draftModelPath})).tokenPredictor.draftSequence);
  assert.equal(new Set(drafts).size, 1);

  // The host downloads into the user's home.
  const home = scratchFolder(t);
  const env = {HOME: home, USERPROFILE: home};
  const load = `const {loadDraftSequence} = await import("foretoken");
    console.log(await loadDraftSequence({modelPath: process.argv[1]}).then((it) => it.modelPath, (it) => it.code));`;
  const run = (name) =>
    runNode(["--input-type=module", "-e", load, `http://127.0.0.1:${server.address().port}/${name}.gguf`], {env});
  assert.ok((await run("draft")).stdout.startsWith(env.HOME));
  assert.equal((await run("missing")).stdout, "ERR_BAD_MODEL_FILE\n");
});

test("sequences of one file share its weights, and llama.cpp's log reaches the logger", async (t) => {
  const lines = [];
  setLogger((_, message) => lines.push(message));
  t.after(() => setLogger(undefined));
  const drafts = await Promise.all([1, 2, 3].map(() => loadDraftSequence({modelPath: tiny("hybrid")})));
  await Promise.all(drafts.map((draft) => draft.dispose()));
  assert.equal(lines.filter((line) => line.includes("loaded meta data")).length, 1);
});

test("loading reports progress and can be aborted", async () => {
  const seen = [];
  const draft = await loadDraftSequence({
    modelPath: DRAFT,
    contextSize: 100_000,
    onLoadProgress: (progress) => seen.push(progress),
  });
  assert.equal(draft.contextSize, 8192);
  await draft[Symbol.asyncDispose]();
  assert.ok(seen.length > 2 && seen.at(-1) === 1);
  assert.deepEqual(
    seen,
    seen.toSorted((a, b) => a - b),
  );

  const controller = new AbortController();
  const loading = loadDraftSequence({modelPath: DRAFT, signal: controller.signal});
  controller.abort(new Error("enough"));
  await assert.rejects(loading, /enough/);
  await assert.rejects(loadDraftSequence({modelPath: DRAFT, onLoadProgress: () => assert.fail("mine")}), /mine/);
});

test("wrong options are refused", async () => {
  for (const options of [
    {modelPath: ""},
    {contextSize: 1},
    {threads: -1},
    {threads: 513},
    {gpuLayers: -1},
    {signal: {}},
    {onLoadProgress: 1},
  ])
    await assert.rejects(loadDraftSequence({modelPath: DRAFT, ...options}), {code: "ERR_INVALID_ARGUMENT"});
});
