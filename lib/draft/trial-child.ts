// The program that trial.ts starts. It does with a model file what drafting would, and reports each stage.

import type {Token} from "node-llama-cpp";
import type {Runner, Stage} from "./trial.js";

const CONTEXT_SIZE = 64;

const [path = "", runnerJson = ""] = process.argv.slice(2);
const runner: Runner = JSON.parse(runnerJson);
const report = (stage: Stage) => new Promise((resolve) => process.send?.(stage, resolve));
process.on("disconnect", () => process.kill(process.pid, "SIGKILL"));

async function tryNative(gpuLayers: number): Promise<() => Promise<void>> {
  const {native} = await import("../native.js");
  return async () => {
    const sequence = new native.NativeDraftContext();
    await sequence.load(
      {path, slots: 1, contextSize: CONTEXT_SIZE, batchSize: CONTEXT_SIZE, gpuLayers, canShift: true},
      () => {},
    );
    sequence.exercise(false);
    await report("evaluated");
    sequence.exercise(true);
  };
}

async function tryHost(gpu: Extract<Runner, {name: "host"}>["gpu"]): Promise<() => Promise<void>> {
  const {getLlama} = await import("node-llama-cpp");
  const llama = await getLlama({gpu, build: "never", maxThreads: 1});
  return async () => {
    const model = await llama.loadModel({modelPath: path});
    const context = await model.createContext({contextSize: CONTEXT_SIZE, swaFullCache: true});
    await context
      .getSequence()
      .evaluate([0, 0, 0] as Token[])
      .next();
  };
}

const run = await (runner.name === "native" ? tryNative(runner.gpuLayers) : tryHost(runner.gpu));
await report("started");
await run().catch(() => {});
await report("done");
