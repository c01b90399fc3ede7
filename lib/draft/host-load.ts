// Loads a draft model with node-llama-cpp, for the devices and architectures that our llama.cpp lacks.

import {InsufficientMemoryError, type Llama, type LlamaContext, type LlamaModel} from "node-llama-cpp";
import {codedError, messageOf} from "../errors.js";
import {leftAlone} from "../host/left-alone.js";
import type {Backend, LoadOptions} from "./backend.js";
import {take, type Taken} from "./cache.js";
import {borrow} from "./lender.js";
import {tryFile} from "./trial.js";

/** @param gpuLayers Never the host's `"auto"`, which would put on the CPU what does not fit. */
export async function loadOnHost(
  llama: Llama,
  options: LoadOptions,
  gpuLayers: number | "max",
): Promise<Taken<Backend>> {
  const {path, slots, contextSize, threads, isPrivate, signal, onLoadProgress} = options;
  await tryFile(path, {name: "host", gpu: llama.gpu, gpuLayers, slots}, signal);
  let model: Taken<LlamaModel> | undefined;
  let context: LlamaContext | undefined;
  const release = async () => void (await context?.dispose(), await model?.release());
  try {
    const load = () => llama.loadModel(leftAlone({modelPath: path, gpuLayers, loadSignal: signal, onLoadProgress}));
    model = await take(llama, `${gpuLayers} ${path}`, load, signal);
    // With a sliding window, going back further than a batch would otherwise mean reading all again.
    context = await model.value.createContext({
      contextSize: Math.min(contextSize, model.value.trainContextSize),
      sequences: slots,
      threads,
      swaFullCache: true,
      createSignal: signal,
    });
    return {value: await borrow(context, true, isPrivate), release};
  } catch (cause) {
    await release();
    signal?.throwIfAborted();
    const lacksMemory = cause instanceof InsufficientMemoryError || /VRAM|out of .*memory/i.test(messageOf(cause));
    const problem = `Cannot load the model ${JSON.stringify(path)}: ${messageOf(cause)}.`;
    if (context || !(lacksMemory || model))
      throw codedError("ERR_UNSUPPORTED_MODEL", `${problem} Give the path of a model that node-llama-cpp supports.`, {
        cause,
      });
    if (gpuLayers === 0) throw codedError("ERR_CONTEXT_CREATION", `${problem} Try a smaller contextSize.`, {cause});
    throw codedError(
      "ERR_OUT_OF_VRAM",
      `${problem} Too little VRAM is left for it. A context takes all that is free unless it is given a contextSize, so give the target's one. Or run the draft on the CPU, from loadDraftSequence with gpuLayers: 0.`,
      {cause},
    );
  }
}
