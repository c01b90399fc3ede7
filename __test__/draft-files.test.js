// No file that is given as a draft model ends the process.

import assert from "node:assert/strict";
import childProcess from "node:child_process";
import {copyFileSync, readFileSync, writeFileSync} from "node:fs";
import {syncBuiltinESMExports} from "node:module";
import {join} from "node:path";
import {test} from "node:test";
import {pathToFileURL} from "node:url";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation, loadDraftSequence} from "foretoken";
import {continuation, noise, SEED, take} from "./support/generate.js";
import {contextOf, hostOnlySequenceOf, plainSequenceOf, scratchFolder, tiny} from "./support/models.js";
import {onUnix} from "./support/platform.js";
import {bun, inCheckout, runNode, runProcess} from "./support/process.js";

const UINT32 = 4;
const PROMPT = noise(30);

test("a file that is no draft model gives an error that names it and the cause", async (t) => {
  const folder = scratchFolder(t);
  const file = (name, content) => (writeFileSync(join(folder, name), content), join(folder, name));
  const whole = readFileSync(tiny("llama"));
  const context = await contextOf(t, tiny("llama"));
  for (const [modelPath, cause] of [
    [join(folder, "missing.gguf"), /No such file/],
    [folder, /folder/],
    [file("page.gguf", "<html>"), /not a GGUF/],
    [file("empty.gguf", ""), /not a GGUF/],
    [file("no-weights.gguf", whole.subarray(0, -1000)), /truncated/],
    [file("no-header.gguf", whole.subarray(0, 5000)), /truncated/],
    [file("garbled.gguf", Buffer.from(whole).fill(5, 24, 25)), /damaged/],
    [tiny("embedding"), /embedding/],
    [tiny("split-00002-of-00002"), /later part of a split model\. Name the first/],
    [tiny("lora"), /LoRA adapter/],
  ]) {
    const isRight = ({code, message}) =>
      code === "ERR_BAD_MODEL_FILE" && message.includes(modelPath) && cause.test(message);
    await assert.rejects(loadDraftSequence({modelPath}), isRight);
    await assert.rejects(createSpeculativeSequence(context, {draftModelPath: modelPath}), isRight);
  }
  const asHead = {code: "ERR_BAD_MODEL_FILE", message: /draft head.+draftModelPath/};
  await assert.rejects(loadDraftSequence({modelPath: tiny("head-only")}), asHead);
  await assert.rejects(createSpeculativeSequence(context, {draftModelPath: tiny("head-only")}), {
    code: "ERR_HEAD_MISMATCH",
  });
  assert.equal(context.sequencesLeft, 1);
});

/** Where the values of an architecture's whole-number settings are in its file. */
function settingsOf(bytes) {
  const header = bytes.subarray(0, 4096).toString("latin1");
  const keys = [...header.matchAll(/[a-z\d]+\.(?:[a-z_]+\.)*[a-z_]+/g)];
  const places = keys.map((key) => [key[0], key.index + key[0].length]);
  return places.filter(([key, end]) => !key.startsWith("general") && bytes.readUInt32LE(end) === UINT32);
}

function damaged(t, name, choose, value) {
  const [bytes, path] = [readFileSync(tiny(name)), join(scratchFolder(t), "damaged.gguf")];
  bytes.writeUInt32LE(value, choose(settingsOf(bytes))[1] + 4);
  writeFileSync(path, bytes);
  return path;
}

const abortingFile = (t) =>
  damaged(t, "llama", (settings) => settings.find(([key]) => key === "llama.block_count"), 1000);

test("a file on which llama.cpp aborts gets a coded error, and no advice to try the host", async (t) => {
  const modelPath = abortingFile(t);
  const error = {code: "ERR_BAD_MODEL_FILE", message: /crashes or hangs on it.+choose another draft model\.$/};
  await assert.rejects(loadDraftSequence({modelPath}), error);
  await assert.rejects(
    createSpeculativeSequence(await contextOf(t, tiny("llama")), {draftModelPath: modelPath}),
    error,
  );
});

