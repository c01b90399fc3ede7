// The table of what batches cost, for a target whose rounding depends on the drafts. It is measured once and kept in the
// user's cache folder, so that every process plans the same drafts for a request, and gets the same answer.

import {statSync} from "node:fs";
import {rm} from "node:fs/promises";
import {cpus} from "node:os";
import type {LlamaContextSequence, LlamaModel} from "node-llama-cpp";
import type {BatchTimes, MeasuredCosts} from "../../index.js";
import {cacheFolder, hashOf, keptOr} from "../cache.js";
import {native} from "../native.js";
import {placementOf} from "./device.js";
import {Door} from "./door.js";
import {mayHaveLora} from "./internals/context.js";
import {largestTimedBatch, timeTarget} from "./internals/timing.js";
import {HOST_VERSION} from "./version.js";
import {vocabularySize} from "./vocabulary.js";

export interface DraftToTime {
  /** All that its costs depend on. */
  key: unknown;
  time(): Promise<BatchTimes>;
}

/** A table stays for the process, even if it cannot be kept. */
const known = new Map<string, Promise<MeasuredCosts>>();

/** Models of one shape cost the same, wherever their files are. */
function folderOf(model: LlamaModel): string {
  const [{modelSize, totalParameters}, {architecture}] = [model.fileInsights, model.fileInfo.metadata.general];
  return cacheFolder("costs", hashOf([architecture, modelSize, totalParameters, vocabularySize(model)]));
}

/** Rejects if it cannot be measured now. The sequence is left as it was. */
export async function costsOf(
  target: LlamaContextSequence,
  kernels: string,
  draft?: DraftToTime,
): Promise<MeasuredCosts> {
  const {context, model} = target;
  const {llama} = model;
  const key = [
    [HOST_VERSION, llama.llamaCppRelease, llama.cmakeOptions, statSync(native.ownFile()).size],
    [cpus()[0]?.model, llama.gpu && [llama.gpu, await llama.getGpuDeviceNames()], model.gpuLayers, kernels],
    Object.entries(process.env)
      .filter(([name]) => name.startsWith("GGML_"))
      .toSorted(),
    [placementOf(context), context.flashAttention, context.kvCacheKeyType, context.kvCacheValueType],
    [context.totalSequences, largestTimedBatch(context), target.needsCheckpoints, mayHaveLora(context), draft?.key],
    Door.snapshotsOf(context),
  ];
  const measure = async () => ({...(await timeTarget(target)), draft: await draft?.time()});
  const isReliable = (costs: MeasuredCosts) => costs.target.isReliable && costs.draft?.isReliable !== false;
  const name = hashOf([folderOf(model), key]);
  const costs = known.get(name) ?? keptOr(folderOf(model), key, measure, isReliable);
  known.set(name, costs);
  costs.catch(() => known.delete(name));
  return costs;
}

/** Has all of a model's tables measured again when they are next needed. */
export async function forgetCosts(model: LlamaModel): Promise<void> {
  await rm(folderOf(model), {recursive: true, force: true}).catch(() => {});
}
