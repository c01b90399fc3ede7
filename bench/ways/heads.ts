// Each kind of head, on the constructed models of the tests. Their passes take a fraction of a millisecond, so this shows
// what a head costs around its arithmetic. generation.ts has an MTP head on a model of real size.

import {join} from "node:path";
import {enableSpeculation} from "foretoken";
import type {Token} from "node-llama-cpp";
import {type Case, generate, median, timed} from "./case.js";

/** Tokens that these models know as words. */
const words = (length: number, salt: number) =>
  Array.from({length}, (_, index) => (260 + ((index * index * 17 + salt * 41) % 252)) as Token);

const caseOf = (kind: string, target: string, head: string, size: string): Case => ({
  name: `${kind} head on a tiny target, ${size}`,
  async run({files, model}, withForetoken) {
    const context = await (await model(join(files.heads, `${target}.gguf`))).createContext({contextSize: 1024});
    if (withForetoken) await enableSpeculation(context, {draftModelPath: join(files.heads, `${head}.gguf`)});
    let salt = 0;
    const timing = await median(15, async () => {
      const sequence = context.getSequence();
      const [prompt, tokens] = size === "small" ? [12, 24] : [400, 128];
      return timed(() => generate(sequence, words(prompt, salt++), tokens)).finally(() => sequence.dispose());
    });
    await context.dispose();
    return timing;
  },
});

export const HEADS = ["small", "large"].flatMap((size) => [
  caseOf("MTP", "trunk", "mtp-only", size),
  caseOf("EAGLE-3", "trunk", "eagle3", size),
  caseOf("DFlash", "trunk", "dflash", size),
  caseOf("assistant", "gemma4", "gemma4-assistant", size),
]);
