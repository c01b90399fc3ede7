import {type Arm, ARMS} from "./arms.js";
import {type Measurement, type Setup, tokensPerSecond} from "./measure.js";
import type {Prompt} from "./prompts.js";

/** One arm's answer to one prompt, beside plain decoding's in the same run. The three ratios are over that. */
export interface Sample extends Pick<
  Measurement,
  "firstTokenMs" | "totalMs" | "accepted" | "refuted" | "peakMemory" | "kernels" | "laterTokens" | "laterPasses"
> {
  arm: string;
  prompt: string;
  category: string;
  run: number;
  tokens: number;
  tokensPerSecond: number;
  speedUp: number;
  firstTokenRatio: number;
  totalRatio: number;
  isSameText: boolean;
}

/**
 * Runs plain decoding and then the other arms on each prompt, so that a change in the machine's load
 * meets them all alike. The others take turns at coming first.
 */
export async function* compare(setup: Setup, arms: Arm[], prompts: Prompt[], runs: number): AsyncGenerator<Sample> {
  // Pages the weights in, which would otherwise count against the first answer.
  await ARMS.plain.run({...setup, promptOptions: {maxTokens: 2}}, {text: "Hello"});
  for (let run = 0; run < runs; run++) {
    for (const [index, prompt] of prompts.entries()) {
      const plain = await ARMS.plain.run(setup, prompt);
      const first = (run + index) % arms.length;
      for (const arm of [ARMS.plain, ...arms.slice(first), ...arms.slice(0, first)]) {
        const result = arm === ARMS.plain ? plain : await arm.run(setup, prompt, plain);
        const {firstTokenMs, totalMs, accepted, refuted, peakMemory, kernels, laterTokens, laterPasses} = result;
        yield {
          arm: arm.label,
          prompt: prompt.id,
          category: prompt.category,
          run,
          laterTokens,
          laterPasses,
          tokens: result.answerTokens.length,
          tokensPerSecond: tokensPerSecond(result),
          speedUp: tokensPerSecond(result) / tokensPerSecond(plain),
          firstTokenMs,
          firstTokenRatio: firstTokenMs / plain.firstTokenMs,
          totalMs,
          totalRatio: totalMs / plain.totalMs,
          accepted,
          refuted,
          peakMemory,
          kernels,
          isSameText: result.text.trim() === plain.text.trim(),
        };
      }
    }
  }
}
