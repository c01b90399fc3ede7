import type {Sample} from "./compare.js";

/** One arm on one category. Each figure is the geometric mean over prompts of the median over runs. */
export interface Summary {
  category: string;
  arm: string;
  speedUp: number;
  /** The lowest and the highest of the prompts' medians. */
  spread: [number, number];
  tokensPerSecond: number;
  firstTokenMs: number;
  firstTokenRatio: number;
  totalMs: number;
  totalRatio: number;
  /** Accepted tokens over judged ones. */
  acceptance: number;
  /** Tokens after the first, over the passes that gave them. */
  tokensPerPass: number;
  peakMemory: number;
  sameTexts: number;
  answers: number;
}

type Figure = "speedUp" | "tokensPerSecond" | "firstTokenMs" | "firstTokenRatio" | "totalMs" | "totalRatio";

const sum = (values: number[]) => values.reduce((total, value) => total + value, 0);

export function geometricMean(values: number[]): number {
  return Math.exp(sum(values.map(Math.log)) / values.length);
}

function median(values: number[]): number {
  const sorted = values.filter(Number.isFinite).toSorted((a, b) => a - b);
  return ((sorted[(sorted.length - 1) >> 1] ?? NaN) + (sorted[sorted.length >> 1] ?? NaN)) / 2;
}

function groups(samples: Sample[], key: "arm" | "category" | "prompt"): [string, Sample[]][] {
  const names = new Set(samples.map((sample) => sample[key]));
  return [...names].map((name) => [name, samples.filter((sample) => sample[key] === name)]);
}

/** Figures that do not exist, such as the speed of a one-token answer, are NaN. */
export function summarize(samples: Sample[]): Summary[] {
  const arms = groups(samples, "arm").map(([arm]) => arm);
  return groups(samples, "category").flatMap(([category, ofCategory]) =>
    arms.map((arm): Summary => {
      const own = ofCategory.filter((sample) => sample.arm === arm);
      const medians = (figure: Figure) =>
        groups(own, "prompt")
          .map(([, runs]) => median(runs.map((sample) => sample[figure])))
          .filter(Number.isFinite);
      const mean = (figure: Figure) => geometricMean(medians(figure));
      const accepted = sum(own.map((sample) => sample.accepted));
      return {
        category,
        arm,
        speedUp: mean("speedUp"),
        spread: [Math.min(...medians("speedUp")), Math.max(...medians("speedUp"))],
        tokensPerSecond: mean("tokensPerSecond"),
        firstTokenMs: mean("firstTokenMs"),
        firstTokenRatio: mean("firstTokenRatio"),
        totalMs: mean("totalMs"),
        totalRatio: mean("totalRatio"),
        acceptance: accepted / (accepted + sum(own.map((sample) => sample.refuted))),
        tokensPerPass:
          sum(own.map((sample) => sample.laterTokens)) / sum(own.map((sample) => sample.laterPasses ?? NaN)),
        peakMemory: Math.max(...own.map((sample) => sample.peakMemory ?? NaN)),
        sameTexts: own.filter((sample) => sample.isSameText).length,
        answers: own.length,
      };
    }),
  );
}
