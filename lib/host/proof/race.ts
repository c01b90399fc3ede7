// Nobody has timed the kernels on an Arm CPU. So there the child of the proof times them beside llama.cpp's own.

import type {NativeDoor} from "../../../index.js";

/** Their numbers in GGUF. */
const [Q4_K, Q8_0] = [12, 8];
/** The tokens and the rows of a product as in plain decoding, in the check of a draft and in a prompt. */
const SHAPES = [
  [1, 4096],
  [4, 4096],
  [32, 512],
] as const;
/** The kernels also make answers exact, so they stay unless they lose by more than timings vary. */
const CLEAR_LOSS = 1.1;

/** Why the kernels should stay off, if they clearly lose on the two most common formats. They must be started. */
export function whySlower(door: Pick<NativeDoor, "raceKernels">): string | undefined {
  const ratios = [Q4_K, Q8_0].flatMap((type) =>
    SHAPES.map(([tokens, rows]) => {
      const {hostMs, ourMs} = door.raceKernels(type, tokens, rows);
      return ourMs / hostMs;
    }),
  );
  const mean = ratios.reduce((product, ratio) => product * ratio) ** (1 / ratios.length);
  return mean > CLEAR_LOSS
    ? `On this CPU they took ${mean.toFixed(2)} times as long as node-llama-cpp's. FORETOKEN_KERNELS=neon uses them anyway.`
    : undefined;
}
