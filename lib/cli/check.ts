import {basename} from "node:path";
import {parseArgs} from "node:util";
import {type Arm, ARMS} from "../bench/arms.js";
import {type Setup, tokensPerSecond} from "../bench/measure.js";
import {geometricMean} from "../bench/summary.js";
import {figure} from "../bench/table.js";
import {messageOf} from "../errors.js";
import {forgetCosts} from "../host/costs.js";
import {advice} from "./advice.js";
import {MODEL_HELP, MODEL_OPTIONS, MODELS_NOTE} from "./arguments.js";
import {checkDraft, loadTarget, locate} from "./models.js";
import {oneLine, printable, withProgress} from "./terminal.js";

const PROMPTS = ["Explain how a bicycle's gears work.", "Write a Python function that counts the words in a file."];
/** For each answer. With three arms and two prompts, it leaves a quarter of the minute for loading. */
const TIME_LIMIT_MS = 7500;

const FITS = {
  same: "has the same vocabulary",
  near: "has nearly the same vocabulary, so its tokens are mapped one to one",
  text: "has another tokenizer, so its drafts are translated through their text",
};

export const help = `Usage: foretoken check <target> <draft>... [options]

Says how each draft model's tokens fit the target's, ranks the draft models by
their speed on this machine, and prints the code to use. With one draft model it
takes about a minute.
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
  if (positionals.length < 2)
    throw new Error("check takes a target model and a draft model or several. See foretoken check --help.");
  const paths: string[] = [];
  for (const model of positionals) paths.push(await locate(model));
  const [targetPath = "", ...draftPaths] = paths;
  const model = await loadTarget(targetPath, values);
  await forgetCosts(model);

  const drafts: (Entrant & {draftPath: string})[] = [];
  for (const draftPath of new Set(draftPaths)) {
    const name = draftPaths.some((other) => other !== draftPath && basename(other) === basename(draftPath))
      ? draftPath
      : basename(draftPath);
    try {
      console.log(oneLine(`Compatible: ${name} ${FITS[(await checkDraft(draftPath, model)) ?? "same"]}.`));
      drafts.push({name, arm: ARMS.foretoken, draftPath, speeds: []});
    } catch (error) {
      if (draftPaths.length === 1) throw error;
      console.log(oneLine(`Left out: ${name}. ${messageOf(error)}`));
    }
  }

  const plain: Entrant = {name: "Plain decoding", arm: ARMS.plain, speeds: []};
  const withoutModel: Entrant = {name: "No draft model", arm: ARMS.retrieval, speeds: []};
  const entrants = [...drafts, withoutModel, plain];
  const setup = {model, contextSize: 512, promptOptions: {maxTokens: 64}, timeLimitMs: TIME_LIMIT_MS};
  const isTimed = await withProgress("Timing", (report) => time(setup, entrants, report));
  const ranked = entrants.toSorted((a, b) => speed(b) - speed(a));
  const width = Math.max(...entrants.map(({name}) => name.length));
  const line = (entrant: Entrant, index: number) =>
    `  ${index + 1}. ${oneLine(entrant.name).padEnd(width)} ${figure(speed(entrant), 1).padStart(7)} tokens/s  ${figure(speed(entrant) / speed(plain), 2, "×")}`;
  const ranking = isTimed ? `${ranked.map(line).join("\n")}\n\n` : "";
  const speeds = {plain: speed(plain), withoutModel: speed(withoutModel)};
  const best = drafts.map((draft) => ({...draft, speed: speed(draft)})).toSorted((a, b) => b.speed - a.speed)[0];
  console.log(printable(`\n${ranking}${advice(isTimed ? {...speeds, best} : undefined)}`));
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
