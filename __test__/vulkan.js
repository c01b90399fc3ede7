// On the host's Vulkan build, with Mesa's software driver as the GPU. `npm run platforms -- vulkan` runs these.

import assert from "node:assert/strict";
import {test} from "node:test";
import {tiny} from "./support/models.js";
import {onLinuxX64} from "./support/platform.js";
import {inCheckout, runNode} from "./support/process.js";

/** ggml takes that driver only if it is named. */
const onMesa = (...program) =>
  runNode([inCheckout("__test__/support/for-mesa.js"), ...program], {
    env: {GGML_VK_VISIBLE_DEVICES: "0"},
  });

test("beside the host's Vulkan build, drafts run on Vulkan", onLinuxX64, async () => {
  const {code, stdout, stderr} = await onMesa(inCheckout("__test__/support/scenario.js"), "vulkan");
  const lines = [
    "true host vulkan 6",
    "true host vulkan 6",
    "true 6",
    "true host false The model runs on vulkan.",
    "true ours false Some layers run on vulkan.",
    "true ours false Large batches may run on another device.",
  ];
  assert.deepEqual([code, stdout], [0, `${lines.join("\n")}\n`], stderr);
});

test("on a GPU, heads and snapshots run there, and get room unless a size was asked for", onLinuxX64, async () => {
  const {code, stdout, stderr} = await onMesa(inCheckout("__test__/support/on-gpu.js"));
  assert.equal(code, 0, stderr);
  const {hybridDraft, mtp, eagle3, plain, automatic, asked, askedBesideHead, warnings} = JSON.parse(stdout);
  assert.ok(hybridDraft.isSame && hybridDraft.used > 0 && hybridDraft.refuted > 0, JSON.stringify(hybridDraft));
  for (const head of [mtp, eagle3]) assert.deepEqual(head, [true, "vulkan", "snapshots", true]);
  assert.deepEqual([automatic.head, automatic.rollback], ["mtp", "snapshots"]);
  assert.ok(automatic.size < plain.size && automatic.contextSizeCut > 0, JSON.stringify([plain, automatic]));
  assert.equal(warnings.filter((warning) => /to leave room on the GPU/.test(warning)).length, 1);
  for (const {size, head, headReason, rollback, contextSizeCut} of [asked, askedBesideHead]) {
    assert.deepEqual([size, head, rollback, contextSizeCut], [3072, undefined, "checkpoints", 0]);
    assert.match(headReason, /not free/);
  }
});

test("check times the CPU too where the GPU shares its memory", onLinuxX64, async () => {
  const {code, stdout, stderr} = await onMesa(inCheckout("dist/cli/main.js"), "check", tiny("llama"));
  assert.equal(code, 0, stderr);
  const [, cpu, gpu] =
    /^On the GPU.+Plain decoding.+On the CPU.+CPU gave ([\d.]+) tokens.s and the GPU (\d+\.\d)/s.exec(stdout) ??
    assert.fail(stdout);
  assert.equal(stdout.includes("getLlama({gpu: false})"), Number(cpu) > Number(gpu));
});
