import {type Token, TokenPredictor} from "node-llama-cpp";

/** With the last real token, a batch of 16. Longer ones are hardly cheaper per token on a CPU. */
const DRAFT_LENGTH = 15;
const ANCHOR_LENGTH = 3;

/** Knows the answer beforehand, and so shows what no predictor can beat at this draft length. */
export class PerfectPredictor extends TokenPredictor {
  readonly #answer: readonly Token[];
  #seen: Token[] = [];

  constructor(answer: readonly Token[]) {
    super();
    this.#answer = answer;
  }

  reset(): void {
    this.#seen = [];
  }

  pushTokens(tokens: Token[]): void {
    this.#seen.push(...tokens);
  }

  /** Where the target is not exact, rounding can make it leave the known answer, so the place is looked for each time. */
  predictTokens(): Token[] {
    const anchor = this.#seen.slice(-ANCHOR_LENGTH);
    const fits = (end: number) => anchor.every((token, index) => token === this.#answer[end - anchor.length + index]);
    const place = [this.#seen.length, ...this.#answer.keys()].find(fits);
    return place === undefined
      ? []
      : this.#answer.slice(place, Math.min(place + DRAFT_LENGTH, this.#answer.length - 1));
  }
}
