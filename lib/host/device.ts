import type {LlamaContext, LlamaModel} from "node-llama-cpp";
import type {PlacementInfo} from "../../index.js";
import {threadsOf} from "./threads.js";

/** `"cpu"`, or the host's name for a GPU interface, and whether any layer runs on the CPU. */
export function deviceOf({llama, gpuLayers, fileInsights}: LlamaModel): {device: string; usesCpu: boolean} {
  const gpu = gpuLayers > 0 && llama.gpu;
  return {device: gpu || "cpu", usesCpu: !gpu || gpuLayers < fileInsights.totalLayers};
}

export function placementOf(context: LlamaContext): Omit<PlacementInfo, "kernels"> {
  const {device, usesCpu} = deviceOf(context.model);
  const {totalParameters: parameters, modelSize: bytes} = context.model.fileInsights;
  return {usesCpu, usesGpu: device !== "cpu", threads: threadsOf(context), parameters, bytes};
}

/** Whether part of the model's state cannot be cut, only restored. */
export function isRecurrent({fileInsights}: LlamaModel): boolean {
  return Boolean(fileInsights.isRecurrent || fileInsights.isHybrid);
}
