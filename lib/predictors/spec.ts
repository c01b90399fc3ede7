// Vertex AI's SpeculativeDecodingSpec, read by the rules of proto JSON.

import {describe, LARGEST_INT32, MOST_DRAFT_TOKENS} from "../checks.js";
import {DraftSequence} from "../draft/draft-sequence.js";
import {codedError, type ForetokenError} from "../errors.js";
import {AdaptiveTokenPredictor} from "./adaptive.js";
import {DraftSequenceTokenPredictor} from "./draft-sequence.js";
import {NgramTokenPredictor} from "./ngram.js";

/** An integer, as a number or a string. 0 and `null` mean that it is not set. */
export type ProtoInteger = number | string | null;

/** Drafting with a model. */
export interface DraftModelSpeculation {
  /** A GGUF file's path, or an `hf:` or `https:` URI, which node-llama-cpp downloads. Required. */
  draftModel?: string | null;
  /** The same as `draftModel`. */
  draft_model?: string | null;
}

/** Drafting from the text so far. */
export interface NgramSpeculation {
  /** How many of the last tokens must have occurred before, from 1. Default: 3. */
  ngramSize?: ProtoInteger;
  /** The same as `ngramSize`. */
  ngram_size?: ProtoInteger;
}

/** At most one kind of speculation. With none, the predictor is an `AdaptiveTokenPredictor` without a model. */
export interface SpeculativeDecodingSpec {
  /** The most tokens in a draft, from 1 to 1024. Default: the predictor's own. */
  speculativeTokenCount?: ProtoInteger;
  /** The same as `speculativeTokenCount`. */
  speculative_token_count?: ProtoInteger;
  /** Gives a `DraftSequenceTokenPredictor`, which disposes its model with itself. */
  draftModelSpeculation?: DraftModelSpeculation | null;
  /** The same as `draftModelSpeculation`. */
  draft_model_speculation?: DraftModelSpeculation | null;
  /** Gives an `NgramTokenPredictor`. */
  ngramSpeculation?: NgramSpeculation | null;
  /** The same as `ngramSpeculation`. */
  ngram_speculation?: NgramSpeculation | null;
}

/** Builds the predictor that a Vertex AI `SpeculativeDecodingSpec` describes. */
export async function createTokenPredictor(
  spec: SpeculativeDecodingSpec,
): Promise<AdaptiveTokenPredictor | DraftSequenceTokenPredictor<DraftSequence> | NgramTokenPredictor> {
  const [count, model, ngram] = fields(
    {path: "spec", value: spec},
    "speculativeTokenCount",
    "draftModelSpeculation",
    "ngramSpeculation",
  );
  const maxTokens = integer(count, MOST_DRAFT_TOKENS);
  if (model && ngram) throw specError(`${model.path} and ${ngram.path} exclude each other. Keep one of them.`);
  if (ngram)
    return new NgramTokenPredictor({ngramSize: integer(fields(ngram, "ngramSize")[0], LARGEST_INT32), maxTokens});
  if (!model) return new AdaptiveTokenPredictor({maxTokens});

  const [{path, value} = {path: `${model.path}.draftModel`, value: undefined}] = fields(model, "draftModel");
  if (typeof value !== "string" || value === "")
    throw specError(`${path} must be a path or a model URI, but it is ${describe(value)}.`);
  const draftSequence = await DraftSequence.open({modelPath: value}, {mayWaitForHost: true});
  return new DraftSequenceTokenPredictor(draftSequence, {maxTokens}).owning(draftSequence);
}

/** A field that is set, under the name that the user wrote. */
interface Field {
  path: string;
  value: unknown;
}

function specError(message: string): ForetokenError {
  return codedError("ERR_INVALID_SPEC", message);
}

/** The named fields of a message, which must have no others. */
function fields({path, value: message}: Field, ...names: string[]): (Field | undefined)[] {
  if (typeof message !== "object" || message === null || Array.isArray(message))
    throw specError(`${path} must be an object, but it is ${describe(message)}.`);
  const found: (Field | undefined)[] = [];
  for (const [key, value] of Object.entries(message)) {
    const index = names.findIndex(
      (name) => key === name || key === name.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`),
    );
    if (index < 0) throw specError(`${path} has no field ${JSON.stringify(key)}. Its fields are: ${names.join(", ")}.`);
    if (value === null || value === undefined) continue;
    if (found[index]) throw specError(`${found[index].path} and ${path}.${key} are the same field. Keep one of them.`);
    found[index] = {path: `${path}.${key}`, value};
  }
  return found;
}

function integer(field: Field | undefined, max: number): number | undefined {
  if (!field) return undefined;
  const {path, value} = field;
  const number = typeof value === "string" && /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i.test(value) ? Number(value) : value;
  if (typeof number === "number" && Number.isInteger(number) && number >= 0 && number <= max)
    return number || undefined;
  throw specError(`${path} must be an integer from 0 to ${max}, but it is ${describe(value)}.`);
}
