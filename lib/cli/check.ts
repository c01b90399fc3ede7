import {parseArgs} from "node:util";
import {ARMS} from "../bench/arms.js";
import {type Setup, tokensPerSecond} from "../bench/measure.js";
import {geometricMean} from "../bench/summary.js";
import {figure} from "../bench/table.js";
import {MODEL_HELP, MODEL_OPTIONS, modelArguments, MODELS_NOTE} from "./arguments.js";
import {checkDraft, loadTarget, locate} from "./models.js";
import {printable, withProgress} from "./terminal.js";

const PROMPTS = ["Explain how a bicycle's gears work.", "Write a Python function that counts the words in a file."];
/** For each answer. With three arms and two prompts, it leaves a quarter of the minute for loading. */
const TIME_LIMIT_MS = 7500;
/** A smaller gain could be noise, and is not worth the model's memory. */
const WORTHWHILE = 1.05;

export const help = `Usage: foretoken check <target> <draft> [options]

Says within about a minute whether the two models fit together and whether the
draft model pays on this machine, and prints the code to use.
${MODELS_NOTE}

${MODEL_HELP}`;

export async function run(args: string[]): Promise<void> {
  const {values, positionals} = parseArgs({args, options: MODEL_OPTIONS, allowPositionals: true});
  const [target, draft = ""] = modelArguments("check", positionals, 2);
  const [targetPath, draftPath] = [await locate(target), await locate(draft)];
  const model = await loadTarget(targetPath, values);
  await checkDraft(draftPath, model);
  console.log("Compatible: the two models have the same vocabulary.");

  const setup = {model, draftPath, contextSize: 512, promptOptions: {maxTokens: 64}, timeLimitMs: TIME_LIMIT_MS};
  const [drafted = NaN, retrieval = NaN, plain = NaN] = await withProgress("Timing", (report) => speeds(setup, report));
  const pays = drafted >= WORTHWHILE * Math.max(retrieval, plain);
  if (Number.isFinite(drafted + retrieval + plain)) {
    const line = (speed: number) => `${figure(speed, 1).padStart(7)} tokens/s  ${figure(speed / plain, 2, "×")}`;
    console.log(
      `\n  Plain decoding  ${line(plain)}\n  Retrieval alone ${line(retrieval)}\n  Draft model     ${line(drafted)}\n`,
    );
    console.log(
      pays
        ? "The draft model pays on this machine. Use:"
        : "The draft model does not pay on this machine. Use retrieval alone:",
    );
  } else {
    console.log(
      "\nThe target gives too few tokens in a minute to tell: try foretoken bench. Until then, use retrieval alone:",
    );
  }
  const options = pays ? `, {\n    draftModelPath: ${JSON.stringify(draftPath)},\n  }` : "";
  console.log(
    printable(`
  import {createSpeculativeSequence} from "foretoken";

  const contextSequence = await createSpeculativeSequence(context${options});
  const session = new LlamaChatSession({contextSequence});`),
  );
}

async function speeds(setup: Setup, report: (fraction: number) => void): Promise<number[]> {
  const arms = [ARMS.foretoken, ARMS.retrieval, ARMS.plain];
  const results = arms.map((): number[] => []);
  for (const prompt of PROMPTS) {
    for (const [index, arm] of arms.entries()) {
      const speed = tokensPerSecond(await arm.run(setup, prompt));
      if (Number.isNaN(speed)) return [];
      results[index]?.push(speed);
      report(results.flat().length / (PROMPTS.length * arms.length));
    }
  }
  return results.map(geometricMean);
}
