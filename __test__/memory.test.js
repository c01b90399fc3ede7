// The draft memory.

import assert from "node:assert/strict";
import {chmodSync, readdirSync, readFileSync, statSync} from "node:fs";
import {dirname} from "node:path";
import {test} from "node:test";
import {AdaptiveTokenPredictor, createSpeculativeSequence, enableSpeculation, openDraftMemory} from "foretoken";
import {LlamaChatSession} from "node-llama-cpp";
import {knowsSecret, newPath, recalled, SECRET} from "./support/memory.js";
import {contextOf, GPT2, plainSequenceOf, SMALL} from "./support/models.js";
import {passesFor} from "./support/passes.js";
import {withKernels} from "./support/platform.js";

test(
  "an answer that it has seen takes a few passes, and nothing crosses between sequences without it",
  withKernels,
  async (t) => {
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
    const passes = await passesFor(
      new AdaptiveTokenPredictor({memory}),
      target,
      [1],
      target.model.tokenize(plain.text),
    );
    assert.ok(passes <= 16, `${passes} passes`);
  },
);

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
