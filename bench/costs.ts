// Measures this machine's cost table for the replay: tsx bench/costs.ts TARGET DRAFT > costs.json

import {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence} from "foretoken";
import {type ControlledEvaluateInputItem, getLlama, GgufInsights, readGgufFileInfo, type Token} from "node-llama-cpp";

const CONTEXT = 200;
const REPEATS = 7;
const SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 12, 13, 16, 17, 20, 24, 28, 32, 64];

const [targetPath, draftPath] = process.argv.slice(2);
if (!targetPath || !draftPath) throw new Error("Usage: costs.ts TARGET DRAFT");
const llama = await getLlama();
const model = await llama.loadModel({modelPath: targetPath});
const threads = llama.cpuMathCores;
const targetSequence = await createSpeculativeSequence(await model.createContext({contextSize: 2048, threads}));
const draft = await loadDraftSequence({modelPath: draftPath, contextSize: 2048, threads});
// Beside a target that has no loop, a predictor drafts whether that pays or not.
const plainSequence = (await model.createContext({contextSize: 256})).getSequence();
const predictor = new DraftSequenceTokenPredictor(draft, {maxTokens: 1});

let nextToken = 1000;
const fresh = (length: number) => Array.from({length}, () => nextToken++ as Token);
const stateTokens = fresh(CONTEXT);
await targetSequence.evaluateWithoutGeneratingNewTokens(stateTokens);

/** The median seconds by size. Each repeat goes through all sizes, so that a slow spell meets them alike. */
async function table(sizes: number[], prepare: () => Promise<unknown>, run: (tokens: Token[]) => Promise<unknown>) {
  const times = new Map(sizes.map((size): [number, number[]] => [size, []]));
  for (let repeat = 0; repeat < REPEATS; repeat++) {
    for (const size of sizes) {
      await prepare();
      const start = performance.now();
      await run(fresh(size));
      times.get(size)?.push(Math.round(10 * (performance.now() - start)) / 1e4);
    }
  }
  return Object.fromEntries([...times].map(([size, all]) => [size, all.toSorted((a, b) => a - b)[REPEATS >> 1]]));
}

const target = await table(
  SIZES,
  () => targetSequence.eraseContextTokenRanges([{start: CONTEXT, end: Infinity}]),
  (tokens) =>
    targetSequence.controlledEvaluate(
      tokens.map<ControlledEvaluateInputItem>((token) => [token, {generateNext: {token: true}}]),
    ),
);
const drafting = await table(
  [1, 2, 3, 4, 5, 6, 8, 16, 32, 200],
  () => predictor.reset({targetSequence: plainSequence, stateTokens}).then(() => predictor.predictTokens()),
  (tokens) => (predictor.pushTokens(tokens), predictor.predictTokens()),
);
const {modelSize, totalParameters} = model.fileInsights;
const ofDraft = await GgufInsights.from(await readGgufFileInfo(draftPath), llama);
const sizeRatio = Math.min(ofDraft.modelSize / modelSize, ofDraft.totalParameters / totalParameters);
console.log(
  JSON.stringify({
    target,
    draft: drafting,
    size_ratio: Number(sizeRatio.toFixed(3)),
    device: model.gpuLayers > 0 ? "gpu" : targetSequence.tokenPredictor.stats.kernels,
    bytes_per_weight: Number((modelSize / totalParameters).toFixed(2)),
  }),
);
