// Under any use, on every kind of architecture, all that a caller can observe is what plain decoding shows.

import assert from "node:assert/strict";
import {join} from "node:path";
import {test} from "node:test";
import fc from "fast-check";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation, loadDraftSequence} from "foretoken";
import {LlamaContextSequence, TokenBias} from "node-llama-cpp";
import {noise, Oracle, SEED, take} from "./support/generate.js";
import {contextOf, onOurKernels, scratchFolder, tiny} from "./support/models.js";
import {HAS_KERNELS} from "./support/platform.js";

const ARCHITECTURES = ["llama", "recurrent", "hybrid", "sliding-window", "qwen3.5"];
// Its weights are quantized, so the host's kernels round them by the batch.
if (HAS_KERNELS) ARCHITECTURES.push("experts");
const OTHER_STEPS = [
  "restart",
  "erase",
  "eraseMiddle",
  "adapt",
  "append",
  "controlled",
  "checkpoint",
  "save",
  "sibling",
];

const step = fc.oneof(
  {weight: 8, arbitrary: fc.record({kind: fc.constant("next"), count: fc.integer({min: 1, max: 7})})},
  {weight: 1, arbitrary: fc.record({kind: fc.constant("replace"), count: fc.integer({min: 1, max: 3})})},
  {weight: 6, arbitrary: fc.record({kind: fc.constantFrom(...OTHER_STEPS), count: fc.integer({min: 1, max: 4})})},
);
// The longer prompt nearly fills the context, so that it shifts.
const scriptOf = (steps) =>
  fc.record({steps: fc.array(steps, {minLength: 5, maxLength: 12}), length: fc.constantFrom(24, 24, 240)});
const script = scriptOf(step);
/** With more steps that begin a generation, switch speculation on or off, or cut the text. */
const lifeScript = scriptOf(
  fc.oneof(
    {weight: 2, arbitrary: step},
    {
      weight: 1,
      arbitrary: fc.record({
        kind: fc.constantFrom("toggle", "restart", "eraseMiddle"),
        count: fc.integer({min: 1, max: 4}),
      }),
    },
  ),
);

/** A sliding window drafts no more after a cut in the middle, so one script has none. */
const UNCUT = {
  steps: ["toggle", "next", "toggle", "next", "toggle"].flatMap((kind) => [
    {kind, count: 2},
    {kind: "next", count: 30},
  ]),
  length: 24,
};

/** Returns all that was seen, by the caller between steps and by its callbacks within them. */
async function play({sequence, sibling, toggle}, {steps, length}, file, remember) {
  await Promise.all([sequence.clearHistory(), sibling?.clearHistory()]);
  const [log, meter] = [[], sequence.tokenMeter.getState()];
  const look = (who) => {
    const {contextTokens, nextTokenIndex, tokenMeter, model} = sequence;
    const cellsStart = model.fileInsights.swaSize === undefined && sequence.stateCellsStartIndex;
    log.push([who, contextTokens.join(), nextTokenIndex, tokenMeter.diff(meter), cellsStart]);
    return contextTokens;
  };
  const options = {
    temperature: 1,
    seed: 9,
    yieldEogToken: true,
    repeatPenalty: {punishTokens: () => look("punishTokens").slice(-9), penalty: 1.2},
    tokenBias: () => TokenBias.for(sequence.model).set(look("tokenBias").at(-1) ?? 500, {logit: -1}),
    contextShift: {size: () => (look("shift"), 20)},
  };
  let iterator = sequence.evaluate(noise(length), options);
  const actions = {
    async next(count) {
      for (let index = 0; index < count; index++) log.push((await iterator.next()).value);
    },
    replace: async (count) => log.push((await iterator.next(noise(count, 1))).value),
    async restart(count) {
      await iterator.return();
      iterator = sequence.evaluate(noise(count, 2), options);
      await actions.next(1);
    },
    erase: (count) => sequence.eraseContextTokenRanges([{start: sequence.nextTokenIndex - count + 1, end: Infinity}]),
    eraseMiddle: (count) => sequence.eraseContextTokenRanges([{start: 5, end: 5 + count}]),
    adapt: (count) => sequence.adaptStateToTokens(sequence.contextTokens.toSpliced(-6, count), count % 2 === 0),
    append: (count) => sequence.evaluateWithoutGeneratingNewTokens(noise(count, 3)),
    controlled: async () => log.push(await sequence.controlledEvaluate([[700, {generateNext: {token: true}}]])),
    checkpoint: () => sequence.takeCheckpoint(),
    async save() {
      await sequence.saveStateToFile(file);
      await sequence.loadStateFromFile(file, {acceptRisk: true});
    },
    async toggle(count) {
      await toggle?.();
      if (count % 2 === 0) await actions.restart(count);
    },
    async sibling(count) {
      const theirs = sibling && take(sibling.evaluate(noise(4 * count, 5)), 2);
      await actions.next(count);
      log.push(await theirs);
    },
  };
  await actions.next(1);
  for (const {kind, count} of steps) {
    await actions[kind](count);
    // Waits for a checkpoint that the host is still taking, and leaves the draft in the cache.
    await LlamaContextSequence.prototype._eraseContextTokenRanges.call(sequence, []);
    look(kind);
    log.push(sequence.lastCheckpointIndex, sequence.checkpointsMemoryUsage > 0);
    remember?.([...sequence.contextTokens, ...noise(3, 4)]);
  }
  await iterator.return();
  look("end");
  return log;
}

