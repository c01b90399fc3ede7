import type {LlamaContextSequence, Token} from "node-llama-cpp";
import {checkInteger, checkLimit, checkTokens, MOST_DRAFT_TOKENS, MOST_STATE_TOKENS} from "../checks.js";
import {DraftModel} from "../draft/model.js";
import {type AnyDraftSequence, checkDraftSequence} from "../draft/source.js";
import {Head} from "../head/head.js";
import {checkMemoryOption, type MemoryOption} from "../memory.js";
import {checkOptions} from "../options.js";
import {EnginePredictor, MOST_SIDE_TOKENS, type PredictorOptions} from "./engine.js";

const MOST_SIDE_CHARACTERS = 4 * MOST_SIDE_TOKENS;
/** Whole lines where they fit. A tokenizer's time can grow with the square of a text that has no breaks. */
const PIECE = /[^]{1,4096}$|[^]{1,4096}(?<=\n)(?=\S)|[^]{1,4096}/gu;

/** What an `AdaptiveTokenPredictor` drafts with and how much it may offer. */
export interface AdaptiveTokenPredictorOptions extends PredictorOptions, MemoryOption {
  /** A small model. Default: none, so drafts come from the text alone. */
  draftSequence?: AnyDraftSequence | undefined;
  /** The most tokens in a draft, from 0 to 1024. Default: 31, which with the last real token makes a batch of 32. */
  maxTokens?: number | undefined;
}

/** Drafts from the text so far, a predicted output, a memory and a draft model, whichever gains most in each round. */
export class AdaptiveTokenPredictor extends EnginePredictor {
  /** The sequence that it was given, if any. */
  readonly draftSequence: AnyDraftSequence | undefined;
  /** The most tokens in a draft. */
  readonly maxTokens: number;
  /** A predicted output that was set before there was a target. */
  #waiting: string | Uint32Array | undefined;

  constructor(options: AdaptiveTokenPredictorOptions = {}) {
    const {
      draftSequence,
      maxTokens = 31,
      memory,
    } = checkOptions("AdaptiveTokenPredictor", options, [
      "draftSequence",
      "maxTokens",
      "memory",
      "kernels",
      "adoptSequence",
    ]);
    if (draftSequence !== undefined) checkDraftSequence(draftSequence);
    checkLimit("maxTokens", checkInteger("maxTokens", maxTokens), MOST_DRAFT_TOKENS);
    super({minTokens: 0, maxTokens, minConfidence: 0, retrieves: true}, options, {
      memory: checkMemoryOption(memory),
      model: draftSequence && new DraftModel(draftSequence),
    });
    this.draftSequence = draftSequence instanceof Head ? undefined : draftSequence;
    this.maxTokens = maxTokens;
  }

  /**
   * Says what answers will mostly be, such as the file that is being edited. It holds until it is replaced, the
   * history is cleared or the predictor moves to another sequence. A wrong one costs a little time and changes no answer.
   * @param textOrTokens At most 8,388,608 characters or tokens, of which the first 262,144 or 65,536 are used.
   * `undefined` clears it.
   */
  setPredictedOutput(textOrTokens: string | readonly Token[] | undefined): void {
    const isText = typeof textOrTokens === "string";
    if (isText) checkLimit("The length of the predicted output", textOrTokens.length, MOST_STATE_TOKENS);
    const output = isText
      ? textOrTokens.slice(0, MOST_SIDE_CHARACTERS).replace(/^\uFEFF/, "")
      : checkTokens("textOrTokens", textOrTokens ?? []).slice(0, MOST_SIDE_TOKENS);
    this.#waiting = this.client.target?.disposed === false ? undefined : output;
    this.#send(output);
  }

  /** @internal */
  override meet(target: LlamaContextSequence): void {
    super.meet(target);
    if (this.#waiting !== undefined) this.#send(this.#waiting);
    this.#waiting = undefined;
  }

  #send(output: string | Uint32Array): void {
    const {target, sequence} = this.client;
    const model = target?.disposed === false ? target.model : undefined;
    const tokenize = (piece: string) => model?.tokenize(piece, false, "trimLeadingSpace") ?? [];
    const tokens = typeof output === "string" ? (output.match(PIECE) ?? []).flatMap(tokenize) : output;
    sequence.setPredictedOutput(Uint32Array.from(tokens));
  }
}

/**
 * The predictor that foretoken has given a sequence, with its type: for its `stats`, and for `setPredictedOutput`.
 * `undefined` if the sequence has another predictor, or none.
 */
export function predictorOf(sequence: LlamaContextSequence): AdaptiveTokenPredictor | undefined {
  return sequence.tokenPredictor instanceof AdaptiveTokenPredictor ? sequence.tokenPredictor : undefined;
}
