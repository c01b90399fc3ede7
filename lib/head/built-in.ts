// Loads a model with the MTP layers in its file, which the host would skip. That never makes the load fail, and never
// changes which layers are on the GPU: the host has chosen those before.

import {resolve} from "node:path";
import {GgufInsights, type Llama, type LlamaModel} from "node-llama-cpp";
import type {NativeModelParameters} from "../../index.js";
import {messageOf} from "../errors.js";
import {freeMemory, megabytes} from "../host/internals/memory.js";
import {type AroundInit, nativeModelOf, watchModels} from "../host/internals/natives.js";
import {notesOn} from "../host/notes.js";
import {unlessAborted} from "../promises.js";
import {type HeadFile, headIn, sizesOf} from "./file.js";
import {tryHead} from "./trial.js";

/** @param load The host's own load of that file. */
export async function loadWithHead(
  llama: Llama,
  {modelPath, loadSignal}: {modelPath: string; loadSignal?: AbortSignal | undefined},
  load: () => Promise<LlamaModel>,
): Promise<LlamaModel> {
  const path = resolve(modelPath);
  const head = await headIn(path);
  if (!head?.isInsideModel) return load();
  const refusal = await unlessAborted(
    tryHead(llama, head, head).then(() => undefined, messageOf),
    loadSignal,
  );
  if (refusal !== undefined) {
    const model = await load();
    notesOn(nativeModelOf(model)).headReason = refusal;
    return model;
  }

  const stopWatching = watchModels(llama, (itsPath, {gpuLayers, noAlloc, vocabOnly}, model) =>
    itsPath === path && !noAlloc && !vocabOnly
      ? withMtpLayers(llama, head, gpuLayers, notesOn(model), loadSignal)
      : undefined,
  );
  return load().finally(stopWatching);
}

function withMtpLayers(
  llama: Llama,
  head: HeadFile,
  gpuLayers: number,
  notes: ReturnType<typeof notesOn>,
  signal: AbortSignal | undefined,
): AroundInit<NativeModelParameters> {
  return async (init, find) => {
    try {
      const [parameters, {weightBytes}] = [find(), await sizesOf(head)];
      const noRoom = `The MTP head needs about ${megabytes({gpuVram: weightBytes, cpuRam: 0})} that cannot be spared. Give the target's own file as draftModelPath to run it on the CPU.`;
      if (!(await canSpare(llama, head, gpuLayers, weightBytes))) throw new Error(noRoom);
      parameters.setLoadsMtp(true);
      notes.hasLoadedMtp = await init().catch(() => false);
      if (notes.hasLoadedMtp || signal?.aborted) return notes.hasLoadedMtp;
      parameters.setLoadsMtp(false);
      notes.headReason = noRoom;
    } catch (error) {
      notes.headReason = messageOf(error);
    }
    return init();
  };
}

/**
 * Weights cannot be unloaded for a later context that needs their room. So on a GPU they must either fit beside the
 * largest context, or into the padding that the host keeps free, which such a context then gets in their place.
 */
async function canSpare(llama: Llama, {info}: HeadFile, gpuLayers: number, bytes: number): Promise<boolean> {
  const free = await freeMemory(llama);
  if (gpuLayers === 0 || llama.gpu === false) return bytes <= free.cpuRam;
  if (bytes <= Math.min(free.gpuVram, llama.vramPaddingSize)) return true;
  const insights = await GgufInsights.from(info, llama);
  const largest = insights.estimateContextResourceRequirements({
    contextSize: insights.trainContextSize ?? 4096,
    modelGpuLayers: gpuLayers,
  });
  return bytes + largest.gpuVram <= free.gpuVram;
}
