import type {LlamaModel} from "node-llama-cpp";
import type {DeviceInfo} from "../../index.js";

export interface Placement {
  /** `"cpu"`, or the host's name for a GPU interface. */
  device: string;
  /** Whether any layer runs on the CPU. */
  usesCpu: boolean;
}

export function deviceOf({llama, gpuLayers, fileInsights}: LlamaModel): Placement {
  const gpu = gpuLayers > 0 && llama.gpu;
  return {device: gpu || "cpu", usesCpu: !gpu || gpuLayers < fileInsights.totalLayers};
}

/** What the engine's first beliefs about costs follow from. @param kernels What computes the layers on the CPU. */
export function deviceInfo(usesCpu: boolean, kernels: string, bytes: number, parameters: number): DeviceInfo {
  return {name: usesCpu ? kernels : "gpu", bytesPerWeight: bytes / parameters || 1};
}
