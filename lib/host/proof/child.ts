// The program that prove.ts starts. It reads logits through the door, drafts through it and computes on the kernels, and
// holds each to what the host's public API gives.

import assert from "node:assert/strict";
import type {LlamaContextSequence, Token} from "node-llama-cpp";
import {finish, report} from "../../child/report.js";
import {messageOf} from "../../errors.js";
import {findDoor} from "../internals/door.js";
import {VOCABULARY_SIZE} from "./model.js";
import type {Progress, Task} from "./prove.js";
import {whySlower} from "./race.js";
import {sameHost} from "./same-host.js";

const TEXT = [0, 1, 2, 3, 4] as Token[];
/** How far a probability may be from the host's, as a share of it. Its cache has 16 bits, and a wrong row is off by far more. */
const TOLERANCE = 0.03;

const task: Task = JSON.parse(process.argv[2] ?? "");
// The verdict is kept, so it must not depend on these.
delete process.env.FORETOKEN_KERNELS;
delete process.env.FORETOKEN_PREFETCH;

type Row = Map<Token, number>;

/** The probabilities after each token of the text, which is evaluated in these batches. */
async function rowsOf(sequence: LlamaContextSequence, batches: Token[][]): Promise<Row[]> {
  await sequence.clearHistory();
  const [rows, generateNext] = [
    [] as Row[],
    {probabilities: true, options: {temperature: 1, topK: VOCABULARY_SIZE, topP: 1}},
  ];
  for (const batch of batches) {
    const results = await sequence.controlledEvaluate(batch.map((token) => [token, {generateNext}]));
    rows.push(...results.map((result) => result?.next.probabilities ?? assert.fail("it gave no probabilities")));
  }
  return rows;
}

function isClose(row: Row | undefined, [token, probability]: [number, number]): boolean {
  return Math.abs((row?.get(token as Token) ?? NaN) / probability - 1) < TOLERANCE;
}

let stage: Progress["stage"] = "starting";
const begin = (next: Progress["stage"]) => report(JSON.stringify({stage: (stage = next)} satisfies Progress));

try {
  const model = await (await sameHost(task)).loadModel({modelPath: task.modelPath, gpuLayers: 0});
  const context = await model.createContext({contextSize: 64, batchSize: 24, sequences: 2, threads: 2});
  const [sequence, {native, aroundEachBatch}] = [context.getSequence(), findDoor(context)];
  const hosts = await rowsOf(sequence, [TEXT]);

  await begin("door");
  native.confirm(VOCABULARY_SIZE);
  const isRead = hosts.every((row, index) => isClose(row, native.topToken(index) ?? [0, NaN]));
  assert.ok(isRead, "The logits that foretoken reads from this node-llama-cpp are not those that it gives.");
  // A longer text first, so that the cache has to go back.
  const borrowed = native.borrow(2, 32, 24, false);
  const [, drafted] = [8, TEXT.length].map((length) => borrowed.exercise([[1, length, length - 1]], false));
  const isDrafted = hosts.slice(1).every((row, index) => isClose(row, drafted?.[index] ?? [0, NaN]));
  assert.ok(isDrafted, "A draft model gives other logits in this node-llama-cpp when foretoken runs it.");

  await begin("kernels");
  native.startKernels();
  aroundEachBatch(async (decode) => (native.prepare(true), decode()));
  const [together, singly] = [
    await rowsOf(sequence, [TEXT]),
    await rowsOf(
      sequence,
      TEXT.map((token) => [token]),
    ),
  ];
  assert.ok(native.haveKernelsRun, "This build of llama.cpp never asks the kernels to compute.");
  const isRight = together.every((row, index) => [...row].every((entry) => isClose(hosts[index], entry)));
  assert.ok(isRight, "In this build of llama.cpp, a pass on the kernels gives wrong logits.");
  assert.deepEqual(singly, together, "In this build of llama.cpp, a pass on the kernels rounds by the batch.");

  await begin("speed");
  const loss = process.arch === "x64" ? undefined : whySlower(native);
  if (loss !== undefined) throw new Error(loss);
  await finish(JSON.stringify({stage: "done"} satisfies Progress));
} catch (error) {
  await finish(JSON.stringify({stage, failure: messageOf(error)} satisfies Progress));
}
