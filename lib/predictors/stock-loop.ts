// What a predictor must know when the host's own loop checks its drafts.

import type {LlamaModel, SequenceEvaluateOptions} from "node-llama-cpp";
import {hasPenalty} from "../draft/options.js";
import {isRecurrent} from "../host/device.js";

/**
 * Why a draft would make the host's loop give another answer than plain decoding, if it would. That loop
 * samples all positions at once, refuted ones too, and before the caller has seen the tokens between.
 */
export function whyDraftsWouldChangeAnswer(model: LlamaModel, options: SequenceEvaluateOptions): string | undefined {
  const {temperature = 0, seed, xtc, repeatPenalty, dryRepeatPenalty, tokenBias} = options;
  const causes: [unknown, string][] = [
    [seed !== undefined && (temperature > 0 || xtc?.probability), "a seed"],
    [hasPenalty(options) && typeof repeatPenalty?.punishTokens === "function", "a repeat penalty"],
    [dryRepeatPenalty?.strength, "a DRY penalty"],
    [typeof tokenBias === "function", "a token bias that is a function"],
    [isRecurrent(model), "a recurrent or hybrid model"],
  ];
  const cause = causes.find(([applies]) => applies)?.[1];
  return (
    cause && `With ${cause}, drafts would change the answer of node-llama-cpp's loop. Use createSpeculativeSequence.`
  );
}

/** Times the target's passes from outside: from handing over a draft to hearing the next token. */
export class PassTimer {
  #pass: {size: number; start: number} | undefined;
  #isFirst = true;

  start(draftLength: number): void {
    // The first pass after a reset also evaluates the prompt.
    this.#pass = this.#isFirst ? undefined : {size: 1 + draftLength, start: performance.now()};
    this.#isFirst = false;
  }

  stop(): {size: number; ms: number} | undefined {
    const pass = this.#pass;
    this.#pass = undefined;
    return pass && {size: pass.size, ms: performance.now() - pass.start};
  }
}
