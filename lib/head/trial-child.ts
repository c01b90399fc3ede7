// The program that trial.ts starts. It has the head read two sequences and draft for them, and reports each stage.

import {finish, report} from "../child/report.js";
import {messageOf} from "../errors.js";
import {createBareContext, evaluateBare, loadBareModel} from "../host/internals/natives.js";
import {sameHost} from "../host/proof/same-host.js";
import {native} from "../native.js";
import {createHeadContext} from "./context.js";
import type {Progress, Task} from "./trial.js";

/** The texts of `exercise` count up from 0. */
const TEXT = [0, 1, 2];
const LANES = [0, 1];

const task: Task = JSON.parse(process.argv[2] ?? "");
let stage: Progress["stage"] | undefined;
const begin = (next: Progress["stage"]) => report(JSON.stringify({stage: (stage = next)} satisfies Progress));

/** It returns early where llama.cpp refuses something, and throws where the host lacks something. */
async function run(): Promise<void> {
  const llama = await sameHost(task);
  const load = (path: string) => loadBareModel(llama, path, {gpuLayers: 0, isMappedOnly: true});
  await begin(task.headPath ? "target" : "loading");
  const targetModel = await load(task.targetPath);
  const options = {contextSize: 512, batchSize: 64, sequences: LANES.length, threads: Math.min(8, native.cores())};
  const target = targetModel && (await createBareContext(llama, targetModel, options));
  if (!target) return;
  target.door.confirm(task.vocabularySize);

  await begin("loading");
  const model = task.headPath ? await load(task.headPath) : targetModel;
  if (!model) return;
  await begin("context");
  const context = await createHeadContext(llama, model, task.fit, {...options, ...task, door: target.door});
  if (!context) return;

  await begin("tap");
  context.head.switchTap(true);
  await evaluateBare(
    target.object,
    LANES.map((lane) => ({lane, start: 0, tokens: TEXT})),
  );
  for (const lane of LANES)
    context.head.record(lane, 0, lane * TEXT.length, Uint32Array.from(TEXT), Uint32Array.from(TEXT.keys()));

  await begin("guessing");
  const head = context.head.takeContext();
  const guess = (drafted: number) =>
    head.exercise(
      LANES.map((lane) => [lane, TEXT.length + 1 + drafted, drafted]),
      false,
    );
  try {
    const first = guess(0);
    guess(1);
    if (first.length === LANES.length) await begin("done");
  } catch {
    // The stage says that it has failed.
  }
}

const lack = await run().then(() => undefined, messageOf);
if (stage) await finish(JSON.stringify({stage, lack}));
process.exit();
