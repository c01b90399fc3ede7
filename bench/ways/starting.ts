// What is paid once: starting a program, opening a memory, and the first use of a draft model's file.

import {spawnSync} from "node:child_process";
import {mkdtempSync, rmSync, writeFileSync} from "node:fs";
import {tmpdir} from "node:os";
import {join} from "node:path";
import {openDraftMemory} from "foretoken";
import {root} from "../../scripts/places.js";
import {type Case, type Files, median, timed} from "./case.js";
import {ledger, QUESTIONS} from "./texts.js";

const REGISTER = ["--import", "foretoken/register"];

const scratch = mkdtempSync(join(tmpdir(), "foretoken-"));
process.once("exit", () => rmSync(scratch, {recursive: true, force: true}));

function node(parameters: string[], env: Record<string, string> = {}): void {
  const {status, stderr} = spawnSync(process.execPath, parameters, {cwd: root, env: {...process.env, ...env}});
  if (status !== 0) throw new Error(String(stderr));
}

function program(name: string, hosts: string[], ours: string[]): Case {
  return {name, run: (_, withForetoken) => median(21, () => timed(() => node(withForetoken ? ours : hosts)))};
}

/** The parameters that run this code. With `--input-type`, the host's test of its binary would fail, and it would compile one. */
function evaluating(code: string): string[] {
  const file = join(mkdtempSync(join(scratch, "app-")), "app.mjs");
  writeFileSync(file, code);
  return [file];
}

const urlOf = (name: string) => JSON.stringify(import.meta.resolve(name));
const importing = (...names: string[]) => evaluating(names.map((name) => `import ${urlOf(name)};`).join(""));

/** A whole app that knows nothing of foretoken: it starts, loads the target, answers once and ends. */
function app(name: string, maxTokens: number, settings: (files: Files) => Promise<Record<string, string>>): Case {
  return {
    name: `register, ${name}, ${maxTokens} tokens`,
    async run({files, model}, withForetoken) {
      const threads = (await model(files.target)).llama.maxThreads;
      const code = evaluating(`import {getLlama, LlamaChatSession} from ${urlOf("node-llama-cpp")};
        const model = await (await getLlama({build: "never", maxThreads: ${threads}})).loadModel({modelPath: ${JSON.stringify(files.target)}});
        const contextSequence = (await model.createContext({contextSize: 2048})).getSequence();
        await new LlamaChatSession({contextSequence}).prompt(${JSON.stringify(QUESTIONS[4])}, {maxTokens: ${maxTokens}});`);
      const env = withForetoken ? await settings(files) : {};
      return timed(() => node(withForetoken ? [...REGISTER, ...code] : code, env));
    },
  };
}

const defaults = async () => ({});

/** With an empty cache folder, the file is tried in a child process first. */
const newDraft = async ({draft}: Files) => ({
  FORETOKEN_DRAFT_MODEL: draft,
  FORETOKEN_CACHE: mkdtempSync(join(scratch, "cache-")),
});

/** Of the default size, which is four million bytes. */
async function fullMemory() {
  const path = join(mkdtempSync(join(scratch, "memory-")), "memory.bin");
  const [memory, entries] = [await openDraftMemory({path}), ledger(48_000).split("\n")];
  for (let first = 0; first < entries.length; first += 20)
    await memory.add(entries.slice(first, first + 20).join("\n"));
  await memory.dispose();
  return {FORETOKEN_MEMORY: path};
}

export const STARTING = [
  program("import", importing("node-llama-cpp"), importing("node-llama-cpp", "foretoken")),
  program("register, no model loaded", importing("node-llama-cpp"), [...REGISTER, ...importing("node-llama-cpp")]),
  program(
    "command line's start",
    ["node_modules/node-llama-cpp/dist/cli/cli.js", "--help"],
    ["dist/cli/main.js", "bench", "--help"],
  ),
  ...[4, 128].flatMap((tokens) => [
    app("defaults", tokens, defaults),
    app("first use of a draft file", tokens, newDraft),
    app("a full memory", tokens, fullMemory),
  ]),
];