test("with any setting damaged, a draft is refused with a code or leaves the answer as it is", async (t) => {
  const expected = await continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, 24);
  const context = await contextOf(t, tiny("llama"));
  const outcomes = new Set();
  const names = fc.constantFrom("llama", "recurrent", "hybrid", "sliding-window", "qwen3.5", "experts");
  const values = fc.constantFrom(0, 1, 3, 7, 48, 1000, 2 ** 31, 2 ** 32 - 1);
  const property = fc.asyncProperty(names, fc.nat(), values, async (name, place, value) => {
    const draftModelPath = damaged(t, name, (settings) => settings[place % settings.length], value);
    const sequence = await createSpeculativeSequence(context, {draftModelPath}).catch((error) => {
      assert.match(
        error.code,
        /^ERR_(BAD_MODEL_FILE|UNSUPPORTED_MODEL|CONTEXT_CREATION|DRAFT_FAILED|INVALID_CANDIDATES)$/,
      );
    });
    outcomes.add(sequence ? "loaded" : "refused");
    if (!sequence) return;
    const {draftSequence} = sequence.tokenPredictor;
    const forced = new DraftSequenceTokenPredictor(draftSequence, {minTokens: 2, maxTokens: 2, minConfidence: 0});
    const other = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor: forced});
    assert.deepEqual(await take(other.evaluate(PROMPT), 24), expected);
    await sequence.dispose();
  });
  await fc.assert(property, {seed: SEED, numRuns: Number(process.env.FUZZ_RUNS ?? 12), endOnFailure: true});
  assert.equal(outcomes.size, 2);
});

for (const name of ["sliding-window", "qwen3.5"]) {
  test(`a ${name} draft on the host outlives its context's end`, async (t) => {
    const draft = await hostOnlySequenceOf(t, tiny(name), {contextSize: 256, swaFullCache: true});
    const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 2, maxTokens: 2, minConfidence: 0});
    const sequence = await createSpeculativeSequence(await contextOf(t, tiny("llama")), {tokenPredictor});
    await take(sequence.evaluate(noise(240), {yieldEogToken: true}), 30);
    const {backend, offReason, drafted} = tokenPredictor.stats;
    assert.deepEqual([backend, offReason, drafted > 40], ["host", undefined, true]);
  });
}

test("a draft that aborts only beside other sequences serves one, and is refused for three", async (t) => {
  const draftModelPath = tiny("unshareable");
  const alone = await enableSpeculation(await contextOf(t, tiny("llama")), {draftModelPath});
  assert.equal(alone.stats.backend, "native");
  const error = {code: "ERR_UNSUPPORTED_MODEL", message: /several sequences.+context with one sequence/};
  await assert.rejects(enableSpeculation(await contextOf(t, tiny("llama"), {sequences: 3}), {draftModelPath}), error);
});

/** Has the next children of this process get a signal each, at their first message. Returns how many were started. */
function signalChildren(t, signals) {
  const {fork} = childProcess;
  const {mock} = t.mock.method(childProcess, "fork", (...parameters) => {
    const [child, signal] = [fork(...parameters), signals.shift()];
    return signal ? child.once("message", () => child.kill(signal)) : child;
  });
  syncBuiltinESMExports();
  t.after(() => (mock.restore(), syncBuiltinESMExports()));
  return () => mock.callCount();
}

test("a signal from outside says nothing about a file", onUnix, async (t) => {
  const modelPath = join(scratchFolder(t), "sound.gguf");
  copyFileSync(tiny("llama"), modelPath);
  const started = signalChildren(t, ["SIGKILL", "SIGTERM", "SIGINT"]);
  await assert.rejects(loadDraftSequence({modelPath}), {code: "ERR_CANCELLED", message: /ended by a signal/});
  for (let load = 0; load < 2; load++) await (await loadDraftSequence({modelPath})).dispose();
  assert.equal(started(), 4);
});

test("under Electron without its runAsNode fuse, a file is tried in a utility process", async (t) => {
  const {stdout} = await runNode([inCheckout("__test__/support/electron-app.js"), tiny("llama"), abortingFile(t)]);
  assert.equal(stdout, "loaded\nERR_BAD_MODEL_FILE\n");
});

test("an app that Bun has compiled starts once, and its files are tried", async (t) => {
  const [folder, program] = [scratchFolder(t), pathToFileURL(inCheckout("__test__/support/load-drafts.js"))];
  const source = `require("node:fs").appendFileSync("starts", "x"); import(process.env.PROGRAM);`;
  writeFileSync(join(folder, "app.cjs"), source);
  const build = ["build", "--compile", "--compile-autoload-package-json", "app.cjs", "--outfile", "app"];
  assert.equal((await runProcess(bun(), build, {cwd: folder})).code, 0);
  const options = {cwd: folder, env: {PROGRAM: program.href}};
  const {stdout, stderr} = await runProcess(join(folder, "app"), [tiny("llama"), abortingFile(t)], options);
  assert.deepEqual(
    [stdout, stderr, readFileSync(join(folder, "starts"), "utf8")],
    ["loaded\nERR_BAD_MODEL_FILE\n", "", "x"],
  );
});

test("a child that turns out to be the app again starts no child of its own, and says so", async () => {
  const {stdout, stderr} = await runNode([inCheckout("__test__/support/load-drafts.js"), tiny("llama")], {
    env: {FORETOKEN_CHILD: "1"},
  });
  assert.equal(stdout, "loaded\n");
  assert.match(stderr, /ForetokenWarning: No child process could try.+loaded untried/);
});
