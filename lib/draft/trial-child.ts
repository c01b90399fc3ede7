// The program that trial.ts starts. It does with a model file what drafting would, and reports each stage.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeDraftContext} from "../../index.js";
import {finish, report} from "../child/report.js";
import type {Runner, Stage} from "./trial.js";

const CONTEXT_SIZE = 128;
/** Some architectures take another path for a batch of more than 64 tokens. */
const LONG_PROMPT = 70;

/** One slot's text: its length, and how many tokens at its end are drafted. */
type Text = [slot: number, length: number, drafted: number];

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

const [path = "", runnerJson = "", hostIndex = ""] = process.argv.slice(2);
const runner: Runner = JSON.parse(runnerJson);
let hasBegun = false;
/** The host frees a context that is collected. */
let borrowed: LlamaContext | undefined;
const begin = (stage: Stage) => ((hasBegun = true), report(stage));

async function onNative(): Promise<NativeDraftContext> {
  const {native} = await import("../native.js");
  await begin("alone");
  const context = new native.NativeDraftContext();
  await context.load(
    {path, slots: runner.slots, contextSize: CONTEXT_SIZE, batchSize: CONTEXT_SIZE, canShift: true},
    () => {},
  );
  return context;
}

/** The parent has proved the door. */
async function onHost({gpu, gpuLayers}: Extract<Runner, {name: "host"}>): Promise<NativeDraftContext> {
  const [{importHost}, {findDoor}] = [
    await import("../host/proof/same-host.js"),
    await import("../host/internals/door.js"),
  ];
  const {getLlama} = await importHost(hostIndex);
  const llama = await getLlama({gpu, build: "never", maxThreads: 1});
  await begin("alone");
  const model = await llama.loadModel({modelPath: path, gpuLayers});
  borrowed = await model.createContext({contextSize: CONTEXT_SIZE, sequences: runner.slots, swaFullCache: true});
  return findDoor(borrowed).native.borrow(runner.slots, CONTEXT_SIZE - 1, borrowed.batchSize, false);
}

async function run(): Promise<void> {
  const context = await (runner.name === "native" ? onNative() : onHost(runner));
  const evaluate = async (texts: Text[]) =>
    context.exercise(
      texts.filter(([slot]) => slot < runner.slots),
      false,
    );
  // After an ordinary error, drafting goes on with the next request too.
  for (const texts of ALONE) await evaluate(texts).catch(() => {});
  if (runner.slots > 1) await begin("together");
  for (const texts of TOGETHER) await evaluate(texts).catch(() => {});
  await begin("shifting");
  context.exercise([[0, 4, 0]], true);
}

await run().catch(() => {});
// Where llama.cpp does not even start, nothing has been tried.
if (hasBegun) await finish("done" satisfies Stage);
process.exit();
