import type {Token} from "node-llama-cpp";
import {native} from "../native.js";
import type {AnswerStats, DraftCounts, DraftedToken, DraftSource, Totals} from "./stats.js";

const none = (): DraftCounts => ({drafted: 0, accepted: 0});

export function noTotals(): Totals {
  const bySource = Object.fromEntries(native.draftSources().map((name) => [name, none()])) as Totals["bySource"];
  return {
    ...none(),
    rounds: 0,
    byPosition: [],
    bySource,
    draftingMs: 0,
    draftModelTokens: 0,
    verifyingMs: 0,
    lastAnswer: undefined,
  };
}

/** Counts one predictor's drafts and answers. A drafted token is accepted when the target chooses it too. */
export class Tally {
  /** Its own, and then those of any `Speculation` that it belongs to. */
  readonly totals: [Totals, ...Totals[]] = [noTotals()];
  /** How many of the latest rounds in a row offered nothing. */
  emptyRounds = 0;
  lastDraft: readonly DraftedToken[] = [];
  /** The part of the latest draft that no real token has judged yet, and its position in that draft. */
  #open: DraftedToken[] = [];
  #position = 0;
  #answer = emptyAnswer();
  #start = performance.now();

  beginAnswer(): void {
    [this.#answer, this.#start] = [emptyAnswer(), performance.now()];
  }

  abandonDraft(): void {
    this.#open = [];
  }

  /** Returns its tokens. @param usable How many of them the loop can accept. */
  offer(draft: readonly DraftedToken[], usable: number): Token[] {
    this.emptyRounds = draft.length > 0 ? 0 : this.emptyRounds + 1;
    this.add("rounds", 1);
    draft.forEach(({source}, position) => this.#count("drafted", source, position));
    [this.lastDraft, this.#open, this.#position] = [draft, draft.slice(0, usable), 0];
    return draft.map(({token}) => token);
  }

  add(name: "rounds" | "draftingMs" | "draftModelTokens" | "verifyingMs", amount: number): void {
    for (const totals of this.totals) totals[name] += amount;
  }

  /** @param ms Absent for a prompt, and where the time is not known yet. */
  pass(ms = 0): void {
    this.#answer.passes++;
    this.add("verifyingMs", ms);
  }

  /** Counts a real token. */
  judge(token: Token): void {
    const [answer, drafted, ms] = [this.#answer, this.#open.shift(), performance.now() - this.#start];
    if (drafted?.token === token) this.#count("accepted", drafted.source, this.#position++);
    else this.abandonDraft();
    if (++answer.tokens === 1) answer.firstTokenMs = ms;
    else answer.tokensPerSecond = (1000 * (answer.tokens - 1)) / (ms - answer.firstTokenMs);
    for (const totals of this.totals) totals.lastAnswer = answer;
  }

  #count(name: keyof DraftCounts, source: DraftSource, position: number): void {
    this.#answer[name]++;
    for (const totals of this.totals)
      for (const counts of [totals, totals.bySource[source], (totals.byPosition[position] ??= none())]) counts[name]++;
  }
}

function emptyAnswer(): AnswerStats {
  return {...none(), tokens: 0, passes: 0, firstTokenMs: 0, tokensPerSecond: 0};
}
