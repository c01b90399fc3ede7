// What follows an erase does not depend on earlier drafts, nor on the loop that a sequence started on.

import assert from "node:assert/strict";
import {test} from "node:test";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, NgramTokenPredictor} from "foretoken";
import {noise, Oracle, SEED, take, trace} from "./support/generate.js";
import {contextOf, plainSequenceOf, sequenceOf, tiny} from "./support/models.js";
import {withKernels} from "./support/platform.js";

const OPTIONS = {yieldEogToken: true};
/** The model's window has 16 tokens, and with this batch size its cache has 256 cells. */
const SLIDING = [tiny("sliding-window"), {contextSize: 1024, batchSize: 128}];

/** The state after `erase` must be that of a sequence that has only ever read the text which is left. */
async function assertAsIfNew(t, sequence, erase) {
  await erase();
  const [left, fresh] = [sequence.contextTokens, await plainSequenceOf(t, ...SLIDING)];
  assert.deepEqual(await trace(sequence, [1000], 4), await trace(fresh, [...left, 1000], 4));
  await fresh.context.dispose();
}

test(
  "any erase in a sliding window leaves the state of the remaining text, whatever was drafted",
  withKernels,
  async (t) => {
    const tokenPredictor = new Oracle([], {length: 60});
    const sequence = await createSpeculativeSequence(await contextOf(t, ...SLIDING), {tokenPredictor});
    const prompt = noise(400);
    const answer = await take(sequence.evaluate(prompt, OPTIONS), 20);
    const erasure = fc.record({
      // Around the oldest token that the cache holds, with drafts and without, and near the end.
      start: fc.oneof(fc.integer({min: 150, max: 240}), fc.integer({min: 380, max: 418})),
      length: fc.constantFrom(1, 30, Infinity, Infinity),
      drafts: fc.boolean(),
      hasCheckpoints: fc.boolean(),
    });
    const property = fc.asyncProperty(erasure, async ({start, length, drafts, hasCheckpoints}) => {
      tokenPredictor.texts = drafts ? [[...prompt, ...answer, ...noise(60, 1)]] : [];
      await sequence.clearHistory();
      for (const part of [prompt.slice(0, 100), prompt.slice(100, -1)]) {
        await sequence.evaluateWithoutGeneratingNewTokens(part);
        if (hasCheckpoints) await sequence.takeCheckpoint();
      }
      await take(sequence.evaluate(prompt.slice(-1), OPTIONS), 20);
      await assertAsIfNew(t, sequence, () => sequence.eraseContextTokenRanges([{start, end: start + length}]));
    });
    await fc.assert(property, {seed: SEED, numRuns: 60, endOnFailure: true});
    assert.ok(sequence.tokenPredictions.used > 100);
  },
);

test("an erase that leaves the window whole evaluates nothing again", async (t) => {
  const sequence = await createSpeculativeSequence(await contextOf(t, ...SLIDING));
  await take(sequence.evaluate(noise(400), OPTIONS), 5);
  const before = sequence.tokenMeter.getState();
  await sequence.eraseContextTokenRanges([{start: 300, end: Infinity}]);
  assert.equal(sequence.tokenMeter.diff(before).usedInputTokens, 0);
});

test("the same holds on the host's loop, and for adaptStateToTokens", async (t) => {
  const tokenPredictor = new NgramTokenPredictor({adoptSequence: false});
  const sequence = (await contextOf(t, ...SLIDING)).getSequence({tokenPredictor});
  await take(sequence.evaluate(noise(400), OPTIONS), 5);
  const kept = sequence.contextTokens.slice(0, sequence.stateCellsStartIndex + 3);
  await assertAsIfNew(t, sequence, () => sequence.adaptStateToTokens(kept, false));
});

test("after a cut in the middle of a window's cache, drafts rest until the text is evaluated again", async (t) => {
  const sequence = await createSpeculativeSequence(await contextOf(t, tiny("sliding-window"), {contextSize: 256}));
  const reasonAfter = async (erase) => {
    await erase();
    sequence.tokenPredictor.setPredictedOutput(noise(20, 3));
    await take(sequence.evaluate([...noise(9, 1), ...noise(20, 3).slice(0, 9)], OPTIONS), 40);
    return sequence.tokenPredictor.stats.offReason;
  };
  await take(sequence.evaluate(noise(100), OPTIONS), 2);
  assert.match(await reasonAfter(() => sequence.eraseContextTokenRanges([{start: 5, end: 9}])), /sliding-window cache/);
  assert.equal(sequence.tokenPredictor.stats.lastAnswer.drafted, 0);
  assert.doesNotMatch(String(await reasonAfter(() => sequence.clearHistory())), /sliding-window/);
});

for (const name of ["qwen3.5", "hybrid", "recurrent"]) {
  for (const adoptSequence of [true, false]) {
    test(`a ${name} target with adoptSequence ${adoptSequence} gets no erased token back from a checkpoint`, async (t) => {
      const run = async (sequence, cut) => {
        await take(sequence.evaluate(noise(300, 1), OPTIONS), 6);
        if (cut) await sequence.eraseContextTokenRanges([{start: 298, end: 299}]);
        // Without the cut, this fills the context, which then shifts.
        return trace(sequence, noise(cut ? 1 : 700, 2), 30);
      };
      for (const cut of [false, true]) {
        const tokenPredictor = new DraftSequenceTokenPredictor(await sequenceOf(t, tiny(name)), {adoptSequence});
        const sequence = (await contextOf(t, tiny(name), {contextSize: 1024})).getSequence({tokenPredictor});
        const expected = await run(await plainSequenceOf(t, tiny(name), {contextSize: 1024}), cut);
        assert.deepEqual(await run(sequence, cut), expected);
      }
    });
  }
}
