// How foretoken's predictors and its loop find each other: through the target sequence, so that it
// also works when a user's predictor stands between them.

import type {LlamaContextSequence} from "node-llama-cpp";

export interface LoopObserver {
  /** The target took `ms` for a batch of `size` tokens: the last real one and a draft. */
  verified(size: number, ms: number): void;
  rolledBack(ms: number): void;
}

export interface LoopLink {
  /** Why the host's stock loop runs in place of ours, if it does. */
  readonly fallbackReason?: string;
  /** Why the loop is not asking for drafts at the moment, if it is not. */
  readonly pauseReason?: string | undefined;
  observer?: LoopObserver | undefined;
}

export const loopLinks = new WeakMap<LlamaContextSequence, LoopLink>();
