import {basename} from "node:path";
import {parseArgs} from "node:util";
import {type Arm, ARMS} from "../bench/arms.js";
import {promptTokensOf, type Setup, tokensPerSecond} from "../bench/measure.js";
import {geometricMean} from "../bench/summary.js";
import {figure} from "../bench/table.js";
import {messageOf} from "../errors.js";
import {hasMtpLayers} from "../head/file.js";
import {forgetCosts} from "../host/costs.js";
import {isRecurrent} from "../host/device.js";
import {advice, OWN_HEAD} from "./advice.js";
import {MODEL_HELP, MODEL_OPTIONS, MODELS_NOTE} from "./arguments.js";
import {checkDraft, loadTarget, locate} from "./models.js";
import {compareWithCpu, mayBeFasterOnCpu, reportSpeed} from "./other-device.js";
import {oneLine, printable, withProgress} from "./terminal.js";

const PROMPTS = ["Explain how a bicycle's gears work.", "Write a Python function that counts the words in a file."];
/** For each answer. With three arms and two prompts, it leaves a quarter of the minute for loading. */
const TIME_LIMIT_MS = 7500;
const MOST_TOKENS = 64;

const FITS = {
  same: "has the same vocabulary",
  near: "has nearly the same vocabulary, so its tokens are mapped one to one",
  text: "has another tokenizer, so its drafts are translated through their text",
};

const HEADS = {mtp: "an MTP head", assistant: "a Gemma assistant", eagle3: "an EAGLE-3 head", dflash: "a DFlash head"};

export const help = `Usage: foretoken check <target> [draft...] [options]

Says how each draft model or head fits the target, ranks them by their speed on
this machine, and prints the code to use. A head in the target's own file is
among them. With one it takes about a minute. Where the GPU shares its memory
with the CPU, or holds only a part of the target, it times the CPU too.
${MODELS_NOTE}

${MODEL_HELP}`;

interface Entrant {
  name: string;
  arm: Arm;
  draftPath?: string;
  speeds: number[];
}

export async function run(args: string[]): Promise<void> {
  const {values, positionals} = parseArgs({args, options: MODEL_OPTIONS, allowPositionals: true});
  if (positionals.length === 0)
    throw new Error("check takes a target model, and any draft models. See foretoken check --help.");
  const paths: string[] = [];
  for (const model of positionals) paths.push(await locate(model));
  const [targetPath = "", ...draftPaths] = paths;
  const model = await loadTarget(targetPath, values, true);
  await forgetCosts(model);
  const timesBoth = await mayBeFasterOnCpu(model);
  if (timesBoth) console.log("On the GPU\n");

  const drafts: (Entrant & {draftPath: string})[] = [];
  const hasHead = hasMtpLayers(model.fileInfo);
  for (const draftPath of new Set([...(hasHead ? [targetPath] : []), ...draftPaths])) {
    const isAmbiguous = draftPaths.some((other) => other !== draftPath && basename(other) === basename(draftPath));
    const name = hasHead && draftPath === targetPath ? OWN_HEAD : isAmbiguous ? draftPath : basename(draftPath);
    try {
      const {head, vocabulary = "same"} = await checkDraft(draftPath, model);
      console.log(oneLine(`Compatible: ${name} ${head ? `is ${HEADS[head]} that fits` : FITS[vocabulary]}.`));
      drafts.push({name, arm: ARMS.foretoken, draftPath, speeds: []});
    } catch (error) {
      if (draftPaths.length === 1 && draftPath === draftPaths[0]) throw error;
      console.log(oneLine(`Left out: ${name}. ${messageOf(error)}`));
    }
  }

  const plain: Entrant = {name: "Plain decoding", arm: ARMS.plain, speeds: []};
  const withoutModel: Entrant = {name: "No draft model", arm: ARMS.retrieval, speeds: []};
  const entrants = [...drafts, withoutModel, plain];
  const contextSize = Math.max(512, ...PROMPTS.map((text) => promptTokensOf(model, {text}).length + 2 * MOST_TOKENS));
  const setup = {model, contextSize, promptOptions: {maxTokens: MOST_TOKENS}, timeLimitMs: TIME_LIMIT_MS};
  const isTimed = await withProgress("Timing", (report) => time(setup, entrants, report));
  const ranked = entrants.toSorted((a, b) => speed(b) - speed(a));
  const width = Math.max(...entrants.map(({name}) => name.length));
  const line = (entrant: Entrant, index: number) =>
    `  ${index + 1}. ${oneLine(entrant.name).padEnd(width)} ${figure(speed(entrant), 1).padStart(7)} tokens/s  ${figure(speed(entrant) / speed(plain), 2, "×")}`;
  const ranking = isTimed ? `${ranked.map(line).join("\n")}\n\n` : "";
  const speeds = {plain: speed(plain), withoutModel: speed(withoutModel)};
  const best = drafts.map((draft) => ({...draft, speed: speed(draft)})).toSorted((a, b) => b.speed - a.speed)[0];
  console.log(printable(`\n${ranking}${advice(isTimed ? {...speeds, best} : undefined, isRecurrent(model))}`));

  const bestSpeed = Math.max(...entrants.map(speed));
  if (!timesBoth) return reportSpeed(bestSpeed);
  await model.dispose();
  console.log("\nOn the CPU\n");
  console.log(`\n${await compareWithCpu(args, bestSpeed)}`);
}

function speed({speeds}: Entrant): number {
  return geometricMean(speeds);
}

/** Returns whether every answer was long enough to time. */
async function time(setup: Setup, entrants: Entrant[], report: (fraction: number) => void): Promise<boolean> {
  let done = 0;
  for (const text of PROMPTS) {
    for (const {arm, draftPath, speeds} of entrants) {
      speeds.push(tokensPerSecond(await arm.run({...setup, draftPath}, {text})));
      if (speeds.some(Number.isNaN)) return false;
      report(++done / (PROMPTS.length * entrants.length));
    }
  }
  return true;
}
