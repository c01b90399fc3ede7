import type {LlamaModel} from "node-llama-cpp";
import type {TokenTexts} from "../../index.js";
import {native} from "../native.js";

const all = new WeakMap<LlamaModel, TokenTexts>();

export function vocabularySize(model: LlamaModel): number {
  return model.fileInfo.metadata.tokenizer.ggml.tokens.length;
}

export function textsOf(model: LlamaModel): TokenTexts {
  const {model: kind, tokens, token_type: types = []} = model.fileInfo.metadata.tokenizer.ggml;
  // llama.cpp ends a text at a NUL too.
  const joined = () => tokens.map((text) => (text.includes("\0") ? text.split("\0", 1)[0] : text)).join("\0");
  const texts = all.get(model) ?? new native.TokenTexts(kind, joined(), new Uint8Array(types));
  all.set(model, texts);
  return texts;
}
