import type {Token} from "node-llama-cpp";
import type {HeadName} from "../head/file.js";
import type {Arithmetic} from "../host/kernels.js";
import {type ContextNotes, statusOf} from "../host/notes.js";

/** Where a drafted token came from. */
export type DraftSource =
  | "model"
  | "retrieval"
  | "predictedOutput"
  | "respelling"
  | "memory"
  | "candidates"
  | "grammar";

/** A token of a draft. */
export interface DraftedToken {
  /** The token. */
  token: Token;
  /** What proposed it. */
  source: DraftSource;
  /** The estimated chance, from 0 to 1, that the target accepts it if it accepts all before it. */
  probability: number;
}

/** Counts of tokens. */
export interface DraftCounts {
  /** Tokens that were offered to the target. */
  drafted: number;
  /** Those of them that the target chose too. */
  accepted: number;
}

/** One generation, as far as it has come. */
export interface AnswerStats extends DraftCounts {
  /** The tokens that it has, without the one that ends it. */
  tokens: number;
  /** The tokens of its prompt that came from the prompt cache. */
  cachedTokens: number;
  /** The drafted tokens that a predicted output had at their place, and that the target chose too, or did not. */
  acceptedPredictionTokens: number;
  rejectedPredictionTokens: number;
  /** The target's passes, its prompt counted as one. Plain decoding takes one for each token, and one for the token that ends it. */
  passes: number;
  /** Milliseconds from its start to its first token. */
  firstTokenMs: number;
  /** The speed after the first token. 0 until there is a second. */
  tokensPerSecond: number;
}

/** What a predictor has done since it was created, and how it stands. */
export interface PredictorStats extends Totals, Status {}

export interface Totals extends DraftCounts {
  /** Drafts that were asked for, empty ones included. */
  rounds: number;
  /** The counts for each position in a draft, the first first. */
  byPosition: DraftCounts[];
  /** The counts for each source. */
  bySource: Record<DraftSource, DraftCounts>;
  /** Milliseconds in the draft model, its reading of prompts included. A batch counts whole for each sequence in it. */
  draftingMs: number;
  /** The tokens that the draft model has evaluated in that time. */
  draftModelTokens: number;
  /** Milliseconds in the target's passes, prompts left out. */
  verifyingMs: number;
  /** The answer that has had the latest token. `undefined` until there is one. */
  lastAnswer: AnswerStats | undefined;
  /** The same for the whole turn of a chat, which has several generations if it calls functions. */
  lastTurn: AnswerStats | undefined;
}

export interface Status extends Arithmetic, ContextNotes {
  /** Why foretoken cannot reach the llama.cpp inside node-llama-cpp, if it cannot. Its kernels and the source `candidates` need that. */
  doorReason: string | undefined;
  /** Whose loop checks the drafts. The host's accepts one token a round. `undefined` without a target or a loop. */
  loop: "foretoken" | "host" | undefined;
  /** Why the sequence has to run the host's loop, if it does. */
  fallbackReason: string | undefined;
  /** Whether the draft model runs in foretoken's llama.cpp or in node-llama-cpp's. `undefined` until one is in use. */
  backend: "native" | "host" | undefined;
  /** Where the draft model runs: `"cpu"`, `"metal"`, `"cuda"` or `"vulkan"`. `undefined` until one is in use. */
  device: string | undefined;
  /** How its tokens become the target's: as they are, by a table, or through the text. `undefined` until one is in use. */
  vocabulary: "same" | "near" | "text" | undefined;
  /** The kind of head that drafts, if one does. Its tokens count under the source `model`. */
  head: HeadName | undefined;
  /** Why drafting, or the draft model, is off at the moment, if it is. */
  offReason: string | undefined;
}

/** The status of something that does not generate, or not yet. */
export function idleStatus(arithmetic: Arithmetic): Status {
  const reasons = {doorReason: undefined, fallbackReason: undefined, offReason: undefined};
  return {
    ...arithmetic,
    ...statusOf(undefined, undefined),
    ...reasons,
    loop: undefined,
    backend: undefined,
    device: undefined,
    vocabulary: undefined,
  };
}
