// Runs heads and snapshots on the host's Vulkan build, with little memory, and prints what came of it as JSON.

import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation, setLogger} from "foretoken";
import {getLlama} from "node-llama-cpp";
import {noise, take} from "./generate.js";
import {acceptanceOf, eagerSequence, words} from "./heads.js";
import {tiny, withHeads} from "./models.js";

const warnings = [];
setLogger((level, message) => level === "warn" && warnings.push(message));
const llama = await getLlama({gpu: "vulkan", build: "never", maxThreads: 2, logLevel: "disabled"});
const load = (modelPath) => llama.loadModel({modelPath, gpuLayers: "max"});
const small = {contextSize: 256};
const answer = (sequence, prompt = words(4)) => take(sequence.evaluate(prompt), 20).then(String);
const result = {};

// A hybrid draft model keeps its checkpoints on the device, and so does a target without snapshots.
const hybrid = await load(tiny("hybrid"));
const eager = {minTokens: 3, maxTokens: 3, minConfidence: 0, evaluateOptions: {temperature: 0.3, seed: 1}};
const tokenPredictor = new DraftSequenceTokenPredictor((await hybrid.createContext(small)).getSequence(), eager);
const drafting = await createSpeculativeSequence(await hybrid.createContext(small), {tokenPredictor});
const isSame =
  (await answer(drafting, noise(5))) === (await answer((await hybrid.createContext(small)).getSequence(), noise(5)));
result.hybridDraft = {isSame, ...drafting.tokenPredictions};

const plain = await load(withHeads("with-mtp"));
const expected = await answer((await plain.createContext(small)).getSequence());
await enableSpeculation(llama);
const model = await load(withHeads("with-mtp"));
for (const file of [undefined, "eagle3"]) {
  const sequence = await eagerSequence(await model.createContext({...small, batchSize: 5}), file);
  const isRight = (await answer(sequence)) === expected;
  const {head, device, rollback} = sequence.tokenPredictor.stats;
  result[head] = [isRight, device, rollback, acceptanceOf(sequence.tokenPredictor.stats)[0] > 0.5];
  await sequence.context.dispose();
}

// From here on, there is just room for a context of some size, and for nothing beside it.
const sizes = {contextSize: 3072, sequences: 16, batchSize: 32, flashAttention: false};
const wide = {experimentalKvCacheKeyType: "F32", experimentalKvCacheValueType: "F32"};
const {gpuVram} = await model.fileInsights.estimateContextResourceRequirementsV2({
  ...sizes,
  kvCacheKeyType: 0,
  kvCacheValueType: 0,
  modelGpuLayers: model.gpuLayers,
});
const book = llama._vramOrchestrator;
const {total, unifiedSize} = await book.getMemoryState();
const setFree = (bytes) => {
  const limit = book._markedMemory + bytes;
  book.getMemoryState = async () => ({
    total,
    unifiedSize,
    free: Math.max(0, limit - book._markedMemory - book._reservedMemory),
  });
};
for (const [name, owner, contextSize, free] of [
  ["plain", plain, "auto", gpuVram],
  ["automatic", model, "auto", gpuVram],
  ["asked", model, sizes.contextSize, gpuVram],
  // The head's weights have taken a part of what it needs.
  ["askedBesideHead", model, sizes.contextSize, gpuVram - 100_000],
]) {
  setFree(free);
  const context = await owner.createContext({...sizes, ...wide, contextSize});
  const {head, headReason, rollback, contextSizeCut} = context.getSequence().tokenPredictor?.stats ?? {};
  result[name] = {size: context.contextSize, head, headReason, rollback, contextSizeCut};
  await context.dispose();
}
console.log(JSON.stringify({...result, warnings}));
