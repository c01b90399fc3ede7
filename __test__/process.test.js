// The addon as a guest in a process: starting, idling and ending.

import assert from "node:assert/strict";
import {cpSync, existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {pathToFileURL} from "node:url";
import {cores} from "../index.js";
import {scratchFolder} from "./support/models.js";
import {onLinux, onLinuxX64} from "./support/platform.js";
import {bun, inCheckout, runNode, runProcess} from "./support/process.js";

const SCENARIO = inCheckout("__test__/support/scenario.js");
const ANSWER = "5, 6, 7, 6\n";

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

test("12 workers are terminated in the middle of a draft, and the process goes on", async () => {
  assert.deepEqual(await runNode([SCENARIO, "workers"]), {code: 0, stdout: ANSWER, stderr: ""});
});

test("eight drafts at once share a bounded set of threads", onLinux, async () => {
  const {code, stdout} = await runNode([SCENARIO, "threads"]);
  assert.equal(code, 0);
  assert.ok(Number.parseInt(stdout) <= 3, `${stdout} more threads`);
});

test("a draft takes all threads for 0, and no second one under maxThreads 1 or on one core", onLinux, async () => {
  const scenario = (maxThreads, threads) => [SCENARIO, "draftThreads", String(maxThreads), String(threads)];
  assert.equal(Number((await runNode(scenario(0, 0))).stdout), cores() - 1);
  assert.equal((await runNode(scenario(1, 4))).stdout, "0\n");
  const core = /Cpus_allowed_list:\s*(\d+)/.exec(readFileSync("/proc/self/status", "utf8"))[1];
  assert.equal((await runProcess("taskset", ["-c", core, process.execPath, ...scenario(4, 4)])).stdout, "0\n");
});

test("a draft takes no second thread in a container with a quota of one core", onLinux, async (t) => {
  const isV2 = existsSync("/sys/fs/cgroup/cgroup.controllers");
  const line = isV2 ? /^0::(.*)/m : /^\d+:cpu(?:,cpuacct)?:(.*)/m;
  const [folder, group] = [scratchFolder(t), line.exec(readFileSync("/proc/self/cgroup", "utf8"))?.[1]];
  const isolated = ["--map-root-user", "--mount"];
  if (group === undefined || (await runProcess("unshare", [...isolated, "true"])).code !== 0)
    return t.skip("This machine has no control groups, or no private mounts to put a quota in.");
  mkdirSync(join(folder, group), {recursive: true});
  const files = isV2
    ? {"cpu.max": "100000 100000", "cgroup.controllers": "cpu"}
    : {"cpu.cfs_quota_us": "100000", "cpu.cfs_period_us": "100000"};
  for (const [name, text] of Object.entries(files)) writeFileSync(join(folder, group, name), text);
  const mount = `mount --bind "$0" /sys/fs/cgroup${isV2 ? "" : "/cpu"} && exec "$@"`;
  const command = [...isolated, "sh", "-c", mount, folder, process.execPath, SCENARIO, "draftThreads", "4", "4"];
  assert.equal((await runProcess("unshare", command)).stdout, "0\n");
});

test("what is disposed is freed at once, without the garbage collector", async () => {
  const {stdout, stderr} = await runNode([SCENARIO, "disposals"]);
  const grownMb = JSON.parse(stdout || stderr);
  for (const [name, mb] of Object.entries(grownMb)) assert.ok(mb < 100, `${mb} MB more after the ${name}`);
});

test("under Bun it gives the same answer and exits cleanly", async () => {
  assert.deepEqual(await runProcess(bun(), [SCENARIO, "answer"]), {code: 0, stdout: ANSWER, stderr: ""});
  assert.deepEqual(await runProcess(bun(), [SCENARIO, "exit"]), {code: 7, stdout: "", stderr: ""});
});

test("on a CPU without AVX2, retrieval works and loading a model throws", onLinuxX64, async () => {
  const {code, stdout} = await runProcess("qemu-x86_64", ["-cpu", "Nehalem", process.execPath, SCENARIO, "oldCpu"]);
  assert.deepEqual([code, stdout], [0, "[ 4 ] ERR_UNSUPPORTED_CPU\n"]);
});

test("the kernels outlive the worker that brought them, and serve a second getLlama", onLinuxX64, async () => {
  const {code, stdout, stderr} = await runNode([SCENARIO, "hookInWorker"]);
  assert.deepEqual([code, stdout], [0, "1 true\n"], stderr);
});

test("process.exit in the middle of a pass on the kernels exits with its code", async () => {
  assert.equal((await runNode([SCENARIO, "exitInPass"])).code, 7);
});

test("a disposed context leaves no thread behind", onLinux, async () => {
  assert.equal((await runNode([SCENARIO, "freedThreads"])).stdout, "0\n");
});

test("FORETOKEN_KERNELS forces a lower instruction set, or none", onLinuxX64, async () => {
  const under = async (env) => JSON.parse((await runNode([SCENARIO, "kernels"], {env})).stdout);
  const lowest = await under({FORETOKEN_KERNELS: "avx2", HOST_VARIANT: "haswell"});
  assert.deepEqual([lowest.kernels, lowest.exact, lowest.trace.length], ["avx2", true, 6]);
  for (const [value, reason] of [
    ["host", /FORETOKEN_KERNELS is set to host/],
    ["sse", /must be avx512-vnni, avx-vnni, avx2, neon or host, but it is "sse"/],
  ]) {
    const {kernels, kernelsReason, exact} = await under({FORETOKEN_KERNELS: value});
    assert.deepEqual([kernels, exact], ["host", false]);
    assert.match(kernelsReason, reason);
  }
});

test("the prefetch hint is tuned on real passes, and changes no bit", onLinuxX64, async () => {
  const under = async (hint) =>
    JSON.parse((await runNode([SCENARIO, "prefetch"], {env: {FORETOKEN_PREFETCH: hint}})).stdout);
  const results = [await under("off"), await under("l1")];
  assert.deepEqual(results[0].trace, results[1].trace);
  for (const {logs} of results)
    assert.match(logs, /fastest prefetch for Q8_0 weights in a batch of 1 is (l1|l2|off|twice)/);
});

test("a host that fails the trial keeps its own kernels, and stats says why", onLinuxX64, async () => {
  // This build of the host repacks nothing, so its layouts cannot be tried.
  const {stdout} = await runNode([SCENARIO, "kernels"], {env: {HOST_VARIANT: "sse42"}});
  const {kernels, kernelsReason, trace} = JSON.parse(stdout);
  assert.deepEqual([kernels, trace.length], ["host", 6]);
  assert.match(kernelsReason, /This build of llama.cpp/);
});

test("the build keeps the name of each export", async () => {
  const exports = Object.entries(await import("foretoken"));
  assert.deepEqual(
    exports.map(([, value]) => value.name),
    exports.map(([name]) => name),
  );
});

test("without a binary, the import says what to do", async (t) => {
  const folder = scratchFolder(t);
  for (const name of ["dist", "index.js", "package.json"])
    cpSync(inCheckout(name), join(folder, name), {recursive: true});
  symlinkSync(inCheckout("node_modules"), join(folder, "node_modules"), "junction");
  await assert.rejects(import(pathToFileURL(join(folder, "dist/index.js"))), {
    code: "ERR_UNSUPPORTED_PLATFORM",
    message: /bundler.+external.+--omit=optional/,
  });
});
