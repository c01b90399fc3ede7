// Puts the verification loop under a sequence, where the host has what it needs.

import type {LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {beforeNextGeneration, missingInternals, SequenceInternals} from "../host/internals/sequence.js";
import {warnOnce} from "../logger.js";
import {PredictorGuard} from "./guard.js";
import {loopLinks} from "./link.js";
import {VerificationLoop} from "./loop.js";
import type {PromptCache} from "./prompt-cache.js";

/** No generation of the host's own loop may be running. Returns a function that gives the sequence back. */
export function installLoop(
  sequence: LlamaContextSequence,
  predictor: TokenPredictor,
  guard: PredictorGuard | undefined,
  promptCache?: PromptCache,
): () => Promise<void> {
  if (fallsBack(sequence, !guard)) return async () => void loopLinks.delete(sequence);
  const host = new SequenceInternals(sequence);
  const loop = new VerificationLoop(host, predictor, guard ?? new PredictorGuard(predictor), !guard, promptCache);
  const uninstall = host.install(loop);
  loopLinks.set(sequence, loop);
  return async () => {
    await loop.retire();
    uninstall();
    loopLinks.delete(sequence);
  };
}

/** Takes over a sequence that the host has made for this predictor. A generation that is running stays the host's. */
export function adopt(sequence: LlamaContextSequence, predictor: TokenPredictor): void {
  if (loopLinks.has(sequence) || fallsBack(sequence, true)) return;
  beforeNextGeneration(sequence, () => loopLinks.has(sequence) || installLoop(sequence, predictor, undefined));
}

function fallsBack(sequence: LlamaContextSequence, isAdopted: boolean): boolean {
  const missing = missingInternals(sequence);
  if (missing.length === 0) return false;
  const fallbackReason = `This version of node-llama-cpp lacks ${missing.join(", ")}, so its own loop runs, which accepts one drafted token a round.`;
  warnOnce(fallbackReason);
  loopLinks.set(sequence, {fallbackReason, isAdopted});
  return true;
}
