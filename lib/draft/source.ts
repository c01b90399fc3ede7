// The two kinds of draft sequence that a predictor takes, and where each of them runs.

import {existsSync} from "node:fs";
import type {LlamaContextSequence, LlamaModel} from "node-llama-cpp";
import {invalid} from "../checks.js";
import {disposedError, hasCode, messageOf} from "../errors.js";
import {deviceOf} from "../host/device.js";
import {mayHaveLora} from "../host/internals/context.js";
import {modelFile} from "../host/internals/model.js";
import {threadsOf} from "../host/threads.js";
import {checkVocabularies, vocabularyOf} from "../host/vocabulary.js";
import {log} from "../logger.js";
import {type Backend, hostBackend} from "./backend.js";
import {DraftSequence} from "./draft-sequence.js";
import {loadNative} from "./native-load.js";
import {tryFile} from "./trial.js";

/** A sequence of node-llama-cpp, or one from `loadDraftSequence`. */
export type AnyDraftSequence = LlamaContextSequence | DraftSequence;

export function isHostSequence(value: unknown): value is LlamaContextSequence {
  return typeof (value as Partial<LlamaContextSequence> | undefined)?.controlledEvaluate === "function";
}

export function checkDraftSequence(value: unknown): void {
  if (!(value instanceof DraftSequence) && !isHostSequence(value))
    throw invalid("draftSequence", "a LlamaContextSequence or a DraftSequence", value);
  if (value.disposed) throw disposedError("draft sequence");
}

/** Throws if `draft` is a draft sequence whose vocabulary is known to differ from the target's. */
export function checkDraftFits(draft: unknown, target: LlamaModel): void {
  const vocabulary = isHostSequence(draft)
    ? vocabularyOf(draft.model)
    : draft instanceof DraftSequence && draft.vocabulary;
  if (vocabulary) checkVocabularies(vocabularyOf(target), vocabulary);
}

const backends = new WeakMap<LlamaContextSequence, Promise<Backend>>();

/** A host sequence on the CPU is mirrored in our llama.cpp, which maps the same file. Any other runs as it is. */
export function backendOfHostSequence(sequence: LlamaContextSequence): Promise<Backend> {
  const backend = backends.get(sequence) ?? mirror(sequence);
  backends.set(sequence, backend);
  return backend;
}

async function mirror(sequence: LlamaContextSequence): Promise<Backend> {
  const {context, model} = sequence;
  const asGiven = hostBackend(sequence);
  const path = modelFile(model);
  if (path === undefined || mayHaveLora(context) || deviceOf(model).device !== "cpu") return asGiven;

  const disposal = new AbortController();
  sequence.onDispose.createOnceListener(() => disposal.abort());
  try {
    const options = {path, contextSize: context.contextSize, threads: threadsOf(context), gpuLayers: 0};
    const backend = await loadNative({...options, signal: disposal.signal});
    disposal.signal.addEventListener("abort", () => void backend.sequence.dispose());
    return backend;
  } catch (error) {
    if (hasCode(error, "ERR_BAD_MODEL_FILE") && existsSync(path)) throw error;
    if (hasCode(error, "ERR_UNSUPPORTED_MODEL")) await tryFile(path, {name: "host", gpu: false});
    log("debug", `Drafting on the sequence of node-llama-cpp. ${messageOf(error)}`);
    return asGiven;
  }
}
