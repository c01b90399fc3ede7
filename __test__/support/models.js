import assert from "node:assert/strict";
import {copyFileSync, existsSync, mkdtempSync, rmSync} from "node:fs";
import {rm} from "node:fs/promises";
import {availableParallelism, tmpdir} from "node:os";
import {join} from "node:path";
import envPaths from "env-paths";
import {getLlama, LlamaLogLevel} from "node-llama-cpp";
import {Door} from "../../dist/host/door.js";
import {ContextKernels} from "../../dist/host/kernels.js";
import "./host-variant.js";
import {CPU_BUILD, HAS_KERNELS} from "./platform.js";

export const MODELS =
  process.env.TEST_MODELS ?? join(process.env.FORETOKEN_CACHE ?? envPaths("foretoken", {suffix: ""}).cache, "models");

function existing(...parts) {
  const path = join(MODELS, ...parts);
  assert.ok(existsSync(path), `${path} is missing. npm test makes it.`);
  return path;
}

export const SMALL = existing("SmolLM2-135M-Instruct-F16.gguf");
export const DRAFT = existing("SmolLM2-135M-Instruct-Q8_0.gguf");
export const MEDIUM = existing("SmolLM2-360M-Instruct-F16.gguf");
export const FEWER_MERGES = existing("SmolLM2-135M-Instruct-Q8_0-fewer.gguf");
export const GPT2 = existing("gpt2-Q8_0.gguf");
export const embedder = (format) => existing(`all-MiniLM-L6-v2-${format}.gguf`);
export const reranker = (format) => existing(`ms-marco-MiniLM-L6-v2-${format}.gguf`);
export const tiny = (name) => existing("tiny", `${name}.gguf`);
export const withHeads = (name) => existing("heads", `${name}.gguf`);

let started;
export const llama = () =>
  (started ??= getLlama({
    gpu: CPU_BUILD,
    maxThreads: Math.min(4, availableParallelism()),
    logLevel: LlamaLogLevel.disabled,
  }));

const models = new Map();
export function modelOf(modelPath) {
  if (!models.has(modelPath))
    models.set(
      modelPath,
      llama().then((it) => it.loadModel({modelPath, gpuLayers: 0})),
    );
  return models.get(modelPath);
}

/** Without our kernels, this keeps the host's rounding from deciding between two tokens of an F32 model. */
const PRECISE = {flashAttention: false, experimentalKvCacheKeyType: "F32", experimentalKvCacheValueType: "F32"};
export const USUAL = {contextSize: 512, ...(!HAS_KERNELS && PRECISE)};

let proved;
/** On a host that is new to foretoken, `onOurKernels` cannot wait for the proof. So a context of its own goes first. */
async function prove(model) {
  const context = await model.createContext({contextSize: 64});
  await Door.of(context).proving;
  await context.dispose();
}

/** The context ends with the test. */
export async function contextOf(t, model, options = {}) {
  const loaded = typeof model === "string" ? await modelOf(model) : model;
  await (proved ??= prove(loaded));
  const context = await loaded.createContext({...USUAL, ...options});
  t.after(() => context.dispose());
  return context;
}

export const sequenceOf = async (...parameters) => (await contextOf(...parameters)).getSequence();

export function onOurKernels(context) {
  const {kernels, kernelsReason} = ContextKernels.of(context).join(true).arithmetic;
  assert.equal(kernels !== "host", HAS_KERNELS, kernelsReason);
  return context;
}

/** The host's plain loop on foretoken's kernels: what a sequence with drafts must equal, bit for bit. */
export const plainSequenceOf = async (...parameters) => onOurKernels(await contextOf(...parameters)).getSequence();

export function scratchFolder(t) {
  const path = mkdtempSync(join(tmpdir(), "foretoken-"));
  t.after(() =>
    rm(path, {recursive: true, force: true}).catch((error) => {
      // Windows cannot delete a model that is still mapped.
      if (process.platform !== "win32") throw error;
    }),
  );
  return path;
}

/** A sequence whose file is gone, so that only the host can run it. */
export async function hostOnlySequenceOf(t, path, options) {
  const modelPath = join(scratchFolder(t), "model.gguf");
  copyFileSync(path, modelPath);
  // Windows cannot delete a file that is mapped.
  const model = await (await llama()).loadModel({modelPath, gpuLayers: 0, useMmap: false});
  t.after(() => model.dispose());
  rmSync(modelPath);
  return sequenceOf(t, model, options);
}

/** A context whose target seems to be on a GPU. Only what foretoken is told about the device is faked. */
export async function asIfOnGpu(t, options = {sequences: 2}) {
  const model = await modelOf(tiny("llama"));
  const context = await contextOf(t, model, options);
  t.mock.getter(model, "gpuLayers", () => 3);
  const loadModel = t.mock.fn((loadOptions) => model._llama.loadModel(loadOptions));
  const onGpu = Object.create(model._llama, {gpu: {value: "metal"}, loadModel: {value: loadModel}});
  t.mock.getter(model, "llama", () => onGpu);
  return {context, loadModel};
}

/** Calls `around` in place of each of the host's batches, with its shape. It must call `decode` once. */
export function aroundBatches(context, around) {
  const {addToBatch, decodeBatch} = context._ctx;
  let shape = {tokens: 0, outputs: 0};
  const replace = (name, value) => Object.defineProperty(context._ctx, name, {value, configurable: true});
  replace("addToBatch", (lane, position, tokens, outputs) => {
    shape = {tokens: shape.tokens + tokens.length, outputs: shape.outputs + outputs.length};
    return addToBatch.call(context._ctx, lane, position, tokens, outputs);
  });
  replace("decodeBatch", () => {
    const built = shape;
    shape = {tokens: 0, outputs: 0};
    return around(built, () => decodeBatch.call(context._ctx));
  });
}

/** The shapes of the host's batches on this context from now on. */
export function shapesOf(context) {
  const shapes = [];
  aroundBatches(context, (shape, decode) => (shapes.push(shape), decode()));
  return shapes;
}
