// How foretoken's predictors and its loop find each other: through the target sequence, so that it
// also works when a user's predictor stands between them.

import type {LlamaContextSequence, Token, TokenPredictor} from "node-llama-cpp";
import type {DraftReply, NativeEngine, NativeSequence, PassDemand} from "../../index.js";

/** One sequence's part in a call of its engine's `predict`. */
export interface Round {
  sequence: number;
  finish(reply: DraftReply | undefined): Token[];
}

/** One of foretoken's predictors, as the loop sees it. */
export interface Drafter {
  readonly engine: NativeEngine;
  readonly sequence: NativeSequence;
  /** Whether `begin` does all that this predictor's `predictTokens` would. */
  speaksFor(predictor: TokenPredictor): boolean;
  begin(demand: PassDemand): Round | undefined;
  /** The target has made a pass for the answer. `ms` is absent for its prompt. */
  passed(ms?: number): void;
  /** The target has chosen a token, which is pushed only if the answer goes on. */
  sampled(token: Token): void;
}

export interface LoopLink {
  /** Why the host's stock loop runs in place of ours, if it does. */
  readonly fallbackReason?: string;
  /** Why the loop is not asking for drafts at the moment, if it is not. */
  readonly pauseReason?: string | undefined;
  /** Stands for the generation that is running. */
  readonly generation?: object | undefined;
  /** Whether a predictor has put the loop under a sequence that the host made for it. */
  readonly isAdopted?: boolean;
  drafter?: Drafter | undefined;
}

export const loopLinks = new WeakMap<LlamaContextSequence, LoopLink>();
