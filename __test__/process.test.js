// The addon as a guest in a process: starting, idling and ending.

import assert from "node:assert/strict";
import {cpSync, readdirSync, symlinkSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {pathToFileURL} from "node:url";
import {scratchFolder} from "./support/models.js";
import {inCheckout, runNode, runProcess} from "./support/process.js";

const SCENARIO = inCheckout("__test__/support/scenario.js");
const ANSWER = "5, 6, 7, 6\n";
const onLinux = {skip: process.platform !== "linux"};
const onLinuxX64 = {skip: onLinux.skip || process.arch !== "x64"};

test("with no generation it uses no CPU, prints nothing, and lets Node exit without dispose", async () => {
  assert.deepEqual(await runNode([SCENARIO, "idle"]), {code: 0, stdout: `${ANSWER}idle\n`, stderr: ""});
});

test("it works when the host's ggml is loaded first", async () => {
  assert.deepEqual(await runNode([SCENARIO, "answer", "host-first"]), {code: 0, stdout: ANSWER, stderr: ""});
});

test("it exports no symbol of ggml or llama.cpp", onLinux, async () => {
  const binary = readdirSync(inCheckout("")).find((name) => name.endsWith(".node"));
  const {stdout} = await runProcess("nm", ["--dynamic", "--defined-only", inCheckout(binary)]);
  assert.match(stdout, /napi_register_module_v1/);
  assert.doesNotMatch(stdout, /ggml|llama/i);
});

test("process.exit in the middle of a draft exits with its code", async () => {
  assert.deepEqual(await runNode([SCENARIO, "exit"]), {code: 7, stdout: "", stderr: ""});
});

test("50 workers are terminated in the middle of a draft, and the process goes on", async () => {
  assert.deepEqual(await runNode([SCENARIO, "workers"]), {code: 0, stdout: ANSWER, stderr: ""});
});

test("eight drafts at once share a bounded set of threads", onLinux, async () => {
  const {code, stdout} = await runNode([SCENARIO, "threads"]);
  assert.equal(code, 0);
  assert.ok(Number.parseInt(stdout) <= 3, `${stdout} more threads`);
});

test("under Bun it gives the same answer and exits cleanly", async () => {
  const builds = readdirSync(inCheckout("node_modules/@oven")).filter((name) => !name.includes("musl"));
  const bun = inCheckout(`node_modules/@oven/${builds[0]}/bin/bun`);
  assert.deepEqual(await runProcess(bun, [SCENARIO, "answer"]), {code: 0, stdout: ANSWER, stderr: ""});
  assert.deepEqual(await runProcess(bun, [SCENARIO, "exit"]), {code: 7, stdout: "", stderr: ""});
});

test("on a CPU without AVX2, retrieval works and loading a model throws", onLinuxX64, async () => {
  const {code, stdout} = await runProcess("qemu-x86_64", ["-cpu", "Nehalem", process.execPath, SCENARIO, "oldCpu"]);
  assert.deepEqual([code, stdout], [0, "[ 4 ] ERR_UNSUPPORTED_CPU\n"]);
});

test("beside the host's Vulkan build, drafts run on Vulkan", onLinuxX64, async () => {
  // ggml takes Mesa's software driver only if it is named.
  const {code, stdout, stderr} = await runNode([SCENARIO, "vulkan"], {env: {GGML_VK_VISIBLE_DEVICES: "0"}});
  assert.deepEqual([code, stdout], [0, "true host vulkan 6\n".repeat(2)], stderr);
});

test("without a binary, the import says what to do", async (t) => {
  const folder = scratchFolder(t);
  for (const name of ["dist", "index.js", "package.json"])
    cpSync(inCheckout(name), join(folder, name), {recursive: true});
  symlinkSync(inCheckout("node_modules"), join(folder, "node_modules"), "junction");
  await assert.rejects(import(pathToFileURL(join(folder, "dist/index.js"))), {
    code: "ERR_UNSUPPORTED_PLATFORM",
    message: /--omit=optional/,
  });
});
