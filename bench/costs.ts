// Measures this machine's cost table for the replay: tsx bench/costs.ts TARGET DRAFT > costs.json

import {DraftSequenceTokenPredictor} from "foretoken";
import {type ControlledEvaluateInputItem, getLlama, type Token} from "node-llama-cpp";

const CONTEXT = 200;
const REPEATS = 3;
const SIZES = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 20, 23, 24, 25, 28, 31, 32];

const [targetPath, draftPath] = process.argv.slice(2);
if (!targetPath || !draftPath) throw new Error("Usage: costs.ts TARGET DRAFT");
const llama = await getLlama();
const open = async (modelPath: string) =>
  (
    await (await llama.loadModel({modelPath})).createContext({contextSize: 2048, threads: llama.cpuMathCores})
  ).getSequence();
const [targetSequence, draft] = [await open(targetPath), await open(draftPath)];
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
  () => predictor.reset({targetSequence, stateTokens}).then(() => predictor.predictTokens()),
  (tokens) => (predictor.pushTokens(tokens), predictor.predictTokens()),
);
const sizeRatio = draft.model.fileInsights.modelSize / targetSequence.model.fileInsights.modelSize;
console.log(
  JSON.stringify({
    target,
    draft: drafting,
    size_ratio: Number(sizeRatio.toFixed(3)),
    gpu: targetSequence.model.gpuLayers > 0,
  }),
);
