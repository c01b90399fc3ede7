// Whether a draft model's token ids mean what the target's do, by the rule of the host's own predictor.

import type {LlamaModel} from "node-llama-cpp";
import {codedError} from "../errors.js";

const MOST_PADDING = 128;
/** The first few ids are control tokens, which models of one family name differently. */
const FIRST_COMPARED = 5;

export interface Vocabulary {
  kind: string;
  bos?: number | undefined;
  eos?: number | undefined;
  addsBos: boolean;
  addsEos: boolean;
  texts: readonly string[];
}

export function vocabularySize(model: LlamaModel): number {
  return model.fileInfo.metadata.tokenizer.ggml.tokens.length;
}

export function vocabularyOf(model: LlamaModel): Vocabulary {
  const {model: kind, tokens: texts} = model.fileInfo.metadata.tokenizer.ggml;
  const {bos, eos, shouldPrependBosToken: addsBos, shouldAppendEosToken: addsEos} = model.tokens;
  return {kind, bos: bos ?? undefined, eos: eos ?? undefined, addsBos, addsEos, texts};
}

export function checkVocabularies(target: Vocabulary, draft: Vocabulary): void {
  const difference = firstDifference(target, draft);
  if (!difference) return;
  const [what, ...values] = difference;
  const [inTarget, inDraft] = values.map((value) => JSON.stringify(value) ?? "none");
  throw codedError(
    "ERR_VOCABULARY_MISMATCH",
    `The draft model's vocabulary differs from the target's: ${what} is ${inTarget} in the target and ${inDraft} ` +
      "in the draft. Use a draft model of the target's family.",
  );
}

function firstDifference(target: Vocabulary, draft: Vocabulary): [string, unknown, unknown] | undefined {
  const traits: [string, unknown, unknown][] = [
    ["the kind of tokenizer", target.kind, draft.kind],
    ["the BOS token", target.bos, draft.bos],
    ["the EOS token", target.eos, draft.eos],
    ["adding a BOS token", target.addsBos, draft.addsBos],
    ["adding an EOS token", target.addsEos, draft.addsEos],
  ];
  const trait = traits.find(([, a, b]) => a !== b);
  if (trait) return trait;
  if (Math.abs(target.texts.length - draft.texts.length) > MOST_PADDING)
    return ["the number of tokens", target.texts.length, draft.texts.length];

  for (let id = FIRST_COMPARED; id < Math.min(target.texts.length, draft.texts.length); id++) {
    const [a = "", b = ""] = [target.texts[id], draft.texts[id]];
    if (a !== b && asLlamaCppHasIt(a, id) !== asLlamaCppHasIt(b, id)) return [`token ${id}`, a, b];
  }
  return undefined;
}

/** llama.cpp ends a text at a NUL and gives an empty one a name; the host's metadata is the file's. */
function asLlamaCppHasIt(text: string, id: number): string {
  return text.split("\0", 1)[0]?.replace(`[EMPTY_${id}]`, "") ?? "";
}
