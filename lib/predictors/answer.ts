import type {LlamaModel, Token} from "node-llama-cpp";
import {isToken} from "../checks.js";
import {vocabularySize} from "../host/vocabulary.js";
import type {DraftMemory} from "../memory.js";
import type {Tally} from "./tally.js";

/** The answer that a predictor is following: counts its tokens, and gives them to the memory when it ends. */
export class Answer {
  /** The loop's generation. A context shift resets the predictor in the middle of one. */
  generation: object | undefined;
  readonly #tally: Tally;
  readonly #memory: DraftMemory | undefined;
  #tokens: Token[] = [];
  /** Whether the latest token has been sampled but not pushed. */
  #isAhead = false;

  constructor(tally: Tally, memory: DraftMemory | undefined) {
    this.#tally = tally;
    this.#memory = memory;
  }

  reset(generation: object | undefined): void {
    if (this.#tokens.length === 0) this.#tally.beginAnswer();
    this.#tally.abandonDraft();
    [this.generation, this.#isAhead] = [generation, false];
  }

  sampled(token: Token): void {
    this.#tokens.push(token);
    this.#tally.judge(token);
    this.#isAhead = true;
  }

  pushed(tokens: Uint32Array): void {
    // The consumer may have put other tokens in its place.
    if (this.#isAhead && (tokens.length > 1 || tokens[0] !== this.#tokens.at(-1))) this.#tally.abandonDraft();
    if (!this.#isAhead) for (const token of tokens) this.sampled(token as Token);
    this.#isAhead = false;
  }

  /** Returns its length. */
  end(model: LlamaModel | undefined): number {
    const tokens = this.#tokens;
    this.#tokens = [];
    if (tokens.length > 0 && this.#memory?.disposed === false && model?.disposed === false) {
      const known = tokens.filter((token) => isToken(token, vocabularySize(model)));
      this.#memory.addAnswer(model.detokenize(known, true));
    }
    return tokens.length;
  }
}
