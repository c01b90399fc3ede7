// A program that prove.ts starts. It takes tokens back out of a tiny hybrid model, by a snapshot and by a
// checkpoint on the device, and holds what follows to a state that has never seen them.

import assert from "node:assert/strict";
import {finish, report} from "../../child/report.js";
import {messageOf} from "../../errors.js";
import {native} from "../../native.js";
import {createBareContext, evaluateBare, loadBareModel} from "../internals/natives.js";
import {VOCABULARY_SIZE} from "./model.js";
import type {Progress, Task} from "./prove.js";
import {sameHost} from "./same-host.js";

const SNAPSHOTS = 3;
/** A state that is one token off changes the probability by far more. */
const TOLERANCE = 0.003;
const task: Task = JSON.parse(process.argv[2] ?? "");
let stage: Progress["stage"] = "starting";

try {
  const llama = await sameHost(task);
  await report(JSON.stringify({stage: (stage = "rollback")} satisfies Progress));
  const model = await loadBareModel(llama, task.modelPath, {gpuLayers: 0, isMappedOnly: true});
  const options = {contextSize: 256, batchSize: 24, sequences: 1, threads: 2};
  const context = model && (await createBareContext(llama, model, options, (it) => it.setSnapshots(SNAPSHOTS)));
  assert.ok(context, "This node-llama-cpp refuses a context with snapshots.");
  const {object, door} = context;
  door.confirm(VOCABULARY_SIZE);
  assert.ok(door.snapshots === SNAPSHOTS, "This node-llama-cpp makes no snapshots when it is asked to.");
  const evaluate = async (start: number, ...tokens: number[]) => {
    await evaluateBare(object, [{lane: 0, start, tokens}]);
    return door.topToken(tokens.length - 1) ?? [NaN, NaN];
  };
  const [token, probability] = await evaluate(0, 3, 4, 5, 6);
  const isBack = async () => {
    const top = await evaluate(3, 6);
    return top[0] === token && Math.abs(top[1] / probability - 1) < TOLERANCE;
  };

  object.disposeSequence(0);
  await evaluate(0, 3, 4);
  await evaluate(2, 5, 70, 80, 90);
  assert.ok(object.removeTokenCellsFromSequence(0, 3, -1), "This node-llama-cpp does not go back to a snapshot.");
  const checkpoint = new native.NativeCheckpoint(door, 0);
  assert.ok((await checkpoint.save()) && (await isBack()), "In this node-llama-cpp, a snapshot gives a wrong state.");
  await evaluate(4, 70, 80);
  assert.ok(
    (await checkpoint.restore()) && (await isBack()),
    "In this node-llama-cpp, a checkpoint gives a wrong state.",
  );
  await finish(JSON.stringify({stage: "done"} satisfies Progress));
} catch (error) {
  await finish(JSON.stringify({stage, failure: messageOf(error)} satisfies Progress));
}
