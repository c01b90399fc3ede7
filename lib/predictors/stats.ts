import type {Token} from "node-llama-cpp";
import type {Arithmetic} from "../host/kernels.js";

/** Where a drafted token came from. */
export type DraftSource = "model" | "retrieval" | "predictedOutput";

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
  /** Those of them that became part of the answer. */
  accepted: number;
}

/** What a predictor has done since it was created. */
export interface PredictorStats extends DraftCounts, Arithmetic {
  /** Drafts that were asked for, empty ones included. */
  rounds: number;
  /** The counts for each position in a draft, the first first. */
  byPosition: DraftCounts[];
  /** The counts for each source. */
  bySource: Record<DraftSource, DraftCounts>;
  /** Milliseconds in the draft model, its reading of prompts included. */
  draftingMs: number;
  /** Milliseconds in the target's passes, prompts left out. */
  verifyingMs: number;
  /** Whose loop checks the drafts. The host's accepts one token a round. `undefined` without a target or a loop. */
  loop: "foretoken" | "host" | undefined;
  /** Why a sequence from `createSpeculativeSequence` runs the host's loop, if it does. */
  fallbackReason: string | undefined;
  /** Whether the draft model runs in foretoken's llama.cpp or in node-llama-cpp's. `undefined` until one is in use. */
  backend: "native" | "host" | undefined;
  /** Where the draft model runs: `"cpu"`, `"metal"`, `"cuda"` or `"vulkan"`. `undefined` until one is in use. */
  device: string | undefined;
  /** Why drafting, or the draft model, is off at the moment, if it is. */
  offReason: string | undefined;
}
