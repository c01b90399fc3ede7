import type {LlamaModel} from "node-llama-cpp";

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
