// The models of scripts/models/heads.py, whose heads are right only if every row and position is.

import {createSpeculativeSequence, DraftSequenceTokenPredictor} from "foretoken";
import {builtInHead, headFor, sharedHead} from "../../dist/head/head.js";
import {withHeads} from "./models.js";

/** Tokens that these models know as words. */
export const words = (length, salt = 0) =>
  Array.from({length}, (_, index) => 260 + (((index + 1) * (index + 7) * 31 + salt * 79) % 252));

/** Its head drafts three tokens in each round, whatever that costs. Without a name, it is the built-in one. */
export async function eagerPredictor(context, name) {
  const file = name ? await headFor(context.model, withHeads(name)) : builtInHead(context.model);
  const {value: head} = await sharedHead(context, file, {});
  return new DraftSequenceTokenPredictor(head, {minTokens: 3, maxTokens: 3, minConfidence: 0});
}

export async function eagerSequence(context, name, options) {
  return createSpeculativeSequence(context, {tokenPredictor: await eagerPredictor(context, name), ...options});
}

/** For each place of a draft: how often its token was accepted, of the rounds in which all before it were. */
export function acceptanceOf({byPosition}) {
  return byPosition.map(({drafted, accepted}, place) => accepted / (byPosition[place - 1]?.accepted ?? drafted));
}
