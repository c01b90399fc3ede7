// The program that trial.ts starts. It does with a model file what drafting would, and reports each stage.

import type {LlamaContextSequence, Token} from "node-llama-cpp";
import {finish, report} from "../child/report.js";
import type {Runner, Stage} from "./trial.js";

const CONTEXT_SIZE = 128;
/** Some architectures take another path for a batch of more than 64 tokens. */
const LONG_PROMPT = 70;

/** One slot's text: its length, and how many tokens at its end are drafted. */
type Text = [slot: number, length: number, drafted: number];
/** Brings the slots' caches to these texts in one go. */
type Evaluate = (texts: Text[]) => Promise<unknown>;

/** A prompt, a draft, a step after the draft was refuted, and a new request. */
const ALONE: Text[][] = [[[0, LONG_PROMPT, 0]], [[0, LONG_PROMPT + 3, 3]], [[0, LONG_PROMPT + 1, 0]], [[0, 2, 0]]];
/** The same in shared batches: with unequal and equal numbers of new tokens, out of order, and with an idle slot. */
// oxfmt-ignore
const TOGETHER: Text[][] = [
  [[0, 4, 0], [1, 3, 0], [2, 5, 0]],
  [[0, 5, 1], [1, 4, 1], [2, 6, 1]],
  [[0, 7, 3], [1, 6, 3], [2, 8, 3]],
  [[2, 6, 0], [0, 5, 0]],
];

const [path = "", runnerJson = ""] = process.argv.slice(2);
const runner: Runner = JSON.parse(runnerJson);
let hasBegun = false;
const begin = (stage: Stage) => ((hasBegun = true), report(stage));

async function onNative(gpuLayers: number): Promise<[Evaluate, shift: () => unknown]> {
  const {native} = await import("../native.js");
  await begin("alone");
  const context = new native.NativeDraftContext();
  const options = {path, slots: runner.slots, contextSize: CONTEXT_SIZE, batchSize: CONTEXT_SIZE, gpuLayers};
  await context.load({...options, canShift: true}, () => {});
  return [async (texts) => context.exercise(texts, false), () => context.exercise([[0, 4, 0]], true)];
}

async function onHost({gpu, gpuLayers}: Extract<Runner, {name: "host"}>): Promise<[Evaluate, shift?: undefined]> {
  const {getLlama} = await import("node-llama-cpp");
  const llama = await getLlama({gpu, build: "never", maxThreads: 1});
  await begin("alone");
  const model = await llama.loadModel({modelPath: path, gpuLayers});
  const context = await model.createContext({contextSize: CONTEXT_SIZE, sequences: runner.slots, swaFullCache: true});
  const sequences = Array.from({length: runner.slots}, () => context.getSequence());
  const evaluate = async ([slot, length, drafted]: Text) => {
    const sequence = sequences[slot] as LlamaContextSequence;
    await sequence.eraseContextTokenRanges([{start: length - Math.max(1, drafted), end: Infinity}]);
    const tokens = Array.from({length: length - sequence.nextTokenIndex}, () => 0 as Token);
    const isOutput = (index: number) => index >= tokens.length - Math.max(1, drafted);
    await sequence.controlledEvaluate(tokens.map((token, index) => [token, {generateNext: {token: isOutput(index)}}]));
    if (drafted === 0) await sequence.takeCheckpoint();
  };
  return [(texts) => Promise.all(texts.map(evaluate))];
}

async function run(): Promise<void> {
  const [evaluate, shift] = await (runner.name === "native" ? onNative(runner.gpuLayers) : onHost(runner));
  // After an ordinary error, drafting goes on with the next request too.
  const play = async (steps: Text[][]) => {
    for (const texts of steps) await evaluate(texts.filter(([slot]) => slot < runner.slots)).catch(() => {});
  };
  await play(ALONE);
  if (runner.slots > 1) await begin("together");
  await play(TOGETHER);
  await begin("shifting");
  shift?.();
}

await run().catch(() => {});
// Where llama.cpp does not even start, nothing has been tried.
if (hasBegun) await finish("done" satisfies Stage);
process.exit();
