// The draft memory, and its file.

import assert from "node:assert/strict";
import {chmodSync, copyFileSync, readdirSync, readFileSync, statSync, writeFileSync} from "node:fs";
import {dirname, join} from "node:path";
import {test} from "node:test";
import {AdaptiveTokenPredictor, createSpeculativeSequence, enableSpeculation, openDraftMemory} from "foretoken";
import {LlamaChatSession} from "node-llama-cpp";
import {contextOf, GPT2, plainSequenceOf, scratchFolder, sequenceOf, SMALL, tiny} from "./support/models.js";
import {passesFor} from "./support/passes.js";
import {inCheckout, runNode} from "./support/process.js";

const SECRET = "The vault opens with seven turns to the left and two to the right.";
const SAMPLE = inCheckout("__test__/stored/memory-version-1.bin");

const newPath = (t) => join(scratchFolder(t), "drafts é.bin");

/** What is drafted after a text's first words. The target only lends its vocabulary. */
async function recalled(t, memory, start, model = tiny("llama")) {
  const [predictor, targetSequence] = [new AdaptiveTokenPredictor({memory}), await sequenceOf(t, model)];
  await predictor.reset({targetSequence, stateTokens: targetSequence.model.tokenize(start)});
  await predictor.predictTokens();
  const tokens = predictor.lastDraft.filter(({source}) => source === "memory").map(({token}) => token);
  return targetSequence.model.detokenize(tokens);
}

const knowsSecret = async (t, memory, model) =>
  (await recalled(t, memory, "The vault opens with seven", model)).startsWith(" turns to");

test("an answer that it has seen takes a few passes, and nothing crosses between sequences without it", async (t) => {
  const ask = async (contextSequence) => {
    const text = await new LlamaChatSession({contextSequence}).prompt("Tell me about the history of tea.", {
      maxTokens: 96,
    });
    const stats = contextSequence.tokenPredictor?.stats;
    await contextSequence.dispose();
    return {text, stats};
  };
  const [context, memory] = [await contextOf(t, SMALL), await openDraftMemory()];
  const speculation = await enableSpeculation(context, {memory});
  const [plain, first, second] = [
    await ask(await plainSequenceOf(t, SMALL)),
    await ask(context.getSequence()),
    await ask(context.getSequence()),
  ];
  const without = await ask(await createSpeculativeSequence(context));
  assert.deepEqual([first.text, second.text, without.text], Array(3).fill(plain.text));
  assert.ok(second.stats.bySource.memory.accepted > 40 && without.stats.lastAnswer.passes > 50);
  assert.deepEqual([first.stats.bySource.memory.drafted, without.stats.bySource.memory.drafted], [0, 0]);
  await speculation.dispose();

  // How long drafts are in a loop depends on the machine, so the passes are counted without one.
  const target = context.getSequence();
  const passes = await passesFor(new AdaptiveTokenPredictor({memory}), target, [1], target.model.tokenize(plain.text));
  assert.ok(passes <= 16, `${passes} passes`);
});

test("the longest match wins, then the most frequent, and a text's end is not passed", async (t) => {
  const memory = await openDraftMemory();
  for (const text of [
    "so the total is 12",
    "the total was 9",
    "and the total was 7",
    "in all the total was 5",
    "unrelated",
  ])
    await memory.add(text);
  assert.match(await recalled(t, memory, "Thus the total"), /^ was/);
  assert.equal(await recalled(t, memory, "and so the total is 1"), "2");
});

test("the oldest text goes, from the file too, and a text longer than the memory keeps its end", async (t) => {
  const path = newPath(t);
  const memory = await openDraftMemory({path, maxTokens: 100});
  await memory.add(SECRET);
  assert.ok(await knowsSecret(t, memory));
  for (let count = 0; count < 30; count++) void memory.add(`filler number ${count}`);
  await memory.add("more");
  assert.ok(!(await knowsSecret(t, memory)) && !readFileSync(path).includes("vault"));
  await memory.add("🦊".repeat(100_000) + SECRET);
  await memory.dispose();
  assert.ok(await knowsSecret(t, await openDraftMemory({path, maxTokens: 100})));
  assert.ok(statSync(path).size < 20_000);
});

