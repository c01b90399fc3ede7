// A program that prove.ts starts. It copies one of the host's grammars, and holds what the copy allows to its rules.

import assert from "node:assert/strict";
import {LlamaGrammarEvaluationState} from "node-llama-cpp";
import {finish, report} from "../../child/report.js";
import {messageOf} from "../../errors.js";
import {native} from "../../native.js";
import {findDoor} from "../internals/door.js";
import {nativeGrammarOf} from "../internals/model.js";
import {nativeModelOf} from "../internals/natives.js";
import {byteToken, VOCABULARY_SIZE} from "./model.js";
import type {Progress, Task} from "./prove.js";
import {sameHost} from "./same-host.js";

const task: Task = JSON.parse(process.argv[2] ?? "");
const tokensOf = (text: string) => [...Buffer.from(text)].map(byteToken);
let stage: Progress["stage"] = "starting";

try {
  const llama = await sameHost(task);
  const model = await llama.loadModel({modelPath: task.modelPath, gpuLayers: 0});
  const door = findDoor(await model.createContext({contextSize: 64})).native;
  const state = new LlamaGrammarEvaluationState({
    model,
    grammar: await llama.createGrammar({grammar: 'root ::= "a" [bc]'}),
  });
  await report(JSON.stringify({stage: (stage = "grammar")} satisfies Progress));
  const grammars = new native.NativeGrammars(door, nativeModelOf(model), VOCABULARY_SIZE);
  const allowed = ["a", ""].map((before) =>
    grammars.allowedAfter(nativeGrammarOf(model, state) ?? {}, tokensOf(before), tokensOf("abcd")),
  );
  const isRight = JSON.stringify(allowed) === JSON.stringify(["bc", "a"].map(tokensOf));
  assert.ok(isRight, "foretoken cannot copy the grammars of this node-llama-cpp.");
  await finish(JSON.stringify({stage: "done"} satisfies Progress));
} catch (error) {
  await finish(JSON.stringify({stage, failure: messageOf(error)} satisfies Progress));
}
