import type {Token} from "node-llama-cpp";
import {native} from "../native.js";
import type {AnswerStats, DraftCounts, DraftedToken, DraftSource, Totals} from "./stats.js";

const none = (): DraftCounts => ({drafted: 0, accepted: 0});

/** Totals as they are kept. */
export type Counts = Omit<Totals, "lastTurn"> & {lastTurn: AnswerStats[] | undefined};

export function noTotals(): Counts {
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
    lastTurn: undefined,
  };
}

/** Counts one predictor's drafts and answers. A drafted token is accepted when the target chooses it too. */
export class Tally {
  /** Its own, and then those of any `Speculation` that it belongs to. */
  readonly totals: [Counts, ...Counts[]] = [noTotals()];
  lastDraft: readonly DraftedToken[] = [];
  /** The part of the latest draft that no real token has judged yet, and its position in that draft. */
  #open: DraftedToken[] = [];
  #position = 0;
  #answer = emptyAnswer();
  #start = performance.now();
  /** The answers of the chat's turn that have tokens, and those of them since the chat last named its input. */
  #turn: AnswerStats[] = [];
  #sinceInput = 0;
  #input: Uint32Array = new Uint32Array();

  beginAnswer(): void {
    // A preload has no token, so what the cache has saved it counts for the answer that follows.
    const {cachedTokens} = this.#answer.tokens === 0 ? this.#answer : emptyAnswer();
    [this.#answer, this.#start] = [{...emptyAnswer(), cachedTokens}, performance.now()];
  }

  /**
   * A chat names the user's message when a turn starts, and again after each round of function calls. Such a round has
   * several generations: at least the text before a call, and the function's name.
   */
  hearInput(input: Uint32Array): void {
    const isSame = input.length === this.#input.length && input.every((token, at) => token === this.#input[at]);
    if (!isSame || this.#sinceInput < 2) this.#turn = [];
    [this.#input, this.#sinceInput] = [input, 0];
  }

  cached(tokens: number): void {
    this.#answer.cachedTokens += tokens;
  }

  abandonDraft(): void {
    this.#open = [];
  }

  /** Returns its tokens. @param usable How many of them the loop can accept. */
  offer(draft: readonly DraftedToken[], usable: number): Token[] {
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
    if (++answer.tokens === 1) {
      [answer.firstTokenMs, this.#turn] = [ms, [...(this.#input.length > 0 ? this.#turn : []), answer]];
      this.#sinceInput++;
    } else answer.tokensPerSecond = (1000 * (answer.tokens - 1)) / (ms - answer.firstTokenMs);
    for (const totals of this.totals) [totals.lastAnswer, totals.lastTurn] = [answer, this.#turn];
  }

  #count(name: keyof DraftCounts, source: DraftSource, position: number): void {
    this.#answer[name]++;
    if (source === "predictedOutput") {
      this.#answer.acceptedPredictionTokens += Number(name === "accepted");
      this.#answer.rejectedPredictionTokens += name === "accepted" ? -1 : 1;
    }
    for (const totals of this.totals)
      for (const counts of [totals, totals.bySource[source], (totals.byPosition[position] ??= none())]) counts[name]++;
  }
}

function emptyAnswer(): AnswerStats {
  const predicted = {acceptedPredictionTokens: 0, rejectedPredictionTokens: 0};
  return {...none(), ...predicted, tokens: 0, cachedTokens: 0, passes: 0, firstTokenMs: 0, tokensPerSecond: 0};
}

/** A copy for the user, with the answers of the latest turn added up. */
export function totalsOf({lastTurn: answers, ...counts}: Counts): Totals {
  if (!answers) return {...structuredClone(counts), lastTurn: undefined};
  const sum = (of: (answer: AnswerStats) => number) => answers.reduce((total, answer) => total + of(answer), 0);
  const turn = emptyAnswer();
  for (const name of Object.keys(turn) as (keyof AnswerStats)[]) turn[name] = sum((answer) => answer[name]);
  const seconds = sum(({tokens, tokensPerSecond}) => (tokens > 1 ? (tokens - 1) / tokensPerSecond : 0));
  turn.tokensPerSecond = seconds > 0 ? (turn.tokens - answers.length) / seconds : 0;
  return {...structuredClone(counts), lastTurn: {...turn, firstTokenMs: answers[0]?.firstTokenMs ?? 0}};
}
