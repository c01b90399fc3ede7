// The two kinds of draft sequence that a predictor takes, and where each of them runs.

import {existsSync} from "node:fs";
import type {LlamaContext, LlamaContextSequence} from "node-llama-cpp";
import {invalid} from "../checks.js";
import {disposedError, hasCode, messageOf} from "../errors.js";
import {Head} from "../head/head.js";
import {deviceOf} from "../host/device.js";
import {Door} from "../host/door.js";
import {mayHaveLora} from "../host/internals/context.js";
import {modelFile} from "../host/internals/model.js";
import {threadsOf} from "../host/threads.js";
import {log} from "../logger.js";
import type {Backend} from "./backend.js";
import {DraftSequence} from "./draft-sequence.js";
import {borrow} from "./lender.js";
import {loadNative} from "./native-load.js";
import {tryFile} from "./trial.js";

/** A sequence of node-llama-cpp, or one from `loadDraftSequence`. */
export type AnyDraftSequence = LlamaContextSequence | DraftSequence;

export type DraftModelSource = AnyDraftSequence | Head;

export function isHostSequence(value: unknown): value is LlamaContextSequence {
  return typeof (value as Partial<LlamaContextSequence> | undefined)?.controlledEvaluate === "function";
}

export function checkDraftSequence(value: unknown): void {
  if (!(value instanceof DraftSequence || value instanceof Head) && !isHostSequence(value))
    throw invalid("draftSequence", "a LlamaContextSequence or a DraftSequence", value);
  if (value.disposed) throw disposedError("draft sequence");
}

export function backendOf(source: DraftModelSource, target: LlamaContext): Promise<Backend> {
  return isHostSequence(source) ? backendOfHostSequence(source) : source.backendFor(target);
}

const backends = new WeakMap<LlamaContext, Promise<Backend>>();

/** A context on the CPU is mirrored in our llama.cpp, which maps the same file. Any other is borrowed as it is. */
export function backendOfHostSequence({context}: LlamaContextSequence): Promise<Backend> {
  const backend =
    backends.get(context) ?? mirror(context).then((mirrored) => mirrored ?? borrow(context, false, false));
  backends.set(context, backend);
  return backend;
}

async function mirror(context: LlamaContext): Promise<Backend | undefined> {
  const {model, contextSize, totalSequences: slots} = context;
  const path = modelFile(model);
  if (path === undefined || mayHaveLora(context) || deviceOf(model).device !== "cpu") return undefined;

  const disposal = new AbortController();
  context.onDispose.createOnceListener(() => disposal.abort());
  try {
    const options = {path, slots, contextSize, threads: threadsOf(context), isPrivate: true};
    const backend = await loadNative({...options, signal: disposal.signal});
    disposal.signal.addEventListener("abort", () => void backend.dispose());
    return backend;
  } catch (error) {
    if (hasCode(error, "ERR_BAD_MODEL_FILE") && existsSync(path)) throw error;
    await Door.opened(context);
    if (hasCode(error, "ERR_UNSUPPORTED_MODEL"))
      await tryFile(path, {name: "host", gpu: model.llama.gpu, gpuLayers: 0, slots});
    return void log("debug", `Drafting on the sequence of node-llama-cpp. ${messageOf(error)}`);
  }
}