async function compare(t, {target, sequences, tokenPredictor, numRuns}) {
  const file = join(scratchFolder(t), "state");
  const checkpoints = {interval: 16};
  const open = async (getSequence) => {
    const context = await contextOf(t, tiny(target), {
      contextSize: 256,
      sequences,
      ...(sequences > 1 && {batchSize: 8}),
    });
    return {sequence: await getSequence(context), sibling: sequences > 1 ? context.getSequence() : undefined};
  };
  const plain = await open((context) => onOurKernels(context).getSequence({checkpoints}));
  const ours = await open((context) => createSpeculativeSequence(context, {tokenPredictor, checkpoints}));
  const property = fc.asyncProperty(script, fc.integer({min: 2, max: 9}), async (each, wrongEvery) => {
    const texts = [];
    if (tokenPredictor instanceof Oracle) Object.assign(tokenPredictor, {texts, wrongEvery, drafted: 0});
    const expected = await play(plain, each, file, (text) => texts.push(text));
    assert.deepEqual(await play(ours, each, file), expected);
  });
  await fc.assert(property, {seed: SEED, numRuns, endOnFailure: true});
  return ours.sequence.tokenPredictions;
}

for (const name of ARCHITECTURES) {
  for (const sequences of [1, 2]) {
    test(`any use of a ${name} target in a context of ${sequences} shows what plain decoding does`, async (t) => {
      const {used, refuted} = await compare(t, {target: name, sequences, tokenPredictor: new Oracle([]), numRuns: 12});
      assert.ok(used > 25 && refuted > 25, `${used} used, ${refuted} refuted`);
    });
  }

  test(`any use with a ${name} draft model that overflows its context shows what plain decoding does`, async (t) => {
    const draft = await loadDraftSequence({modelPath: tiny(name), contextSize: 40, threads: 1});
    t.after(() => draft.dispose());
    const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 2, maxTokens: 3, minConfidence: 0});
    const {refuted} = await compare(t, {target: "llama", sequences: 1, tokenPredictor, numRuns: 4});
    assert.ok(refuted > 25, `${refuted} refuted`);
    assert.equal(tokenPredictor.stats.offReason, undefined);
  });
}

/** Each script gets a new pair of sequences, of which `open` makes ours. Returns the drafted tokens that were used. */
async function compareNew(t, target, open) {
  const [file, context] = [join(scratchFolder(t), "state"), await contextOf(t, tiny(target), {contextSize: 256})];
  const plain = onOurKernels(context);
  let used = 0;
  const property = fc.asyncProperty(lifeScript, async (each) => {
    const sequence = plain.getSequence();
    const expected = await play({sequence}, each, file);
    const tokens = expected.filter(
      (_, at) => typeof expected[at] === "number" && typeof expected[at + 1] !== "boolean",
    );
    await sequence.dispose();
    const ours = await open(onOurKernels(await contextOf(t, tiny(target), {contextSize: 256})), tokens);
    assert.deepEqual(await play(ours, each, file), expected);
    used += ours.sequence.tokenPredictions.used;
    await ours.sequence.context.dispose();
  });
  await fc.assert(property, {seed: SEED, numRuns: 24, examples: [[UNCUT]], endOnFailure: true});
  t.diagnostic(`${used} drafted tokens were used`);
  return used;
}

for (const name of ARCHITECTURES) {
  test(`any use of a ${name} target that the drop-in class adopts shows what plain decoding does`, async (t) => {
    const draft = await loadDraftSequence({modelPath: tiny(name), contextSize: 256, threads: 1});
    t.after(() => draft.dispose());
    const used = await compareNew(t, name, (context) => {
      const options = {minTokens: 3, maxTokens: 3, minConfidence: 0};
      return {sequence: context.getSequence({tokenPredictor: new DraftSequenceTokenPredictor(draft, options)})};
    });
    assert.ok(used > 5, `${used} used`);
  });

  test(`any use of a ${name} target that is enabled and disposed in mid-life shows what plain decoding does`, async (t) => {
    const used = await compareNew(t, name, async (context, tokens) => {
      const sequence = context.getSequence();
      let speculation;
      const toggle = async () => {
        speculation = await (speculation ? speculation.dispose() : enableSpeculation(sequence));
        sequence.tokenPredictor?.setPredictedOutput(tokens);
      };
      if (tokens.length % 3 > 0) await toggle();
      return {sequence, toggle};
    });
    assert.ok(used > 5, `${used} used`);
  });
}