test("its file serves another model, is its owner's alone, and is emptied by clear", async (t) => {
  const path = newPath(t);
  const first = await openDraftMemory({path});
  void first.add(SECRET);
  await first[Symbol.asyncDispose]();
  const isPrivate = () => process.platform === "win32" || (statSync(path).mode & 0o777) === 0o600;
  assert.ok(isPrivate());
  chmodSync(path, 0o644);

  const memory = await openDraftMemory({path});
  assert.ok(isPrivate() && (await knowsSecret(t, memory, GPT2)));
  await memory.clear();
  assert.ok(!(await knowsSecret(t, memory)) && !readFileSync(path).includes("vault"));
  assert.deepEqual(readdirSync(dirname(path)), ["drafts é.bin"]);
  await memory.dispose();
  await assert.rejects(memory.add("late"), {code: "ERR_DISPOSED"});
  assert.throws(() => new AdaptiveTokenPredictor({memory}), {code: "ERR_DISPOSED"});
});

test("the stored sample of version 1 opens whole", async (t) => {
  const path = newPath(t);
  copyFileSync(SAMPLE, path);
  const memory = await openDraftMemory({path});
  assert.ok(await knowsSecret(t, memory));
  assert.match(await recalled(t, memory, "Grüße aus Zürich, wo"), /^ der Fuchs/);
  await memory.dispose();
});

test("a file that is damaged, newer or not ours is refused and left untouched", async (t) => {
  const sample = readFileSync(SAMPLE);
  const edited = (at, ...bytes) =>
    Buffer.concat([sample.subarray(0, at), Buffer.from(bytes), sample.subarray(at + bytes.length)]);
  for (const [bytes, message] of [
    [Buffer.from("notes"), /not a draft memory/],
    [edited(68, 0, 0, 0, 0), /not a draft memory/],
    [edited(63, 2), /version 2, from a newer foretoken/],
    [sample.subarray(0, 5000), /damaged/],
    [edited(4096, 9, 9, 9, 9, 9), /damaged/],
    [edited(sample.indexOf("vault"), 66), /damaged.+checksum/],
    [edited(sample.indexOf("vault"), 255), /damaged/],
  ]) {
    const path = newPath(t);
    writeFileSync(path, bytes);
    const {mode, mtimeMs} = statSync(path);
    await assert.rejects(openDraftMemory({path}), {code: "ERR_MEMORY_FILE", message});
    assert.deepEqual(
      [readFileSync(path), statSync(path).mode, statSync(path).mtimeMs, readdirSync(dirname(path)).length],
      [bytes, mode, mtimeMs, 1],
    );
  }
  await assert.rejects(openDraftMemory({path: scratchFolder(t)}), {code: "ERR_MEMORY_FILE"});
  await assert.rejects(openDraftMemory({path: join(newPath(t), "file")}), {code: "ERR_MEMORY_FILE", message: /folder/});
  for (const options of [null, {path: 3}, {path: ""}, {maxTokens: 0}, {maxTokens: 2 ** 26}])
    await assert.rejects(openDraftMemory(options), {code: "ERR_INVALID_ARGUMENT"});
});

/** Adds numbered texts, and prints each number when that is done. */
function writer(path, name, count, options) {
  const program = `const memory = await (await import("foretoken")).openDraftMemory({path: process.argv[1]});
    for (let at = 0; at < ${count}; at++) await memory.add("<${name} " + at + ">" + "x".repeat(at * 97 % 3000)), console.log(at);`;
  return runNode(["--input-type=module", "-e", program, path], options);
}

async function assertHolds(path, name, count) {
  await (await openDraftMemory({path})).dispose();
  const bytes = readFileSync(path);
  for (let at = 0; at < count; at++) assert.ok(bytes.includes(`<${name} ${at}>`), `${name} ${at} is lost`);
}

test("a kill at any moment loses nothing that was added", async (t) => {
  const path = newPath(t);
  for (let delay = 0; delay < 6; delay++) {
    const onOutput = (child) => setTimeout(() => child.kill("SIGKILL"), 3 * delay);
    const {code, stdout} = await writer(path, `run${delay}`, Infinity, {onOutput});
    assert.equal(code, "SIGKILL");
    await assertHolds(path, `run${delay}`, stdout.split("\n").length - 1);
  }
});

test("two processes on one file lose nothing", async (t) => {
  const path = newPath(t);
  const results = await Promise.all([writer(path, "one", 150), writer(path, "two", 150)]);
  assert.deepEqual(
    results.map(({code, stderr}) => [code, stderr]),
    [
      [0, ""],
      [0, ""],
    ],
  );
  for (const name of ["one", "two"]) await assertHolds(path, name, 150);
});
