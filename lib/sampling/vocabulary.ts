import type {LlamaModel} from "node-llama-cpp";
import type {NativeVocabulary} from "../../index.js";
import {invalid} from "../checks.js";
import {modelFile} from "../host/internals/model.js";
import {native} from "../native.js";

/** A model of node-llama-cpp, or a sequence from `loadDraftSequence`. Its file is read once, for the vocabulary alone. */
export type VocabularySource = LlamaModel | {readonly modelPath: string};

const loaded = new WeakMap<VocabularySource, NativeVocabulary>();

export function nativeVocabulary(model: VocabularySource): NativeVocabulary {
  const path = (model as {modelPath?: unknown} | undefined)?.modelPath ?? (model && modelFile(model as LlamaModel));
  if (typeof path !== "string") throw invalid("model", "a LlamaModel or a DraftSequence", model);
  const vocabulary = loaded.get(model) ?? new native.NativeVocabulary(path);
  loaded.set(model, vocabulary);
  return vocabulary;
}
