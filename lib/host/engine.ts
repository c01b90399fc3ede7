import type {LlamaContext} from "node-llama-cpp";
import type {NativeEngine} from "../../index.js";
import {native} from "../native.js";
import {isRecurrent, placementOf} from "./device.js";
import {Door} from "./door.js";
import {usefulThreads} from "./threads.js";
import {textsOf} from "./vocabulary.js";

const engines = new WeakMap<LlamaContext, {kernels: string; engine: NativeEngine}>();

/** The one engine of a context. On other kernels nothing that it has learned about costs holds, so it starts over. */
export function engineOf(context: LlamaContext, kernels: string): NativeEngine {
  const known = engines.get(context);
  if (known?.kernels === kernels) return known.engine;
  const {model} = context;
  const target = {
    placement: {...placementOf(context), kernels},
    cores: usefulThreads(model.llama),
    endTokens: [model.tokens.eos, model.tokens.eot].filter((token) => token !== null),
    isRecurrent: isRecurrent(model),
    snapshots: Door.snapshotsOf(context),
  };
  const engine = new native.NativeEngine(target, textsOf(model));
  context.onDispose?.createOnceListener(() => engine.removeModels());
  engines.set(context, {kernels, engine});
  return engine;
}
