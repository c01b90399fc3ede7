// A GPU that shares its memory with the CPU has no more bandwidth than that, and no kernels of ours. So `foretoken check`
// also times the CPU there, and beside a model that does not fit the GPU.

import {fork} from "node:child_process";
import {once} from "node:events";
import type {LlamaModel} from "node-llama-cpp";
import {figure} from "../bench/table.js";

/** Apple's CPUs have no kernels of ours either, and are slower than their GPUs. */
export async function mayBeFasterOnCpu({llama, gpuLayers, fileInsights}: LlamaModel): Promise<boolean> {
  if (gpuLayers === 0 || llama.gpu === "metal") return false;
  return gpuLayers < fileInsights.totalLayers || (await llama.getVramState()).unifiedSize > 0;
}

/** Tells the `check` that has started this one, if any, the best tokens per second. */
export function reportSpeed(speed: number): void {
  process.send?.(speed, () => process.disconnect());
}

/** Runs the same check with `--cpu`, in a child, because a process can load only one build of llama.cpp. */
export async function compareWithCpu(args: string[], gpuSpeed: number): Promise<string> {
  const child = fork(process.argv[1] ?? "", ["check", "--cpu", ...args]);
  let cpuSpeed = NaN;
  child.on("message", (speed) => (cpuSpeed = Number(speed ?? NaN)));
  await once(child, "close");
  if (!(cpuSpeed > 0 && gpuSpeed > 0)) return "One of the two could not be timed.";
  const speeds = `At best, the CPU gave ${figure(cpuSpeed, 1)} tokens/s and the GPU ${figure(gpuSpeed, 1)}.`;
  return cpuSpeed > gpuSpeed
    ? `${speeds} Use the CPU's code above, with:\n\n  const llama = await getLlama({gpu: false});`
    : `${speeds} Use the GPU's code, which is the first above.`;
}
