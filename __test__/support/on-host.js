// Answers one prompt with drafts in two contexts, and prints what foretoken says about the host as JSON.
// With the argument `unknown`, no host is known. With `drop-in`, the predictor is given to the host's getSequence.
// With `preload`, it first preloads a prompt in that way.

import {AdaptiveTokenPredictor, createSpeculativeSequence} from "foretoken";
import {KNOWN_HOSTS} from "../../dist/host/proof/known.js";
import {noise, take, trace} from "./generate.js";
import {aroundBatches, modelOf, tiny} from "./models.js";

if (process.argv.includes("unknown")) KNOWN_HOSTS.clear();
const warnings = [];
process.on("warning", ({name, message}) => name === "ForetokenWarning" && warnings.push(message));

const model = await modelOf(tiny("llama"));
// On this clock all batches cost alike, so drafts pay on the host's kernels too.
let now = 0;
performance.now = () => now;
async function open() {
  const context = await model.createContext({contextSize: 256});
  aroundBatches(context, (_, decode) => ((now += 20), decode()));
  return context;
}
const answer = (sequence) => take(sequence.evaluate(noise(9), {yieldEogToken: true}), 24);
const plain = await answer((await open()).getSequence());
let stats, preloaded;
if (process.argv.includes("preload")) {
  const sequence = (await open()).getSequence({tokenPredictor: new AdaptiveTokenPredictor()});
  await sequence.evaluateWithoutGeneratingNewTokens(noise(40));
  preloaded = await trace(sequence, [700], 1);
}
for (let count = 0; count < 2; count++) {
  const tokenPredictor = new AdaptiveTokenPredictor();
  tokenPredictor.setPredictedOutput(plain);
  const sequence = process.argv.includes("drop-in")
    ? (await open()).getSequence({tokenPredictor})
    : await createSpeculativeSequence(await open(), {tokenPredictor});
  if (String(await answer(sequence)) !== String(plain)) throw new Error("The answer has changed.");
  stats ??= tokenPredictor.stats;
}
await new Promise(setImmediate);
const {kernels, kernelsReason, doorReason, exact, loop, accepted} = stats;
console.log(JSON.stringify({kernels, kernelsReason, doorReason, exact, loop, accepted, warnings, preloaded}));
