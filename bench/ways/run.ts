import {cpus} from "node:os";
import type {LlamaModel} from "node-llama-cpp";
import {figure} from "../../lib/bench/table.js";
import {loadTarget} from "../../lib/cli/models.js";
import type {Files, Timing} from "./case.js";
import {EMBEDDINGS} from "./embeddings.js";
import {GENERATION} from "./generation.js";
import {HEADS} from "./heads.js";
import {SAMPLERS} from "./samplers.js";
import {SERVING} from "./serving.js";
import {STARTING} from "./starting.js";
import {ledger} from "./texts.js";

/** `RUNS` in the environment repeats each case, and the median counts. */
export async function timeAll(files: Files, names: string[]): Promise<void> {
  const models = new Map<string, Promise<LlamaModel>>();
  const model = (path: string) => models.get(path) ?? (models.set(path, warm(path)).get(path) as Promise<LlamaModel>);
  const cases = [...GENERATION, ...SERVING, ...EMBEDDINGS, ...HEADS, ...SAMPLERS, ...STARTING].filter(
    ({name}) => names.length === 0 || names.some((part) => name.includes(part)),
  );
  // Each loaded model has a Llama of its own, with a listener.
  process.setMaxListeners(0);
  const runs = Number(process.env.RUNS ?? 1);
  console.log(
    `${cpus()[0]?.model}. Whole time of node-llama-cpp alone and with foretoken, and the first over the second.\n`,
  );

  for (const [index, {name, run}] of cases.entries()) {
    const results = [];
    for (let repeat = 0; repeat < runs; repeat++) {
      const isOursFirst = (index + repeat) % 2 === 1;
      const [first, second] = [await run({files, model}, isOursFirst), await run({files, model}, !isOursFirst)];
      const [host, ours] = isOursFirst ? [second, first] : [first, second];
      results.push({host: host.ms, ours: forSameTokens(ours, host)});
    }
    const median = results.toSorted((a, b) => a.host / a.ours - b.host / b.ours)[(runs - 1) >> 1];
    const {host = NaN, ours = NaN} = median ?? {};
    const time = (ms: number) => figure(ms, ms < 100 ? 2 : 0, " ms").padStart(11);
    console.log(`${name.padEnd(49)}${time(host)}${time(ours)}${figure(host / ours, 2, "×").padStart(9)}`);
  }
}

/** Pages the weights in, which would otherwise count against the first case. */
async function warm(path: string): Promise<LlamaModel> {
  const model = await loadTarget(path, {}, true);
  if (model.fileInfo.metadata.general.architecture === "bert") return model;
  const context = await model.createContext({contextSize: 256});
  await context.getSequence().evaluateWithoutGeneratingNewTokens(model.tokenize(ledger(1)));
  await context.dispose();
  return model;
}

/** The two round differently, so their answers may differ in length. */
function forSameTokens({ms, laterMs = 0, tokens}: Timing, host: Timing): number {
  return tokens && host.tokens ? ms + laterMs * (host.tokens / tokens - 1) : ms;
}
