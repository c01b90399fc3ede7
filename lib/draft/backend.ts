import type {LlamaContextSequence} from "node-llama-cpp";
import type {ModelInfo, NativeDraftContext, PlacementInfo} from "../../index.js";
import {deviceOf, placementOf} from "../host/device.js";
import {Places} from "./places.js";

/** A draft model that is ready to run, in foretoken's llama.cpp or on sequences of the host. */
export type Backend = (
  | {name: "native"; context: NativeDraftContext; dispose(): Promise<void>}
  | {name: "host"; sequences: [LlamaContextSequence, ...LlamaContextSequence[]]}
) &
  Omit<ModelInfo, "placement"> & {device: string; placement: Omit<PlacementInfo, "kernels">; places: Places};

/** What a load tells and can be told. */
export interface LoadControls {
  /** Cancels the load, which then rejects with the signal's reason. Default: none. */
  signal?: AbortSignal | undefined;
  /** Called with rising numbers from 0 to 1 while the draft model loads. Default: none. */
  onLoadProgress?: ((progress: number) => void) | undefined;
}

export interface LoadOptions extends LoadControls {
  path: string;
  /** The sequences that it has a cache for, each of `contextSize` tokens. */
  slots: number;
  contextSize: number;
  threads: number;
  /** Whether its caches are emptied when a sequence ends. */
  isPrivate: boolean;
}

export function hostBackend(sequences: [LlamaContextSequence, ...LlamaContextSequence[]], isPrivate: boolean): Backend {
  const [{context, model, needsCheckpoints}] = sequences;
  const hasAxes = "dimension_sections" in (model.fileInfo.architectureMetadata.rope ?? {});
  const places = new Places();
  context.onDispose.createOnceListener(() => places.close());
  return {
    name: "host",
    sequences,
    device: deviceOf(model).device,
    placement: placementOf(context),
    places,
    slots: sequences.length,
    // The host shifts the context rather than fill its last place.
    capacity: context.contextSize - 1,
    batchSize: context.batchSize,
    // The host would also try it where llama.cpp ends the process: on a sliding window or positions of several axes.
    canShift: !needsCheckpoints && !hasAxes && model.fileInsights.swaSize === undefined,
    isPrivate,
  };
}
