// Makes the GGUF files for the demo and the tests, once.

import {createHash} from "node:crypto";
import {existsSync, readFileSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {cache, modelsFolder, root} from "./places.js";
import {run} from "./run.js";
import {python} from "./tools.js";

const scripts = join(root, "scripts", "models");

/** Does `work` unless it has been done in `folder` with these files as they are now. */
function once(folder: string, inputs: string[], work: () => void): void {
  const hash = createHash("sha256")
    .update(inputs.map((name) => readFileSync(join(scripts, name), "utf8")).join())
    .digest("hex");
  const stamp = join(folder, "made-from");
  if (existsSync(stamp) && readFileSync(stamp, "utf8") === hash) return;
  work();
  writeFileSync(stamp, hash);
}

function runPython(script: string, ...parameters: string[]): void {
  const folder = join(cache, "python");
  const interpreter = join(folder, process.platform === "win32" ? "Scripts" : "bin", "python");
  once(folder, ["requirements.txt"], () => {
    run(python, ["-m", "venv", folder]);
    run(interpreter, ["-m", "pip", "install", "--quiet", "--requirement", join(scripts, "requirements.txt")]);
  });
  run(interpreter, [join(scripts, script), ...parameters]);
}

type Paths<Names extends string[]> = {[Index in keyof Names]: string};

function converted<Names extends string[]>(script: string, names: Names, prefix = ""): Paths<Names> {
  const files = names.map((name) => `${prefix}${name}.gguf`);
  const missing = files.filter((file) => !existsSync(join(modelsFolder, file)));
  if (missing.length > 0) runPython(script, modelsFolder, ...missing);
  return files.map((file) => join(modelsFolder, file)) as Paths<Names>;
}

/** @param names Such as `135M-Instruct-Q8_0`. */
export function smolLm<Names extends string[]>(...names: Names): Paths<Names> {
  return converted("smollm.py", names, "SmolLM2-");
}

/** Makes the models for embeddings and for reranking, each in F32, F16 and Q8_0. */
export function makeMiniLms(): void {
  const models = ["all-MiniLM-L6-v2", "ms-marco-MiniLM-L6-v2"];
  converted(
    "minilm.py",
    models.flatMap((model) => ["F32", "F16", "Q8_0"].map((format) => `${model}-${format}`)),
  );
}

/** The model of this name, which is written if it is not there yet. */
export function otherModel(name: "gpt2-Q8_0" | `hollow-${"hybrid-Q8_0" | "dense-IQ3_S" | "experts-Q8_0"}`): string {
  const file = join(modelsFolder, `${name}.gguf`);
  if (!existsSync(file)) runPython(`${name.split("-")[0]}.py`, file);
  return file;
}

export function makeTinyModels(): void {
  once(join(modelsFolder, "tiny"), ["tiny.py", "smollm.py"], () => runPython("tiny.py", modelsFolder));
  once(join(modelsFolder, "heads"), ["heads.py"], () => runPython("heads.py", join(modelsFolder, "heads")));
}

export function makeTestModels(): void {
  smolLm("135M-Instruct-F16", "135M-Instruct-Q8_0", "135M-Instruct-Q8_0-fewer", "360M-Instruct-F16");
  otherModel("gpt2-Q8_0");
  makeMiniLms();
  makeTinyModels();
}
