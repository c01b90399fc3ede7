// How foretoken's predictors and its loop find each other: through the target sequence, so that it
// also works when a user's predictor stands between them.

import type {LlamaContextSequence, Token} from "node-llama-cpp";
import type {DraftReply, NativeEngine, PassDemand} from "../../index.js";
import type {Lender} from "../draft/lender.js";
import type {EngineClient} from "../predictors/engine-client.js";

/** One sequence's part in a call of its engine's `predict`. */
export interface Round {
  sequence: number;
  /** Set if its draft model runs in a context of the host. */
  lender: Lender | undefined;
  finish(reply: DraftReply | undefined): Token[];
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
  /** During a reset: how many tokens of the state will come from the prompt cache. */
  readonly cachedTokens?: number;
  client?: EngineClient | undefined;
}

export const loopLinks = new WeakMap<LlamaContextSequence, LoopLink>();

/** Asks for the drafts of one pass, with their draft model lent beforehand so that its steps need no JavaScript. */
export function predict(
  engine: NativeEngine,
  members: {round: Round | undefined; lane: number; demand: PassDemand}[],
): DraftReply[] | Promise<DraftReply[]> {
  const ask = () => engine.predict(members.map(({round, lane, demand}) => ({lane, demand, sequence: round?.sequence})));
  // Two loans could wait for each other, so with several draft contexts each job asks for its own.
  const [lender, other] = new Set(members.flatMap(({round}) => round?.lender ?? []));
  // If there is no loan to be had, the job says why.
  return lender && !other ? lender.during(ask).catch(ask) : ask();
}
