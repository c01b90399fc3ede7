import {access, constants, writeFile} from "node:fs/promises";
import {cpus} from "node:os";
import {basename, dirname, resolve} from "node:path";
import {parseArgs} from "node:util";
import type {LlamaModel} from "node-llama-cpp";
import {type Arm, ARMS} from "../bench/arms.js";
import {chart} from "../bench/chart.js";
import {compare, type Sample} from "../bench/compare.js";
import {llamaServerArm, runningServerArm} from "../bench/llama-server.js";
import {promptTokensOf} from "../bench/measure.js";
import {BUILT_IN_PROMPTS, readPrompts} from "../bench/prompts.js";
import {summarize} from "../bench/summary.js";
import {figure, table} from "../bench/table.js";
import {builtInHead} from "../head/head.js";
import {openDraftMemory} from "../index.js";
import {MODEL_HELP, MODEL_OPTIONS, modelArguments, MODELS_NOTE, numeric} from "./arguments.js";
import {checkDraft, loadTarget, locate} from "./models.js";
import {oneLine, printable, withProgress} from "./terminal.js";

const OPTIONAL_ARMS = new Map(Object.entries(ARMS).filter(([name]) => name !== "plain" && name !== "memory"));
/** llama-server's names for each kind of draft. */
const SERVER_TYPES = {model: "simple", mtp: "mtp", assistant: "mtp", eagle3: "eagle3", dflash: "dflash"};
type DraftKind = keyof typeof SERVER_TYPES;
const serverDefaults = (kind?: DraftKind) => `--spec-type ngram-simple${kind ? `,draft-${SERVER_TYPES[kind]}` : ""}`;

export const help = `Usage: foretoken bench <target> [draft] [options]

Times plain decoding and each predictor in turns, on one turn of a chat.
${MODELS_NOTE}

  --prompts FILE      One on each line, a JSON array, or JSON lines with
                      "prompt", "messages" or "turns" (default: 8 built-in)
  --arms A,B          What to compare with plain decoding (default: all of
                      ${[...OPTIONAL_ARMS.keys()].join(",")})
  --runs N            Answers per prompt and arm (default: 1)
  --max-tokens N      Tokens per answer (default: 96)
  --context-size N    Tokens of context (default: 2048)
  --temperature T     With a fixed seed (default: 0, greedy)
  --memory FILE       Also time foretoken with this draft memory, which learns
                      each answer. The file is created if there is none
  --server URL        Also time a running server that speaks llama-server's
                      /completion; repeat for more. Its key: LLAMA_API_KEY
  --llama-server FILE Also time this llama-server binary, on loopback
  --server-args=ARGS  Its speculative settings; repeat for more arms (default:
                      "${serverDefaults("model")}")
  --json              Print JSON in place of the table
  --svg FILE          Also write a chart
${MODEL_HELP}`;

const OPTIONS = {
  ...MODEL_OPTIONS,
  prompts: {type: "string"},
  arms: {type: "string"},
  runs: {type: "string"},
  "max-tokens": {type: "string"},
  "context-size": {type: "string"},
  temperature: {type: "string"},
  memory: {type: "string"},
  server: {type: "string", multiple: true},
  "llama-server": {type: "string"},
  "server-args": {type: "string", multiple: true},
  json: {type: "boolean"},
  svg: {type: "string"},
} as const;

