// `npm start [-- PROMPT]`: sets everything up, then answers one prompt plainly and with a draft model.

import {compile} from "./compile.js";
import {smolLm} from "./models.js";
import {BUILD_TOOLS, installTools, PYTHON} from "./tools.js";

installTools([...BUILD_TOOLS, PYTHON]);
compile();
const [targetPath, draftPath] = smolLm("1.7B-Instruct-Q8_0", "135M-Instruct-Q8_0");

// These load the binding, which has only just been built.
const {ARMS} = await import("../lib/bench/arms.js");
const {tokensPerSecond} = await import("../lib/bench/measure.js");
const {loadTarget} = await import("../lib/cli/models.js");
const {printable} = await import("../lib/cli/terminal.js");

const text =
  process.argv.slice(2).join(" ") || "Write a Python function that merges two sorted lists into one sorted list.";
const onText = (chunk: string) => void process.stdout.write(printable(chunk));
const setup = {
  model: await loadTarget(targetPath, {}),
  draftPath,
  contextSize: 2048,
  promptOptions: {maxTokens: 128},
  onText,
};
console.log(`\n> ${printable(text)}`);

const results = [];
for (const arm of [ARMS.plain, ARMS.foretoken]) {
  console.log(`\n--- ${arm.label} ---`);
  results.push(await arm.run(setup, {text}));
  console.log();
}
const [plain = NaN, drafted = NaN] = results.map(tokensPerSecond);
console.log(`\nPlain decoding: ${plain.toFixed(1)} tokens/s`);
console.log(
  `foretoken:      ${drafted.toFixed(1)} tokens/s (${(drafted / plain).toFixed(2)}×), on ${results[1]?.kernels} kernels`,
);
