import type {LlamaModel} from "node-llama-cpp";
import type {TokenTexts} from "../../index.js";
import {native} from "../native.js";

const all = new WeakMap<LlamaModel, TokenTexts>();

export function vocabularySize(model: LlamaModel): number {
  return model.fileInfo.metadata.tokenizer.ggml.tokens.length;
}

export function textsOf(model: LlamaModel): TokenTexts {
  const texts = all.get(model) ?? read(model);
  all.set(model, texts);
  return texts;
}

function read({fileInfo}: LlamaModel): TokenTexts {
  const {
    model: kind,
    pre: family,
    tokens,
    token_type = [],
    merges = [],
    scores = [],
  } = fileInfo.metadata.tokenizer.ggml;
  // llama.cpp ends a text at a NUL too.
  const joined = (texts: readonly string[]) =>
    texts.map((text) => (text.includes("\0") ? text.split("\0", 1)[0] : text)).join("\0");
  const lists = {tokens: joined(tokens), merges: joined(merges)};
  return new native.TokenTexts({
    kind,
    family,
    ...lists,
    types: new Uint8Array(token_type),
    scores: new Float32Array(scores),
  });
}
