// `npm run bench [-- NAME...]`: sets everything up, then times every way in beside node-llama-cpp alone.
// With names, it times only the cases whose names contain one of them.

import {join} from "node:path";
import {compile} from "./compile.js";
import {makeMiniLms, makeTinyModels, otherModel, smolLm} from "./models.js";
import {modelsFolder} from "./places.js";
import {BUILD_TOOLS, installTools, PYTHON} from "./tools.js";

installTools([...BUILD_TOOLS, PYTHON]);
compile();
const [target, draft, medium] = smolLm("1.7B-Instruct-Q8_0", "135M-Instruct-Q8_0", "360M-Instruct-F16");
makeTinyModels();
makeMiniLms();
const inFormats = (name: string) => ({
  F16: join(modelsFolder, `${name}-F16.gguf`),
  Q8_0: join(modelsFolder, `${name}-Q8_0.gguf`),
});
const files = {
  target,
  draft,
  medium,
  hybrid: otherModel("hollow-hybrid-Q8_0"),
  iq3: otherModel("hollow-dense-IQ3_S"),
  experts: otherModel("hollow-experts-Q8_0"),
  heads: join(modelsFolder, "heads"),
  wide: join(modelsFolder, "tiny", "large-vocabulary.gguf"),
  embeddings: inFormats("all-MiniLM-L6-v2"),
  reranking: inFormats("ms-marco-MiniLM-L6-v2"),
};

// This loads the binding, which has only just been built.
const {timeAll} = await import("../bench/ways/run.js");
await timeAll(files, process.argv.slice(2));