export async function run(args: string[]): Promise<void> {
  const {values, positionals} = parseArgs({args, options: OPTIONS, allowPositionals: true});
  const [target, draft] = modelArguments("bench", positionals);
  const runs = numeric("runs", values.runs, 1, 1000) ?? 1;
  const contextSize = numeric("context-size", values["context-size"], 64, 2 ** 23) ?? 2048;
  const temperature = numeric("temperature", values.temperature, 0, 100, false);
  const promptOptions = {
    maxTokens: numeric("max-tokens", values["max-tokens"], 2, 2 ** 23) ?? 96,
    temperature,
    seed: temperature ? 1 : undefined,
  };
  const [named, servers] = [armsNamed(values.arms), (values.server ?? []).map(runningServerArm)];
  const prompts = await readPrompts(values.prompts ?? BUILT_IN_PROMPTS);
  if (values.svg !== undefined)
    await checkAccess(
      dirname(values.svg),
      constants.W_OK,
      `Cannot write ${values.svg}: its folder is missing or read-only.`,
    );

  const targetPath = await locate(target);
  const draftPath = draft === undefined ? undefined : await locate(draft);
  const server = values["llama-server"];
  if (server === undefined && values["server-args"]) throw new Error("--server-args needs --llama-server.");
  if (server !== undefined)
    await checkAccess(server, constants.X_OK, `${server} is not a program. Give the path of a llama-server binary.`);
  const model = await loadTarget(targetPath, values, draftPath === undefined || draftPath === targetPath);
  for (const prompt of prompts) {
    const {length} = promptTokensOf(model, prompt);
    if (length >= contextSize)
      throw new Error(
        `The prompt at ${prompt.id} has ${length} tokens, but the context holds ${contextSize}. Raise --context-size.`,
      );
  }
  const kind = await kindOfDraft(draftPath, model);
  const arms = [...chooseArms(named, kind), ...(values.memory === undefined ? [] : [ARMS.memory]), ...servers];
  for (const words of server === undefined ? [] : (values["server-args"] ?? [serverDefaults(kind)]))
    arms.push(llamaServerArm(resolve(server ?? ""), targetPath, words.split(" ").filter(Boolean)));
  const memory = values.memory === undefined ? undefined : await openDraftMemory({path: values.memory});

  const samples: Sample[] = [];
  const total = runs * prompts.length * (arms.length + 1);
  await withProgress(`Timing ${total} answers`, async (report) => {
    for await (const sample of compare({model, draftPath, memory, contextSize, promptOptions}, arms, prompts, runs)) {
      report(samples.push(sample) / total);
      if (!process.stderr.isTTY)
        console.error(
          oneLine(`${samples.length}/${total} ${sample.prompt}, ${sample.arm}: ${figure(sample.speedUp, 2, "×")}`),
        );
    }
  });

  await memory?.dispose();

  const summary = summarize(samples);
  const {gpu, maxThreads: threads} = model.llama;
  const device = (model.gpuLayers > 0 && gpu) || `${cpus()[0]?.model ?? "CPU"}, ${threads} threads`;
  const kernels = samples.find((sample) => sample.kernels)?.kernels;
  const files = [targetPath, draftPath].flatMap((path) => (path ? basename(path) : [])).join(" + ");
  const caption = `${files}; ${device}${kernels ? `, ${kernels} kernels` : ""}`;
  const settings = {target, draft, device, kernels, contextSize, runs, ...promptOptions};
  console.log(
    printable(
      values.json
        ? JSON.stringify({settings, summary, samples}, undefined, 2)
        : `${caption.replace("; ", "\n")}\n\n${table(summary)}`,
    ),
  );
  if (values.svg !== undefined) await writeFile(values.svg, chart(summary, caption));
}

function armsNamed(list: string | undefined): [string, Arm][] | undefined {
  const names = list === undefined ? undefined : new Set(list.split(",").map((name) => name.trim()));
  names?.delete("plain");
  return (
    names &&
    [...names].map((name) => {
      const arm = OPTIONAL_ARMS.get(name);
      if (arm) return [name, arm];
      throw new Error(`There is no arm ${JSON.stringify(name)}. Choose from ${[...OPTIONAL_ARMS.keys()].join(", ")}.`);
    })
  );
}

async function kindOfDraft(draftPath: string | undefined, model: LlamaModel): Promise<DraftKind | undefined> {
  if (draftPath === undefined) return builtInHead(model)?.name;
  return (await checkDraft(draftPath, model)).head ?? "model";
}

function chooseArms(named: [string, Arm][] | undefined, kind: DraftKind | undefined): Arm[] {
  const canRun = ({needs}: Arm) => !needs || (needs === "a draft model" ? kind === "model" : kind !== undefined);
  const [name, unfit] = named?.find(([, arm]) => !canRun(arm)) ?? [];
  if (unfit) throw new Error(`The arm ${name} needs ${unfit.needs}. Name one after the target.`);
  const arms = (named ?? [...OPTIONAL_ARMS]).map(([, arm]) => arm).filter(canRun);
  return arms.map((arm) => (arm === ARMS.foretoken && kind !== "model" ? {...arm, label: "foretoken, head"} : arm));
}

function checkAccess(path: string, mode: number, message: string): Promise<void> {
  return access(path, mode).catch((cause: unknown) => {
    throw new Error(message, {cause});
  });
}
