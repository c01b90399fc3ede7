// On a host that is new to foretoken, the door and the kernels are proved in a child process before they are used.

import assert from "node:assert/strict";
import {existsSync, readdirSync, readFileSync, writeFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {pathToFileURL} from "node:url";
import {IS_OLD_HOST} from "../dist/host/version.js";
import {MODELS, scratchFolder} from "./support/models.js";
import {HAS_KERNELS, onLinuxX64} from "./support/platform.js";
import {inCheckout, runNode, runProcess} from "./support/process.js";

/** With this, a process can start no child of foretoken's. */
const NO_CHILD = {FORETOKEN_CHILD: "1"};

/** A cache folder without verdicts, and a function that runs an app with it. */
function newUser(t, common = {}) {
  const cache = scratchFolder(t);
  const folder = join(cache, "verdicts");
  const verdicts = () => (existsSync(folder) ? readdirSync(folder).map((name) => join(folder, name)) : []);
  // The child must compute with the same build of the CPU backend.
  const preload = `${process.env.NODE_OPTIONS ?? ""} --import ${pathToFileURL(inCheckout("__test__/support/host-variant.js"))}`;
  const run = async (parameters, env, program = "on-host") => {
    const options = {env: {FORETOKEN_CACHE: cache, TEST_MODELS: MODELS, NODE_OPTIONS: preload, ...common, ...env}};
    const {code, stdout, stderr} = await runNode(
      [inCheckout(`__test__/support/${program}.js`), ...parameters],
      options,
    );
    assert.equal(code, 0, stderr);
    return JSON.parse(stdout);
  };
  return {cache, verdicts, run};
}

async function userOfChangedHost(t, change) {
  const library = join(scratchFolder(t), "changed-host.so");
  const built = await runProcess("cc", ["-shared", "-fPIC", "-o", library, "__test__/support/changed-host.c"]);
  assert.equal(built.code, 0, built.stderr);
  return newUser(t, {LD_PRELOAD: library, CHANGE: change});
}

function assertWorks({kernels, doorReason, exact, accepted, warnings}) {
  assert.deepEqual([doorReason, kernels !== "host", exact, warnings], [undefined, HAS_KERNELS, HAS_KERNELS, []]);
  assert.ok(accepted > 5, `${accepted} accepted`);
}

test("a known host needs no child and leaves no verdict", onLinuxX64, async (t) => {
  const {verdicts, run} = newUser(t);
  assertWorks(await run([], NO_CHILD));
  assert.deepEqual(verdicts(), []);
});

test("an unknown host is proved once, and again if the verdict is damaged", async (t) => {
  const {verdicts, run} = newUser(t);
  assertWorks(await run(["unknown"]));
  const [kept] = verdicts();
  const text = readFileSync(kept, "utf8");
  assertWorks(await run(["unknown"], NO_CHILD));

  writeFileSync(kept, "{}");
  assert.match((await run(["unknown"], NO_CHILD)).doorReason, /no child process could try it/);
  assertWorks(await run(["unknown", "drop-in"]));
  assert.deepEqual([verdicts(), readFileSync(kept, "utf8")], [[kept], text]);
});

test(
  "on Arm, a race decides once whether the kernels run",
  {skip: !HAS_KERNELS || process.arch !== "arm64"},
  async (t) => {
    const {run} = newUser(t, {FORETOKEN_KERNELS: ""});
    const [first, second] = [await run([]), await run([], NO_CHILD)];
    t.diagnostic(first.kernelsReason ?? first.kernels);
    assert.ok(first.kernels === "neon" || /times as long/.test(first.kernelsReason), first.kernelsReason);
    assert.deepEqual([second.kernels, second.kernelsReason, first.warnings], [first.kernels, first.kernelsReason, []]);
    assertWorks(await run([], {...NO_CHILD, FORETOKEN_KERNELS: "neon"}));
  },
);

test("a prompt that is preloaded before the verdict is read on the kernels too", onLinuxX64, async (t) => {
  const {run} = newUser(t);
  const {preloaded} = await run(["preload"]);
  assert.deepEqual([preloaded.length, (await run(["preload", "unknown"])).preloaded], [1, preloaded]);
});

test("a cache folder that cannot be written only costs another proof", async (t) => {
  const {cache, run} = newUser(t);
  writeFileSync(join(cache, "verdicts"), "a file");
  assertWorks(await run(["unknown"]));
});

test("where no child can run, the host's own code does, one warning says so, and no verdict is kept", async (t) => {
  const {verdicts, run} = newUser(t);
  const {kernels, kernelsReason, doorReason, loop, accepted, warnings} = await run(["unknown"], NO_CHILD);
  assert.match(doorReason, /new to foretoken, and no child process could try it/);
  assert.deepEqual([kernels, kernelsReason, loop, accepted > 5], ["host", doorReason, "foretoken", true]);
  assert.deepEqual([warnings.length, warnings[0].endsWith(doorReason), verdicts()], [1, true, []]);
});

test("the verdict holds for the kernels too if the first process had them switched off", async (t) => {
  const {run} = newUser(t);
  const {kernels, doorReason, warnings} = await run(["unknown"], {FORETOKEN_KERNELS: "host"});
  assert.deepEqual([kernels, doorReason, warnings], ["host", undefined, []]);
  assertWorks(await run(["unknown"], NO_CHILD));
});

for (const [change, part, reason, isFatal] of [
  ["missing-function", "door", /has no llama_n_seq_max/, false],
  ["longer-parameters", "door", /lays out its contexts/, false],
  ["wrong-logits", "door", /logits that foretoken reads/, false],
  ["wrong-context", "door", /crashed when it tried reaching into it/, true],
  ["moved-method", "kernels", /crashed when it tried running the kernels|lays out its buffer types/, true],
]) {
  test(`a host with a ${change} is refused its ${part}, and the app answers as before`, onLinuxX64, async (t) => {
    const {run} = await userOfChangedHost(t, change);
    const result = await run(["unknown"]);
    const {kernels, kernelsReason, doorReason, accepted, warnings} = result;
    assert.match(kernelsReason, reason);
    assert.deepEqual([kernels, doorReason, accepted > 5], ["host", part === "door" ? kernelsReason : undefined, true]);
    assert.deepEqual([warnings.length, warnings[0].endsWith(kernelsReason)], [1, true]);
    // The refusal is kept too.
    assert.deepEqual({...(await run(["unknown"], NO_CHILD)), accepted}, result);
    // Taken for a known host, it does end the process.
    if (isFatal) await assert.rejects(run([]), ({actual}) => String(actual).startsWith("SIG"));
  });
}

test("heads and snapshots are proved once on an unknown host, and are not used untried", async (t) => {
  const {run} = newUser(t);
  const untried = await run([], NO_CHILD, "heads-on-host");
  assert.deepEqual([untried.head, untried.rollback], [undefined, "checkpoints"]);
  for (const reason of [untried.headReason, untried.rollbackReason])
    assert.match(reason, /no child process could try it/);
  for (const env of [{}, NO_CHILD]) {
    const {head, headReason = "", rollback, rollbackReason} = await run([], env, "heads-on-host");
    assert.deepEqual([head, rollback], [IS_OLD_HOST ? undefined : "mtp", "snapshots"], headReason + rollbackReason);
    assert.match(headReason, IS_OLD_HOST ? /cannot run heads/ : /^$/);
  }
});

test("a host with other functions for heads or snapshots goes without those", onLinuxX64, async (t) => {
  const renamed = await (await userOfChangedHost(t, "renamed-tap")).run([], {}, "heads-on-host");
  assert.deepEqual([renamed.head, renamed.rollback], [undefined, "snapshots"]);
  assert.match(renamed.headReason, /cannot run heads.+has no llama_/);
  const {rollback, rollbackReason} = await (await userOfChangedHost(t, "no-snapshots")).run([], {}, "heads-on-host");
  assert.deepEqual([rollback, /makes no snapshots/.test(rollbackReason)], ["checkpoints", true]);
});
