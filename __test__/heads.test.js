// MTP, EAGLE-3, DFlash and Gemma's assistant as drafters.

import assert from "node:assert/strict";
import {copyFileSync} from "node:fs";
import {join} from "node:path";
import {test} from "node:test";
import {createSpeculativeSequence, enableSpeculation, loadDraftSequence} from "foretoken";
import {LlamaGrammarEvaluationState} from "node-llama-cpp";
import {continuation, take, warningsOf} from "./support/generate.js";
import {acceptanceOf, eagerSequence, words} from "./support/heads.js";
import {contextOf, llama, modelOf, plainSequenceOf, scratchFolder, tiny, withHeads} from "./support/models.js";

const PROMPT = words(20);
/** Each with its target, and the places of a draft at which it is built to be right. */
const HEADS = [
  {kind: "mtp", target: "trunk", file: "mtp-only", places: 3},
  {kind: "eagle3", target: "trunk", file: "eagle3", places: 3},
  {kind: "dflash", target: "trunk", file: "dflash", places: 1},
  {kind: "assistant", target: "gemma4", file: "gemma4-assistant", places: 1},
];

async function loadEnabled(t, name, options) {
  const speculation = await enableSpeculation(await llama(), options);
  const model = await (await llama()).loadModel({modelPath: withHeads(name), gpuLayers: 0});
  t.after(() => model.dispose());
  t.after(() => speculation.dispose());
  return {model, speculation};
}

/** Runs `action`, and returns how often the first guesses of its drafts were right. */
async function firstGuesses(sequence, action) {
  const first = () => sequence.tokenPredictor.stats.byPosition[0] ?? {drafted: 0, accepted: 0};
  const before = first();
  await action();
  assert.ok(first().drafted - before.drafted >= 8, "it drafted");
  return (first().accepted - before.accepted) / (first().drafted - before.drafted);
}

for (const {kind, target, file, places, isEnabled} of [
  ...HEADS,
  {kind: "mtp", target: "with-mtp", file: "with-mtp", places: 3},
  {kind: "mtp", target: "with-mtp", places: 3, isEnabled: true},
]) {
  test(`the ${kind} head ${file ?? "that is loaded with its target"} is right at each place that it is built for`, async (t) => {
    const answer = await continuation(await plainSequenceOf(t, withHeads(target)), PROMPT, 300);
    const model = isEnabled ? (await loadEnabled(t, target)).model : withHeads(target);
    const sequence = await eagerSequence(await contextOf(t, model), file);
    assert.deepEqual(await take(sequence.evaluate(PROMPT), 300), answer);
    const {stats} = sequence.tokenPredictor;
    const rates = acceptanceOf(stats);
    t.diagnostic(`${stats.lastAnswer.passes} passes, ${rates.map((rate) => rate.toFixed(2))}`);
    assert.deepEqual([stats.head, stats.headReason, stats.offReason], [kind, undefined, undefined]);
    assert.ok(
      rates.slice(0, places).every((rate) => rate > 0.72),
      String(rates),
    );
    // Without snapshots, a hybrid has some rounds without a draft.
    if (places === 3 && isEnabled) assert.ok(stats.lastAnswer.passes <= 100, `${stats.lastAnswer.passes} passes`);
  });
}

for (const {kind, target, file} of HEADS) {
  test(`draftModelPath takes a ${kind} head, which does nothing before the first token`, async (t) => {
    const answer = await continuation(await plainSequenceOf(t, withHeads(target)), PROMPT, 60);
    const sequences = [
      await createSpeculativeSequence(await contextOf(t, withHeads(target)), {draftModelPath: withHeads(file)}),
      await eagerSequence(await contextOf(t, withHeads(target)), file),
    ];
    for (const sequence of sequences) {
      const iterator = sequence.evaluate(PROMPT);
      const first = (await iterator.next()).value;
      assert.equal(sequence.tokenPredictor.stats.draftModelTokens, 0);
      assert.deepEqual([first, ...(await take(iterator, 59))], answer);
      const {head, backend, device} = sequence.tokenPredictor.stats;
      assert.deepEqual([head, backend, device], [kind, "host", "cpu"]);
    }
    // Whether the other finds it worth its time on so small a target depends on the clock.
    assert.ok(sequences[1].tokenPredictor.stats.accepted > 10);
  });

  test(`a ${kind} head drafts for three chats at once`, async (t) => {
    const [plain, prompts, answers] = [
      await plainSequenceOf(t, withHeads(target)),
      [1, 2, 3].map((salt) => words(9 * salt, salt)),
      [],
    ];
    for (const prompt of prompts) answers.push(await continuation(plain, prompt, 120));
    const context = await contextOf(t, (await loadEnabled(t, target)).model, {sequences: 3});
    const sequences = await Promise.all(prompts.map(() => eagerSequence(context, file)));
    assert.deepEqual(await Promise.all(sequences.map((it, at) => take(it.evaluate(prompts[at]), 120))), answers);
    for (const {tokenPredictor} of sequences) {
      const {byPosition, offReason} = tokenPredictor.stats;
      assert.ok(
        byPosition[0].drafted > 25 && acceptanceOf({byPosition})[0] > 0.65,
        JSON.stringify(byPosition) + offReason,
      );
    }
  });

  test(`a ${kind} head stays right over turns, erases, shifts, a loaded state and a new request`, async (t) => {
    const [state, options] = [join(scratchFolder(t), "state"), {contextSize: 512, batchSize: 64}];
    const plain = await plainSequenceOf(t, withHeads(target), options);
    const ours = await eagerSequence(await contextOf(t, (await loadEnabled(t, target)).model, options), file);
    await plain.evaluateWithoutGeneratingNewTokens(words(90, 9));
    await plain.saveStateToFile(state);
    await plain.clearHistory();
    const eraseLast = (count) => (it) =>
      it.eraseContextTokenRanges([{start: it.nextTokenIndex - count, end: Infinity}]);
    const steps = {
      "a prompt of several batches": (it) => it.evaluateWithoutGeneratingNewTokens(words(150)),
      "another turn": () => {},
      "a short erase": eraseLast(5),
      "a long erase": eraseLast(100),
      "an erase in the middle": (it) => it.eraseContextTokenRanges([{start: 10, end: 40}]),
      "a shift": (it) => it.evaluateWithoutGeneratingNewTokens(words(490 - it.nextTokenIndex, 4)),
      "a loaded state": (it) => it.loadStateFromFile(state, {acceptRisk: true}),
      "a new request": (it) => it.clearHistory(),
    };
    for (const [salt, [name, step]] of Object.entries(steps).entries()) {
      const answer = async (it) => (await step(it), take(it.evaluate(words(1, salt)), 60));
      const expected = await answer(plain);
      const rate = await firstGuesses(ours, async () => assert.deepEqual(await answer(ours), expected, name));
      assert.ok(rate > 0.55, `${rate} after ${name}`);
    }
  });
}

test("a head goes on past the end of its own cache", async (t) => {
  const options = {contextSize: 5000};
  const sequence = await eagerSequence(await contextOf(t, (await loadEnabled(t, "with-mtp")).model, options));
  await take(sequence.evaluate(words(4040)), 100);
  assert.ok((await firstGuesses(sequence, () => take(sequence.evaluate(words(300, 1)), 100))) > 0.6);
  assert.equal(sequence.tokenPredictor.stats.offReason, undefined);
});

test("a head drafts at a temperature and under a grammar, and the text stays that of plain decoding", async (t) => {
  const plain = await plainSequenceOf(t, withHeads("with-mtp"));
  const ours = await eagerSequence(await contextOf(t, (await loadEnabled(t, "with-mtp")).model));
  const grammar = await (await llama()).createGrammar({grammar: 'root ::= (" w1" [0-9]*)+'});
  for (const optionsFor of [
    () => ({temperature: 0.8, seed: 3}),
    ({model}) => ({grammarEvaluationState: new LlamaGrammarEvaluationState({model, grammar})}),
  ]) {
    const expected = await continuation(plain, PROMPT, 80, optionsFor(plain));
    const answer = async () => assert.deepEqual(await continuation(ours, PROMPT, 80, optionsFor(ours)), expected);
    assert.ok((await firstGuesses(ours, answer)) > 0.55);
  }
});

test("a head that is always wrong is left idle", async (t) => {
  const sequence = (await contextOf(t, (await loadEnabled(t, "with-useless-mtp")).model)).getSequence();
  await take(sequence.evaluate(PROMPT), 300);
  const {head, bySource} = sequence.tokenPredictor.stats;
  assert.ok(head === "mtp" && bySource.model.drafted < 40, JSON.stringify(bySource));
});

test("without the kernels, a head is timed for the table of costs, and its answers repeat", async (t) => {
  for (const {target, file, kind} of HEADS) {
    const answer = async () => {
      const sequence = await createSpeculativeSequence(await contextOf(t, withHeads(target)), {
        draftModelPath: withHeads(file),
        kernels: false,
      });
      const tokens = await take(sequence.evaluate(PROMPT), 60);
      const {head, offReason, drafted, lastAnswer} = sequence.tokenPredictor.stats;
      assert.equal(head, kind);
      assert.doesNotMatch(offReason ?? "", /failed/);
      return [tokens, drafted, lastAnswer.passes];
    };
    assert.deepEqual(await answer(), await answer());
  }
});

test("the head in a model's file drafts under an enabled Llama, unless it is told not to", async (t) => {
  const headOf = async (options, own) => {
    const {model, speculation} = await loadEnabled(t, "with-mtp", options);
    const context = await contextOf(t, model);
    const sequence = own ? await createSpeculativeSequence(context, own) : context.getSequence();
    await take(sequence.evaluate(PROMPT), 10);
    const {head, backend} = sequence.tokenPredictor.stats;
    await speculation.dispose();
    return [head, backend];
  };
  assert.deepEqual(await headOf(), ["mtp", "host"]);
  assert.deepEqual(await headOf({}, {}), ["mtp", "host"]);
  assert.deepEqual(await headOf({draftHead: false}), [undefined, undefined]);
  assert.deepEqual(await headOf({}, {draftHead: false}), [undefined, undefined]);
  assert.deepEqual(await headOf({draftModelPath: withHeads("trunk")}), [undefined, "native"]);
  assert.deepEqual(await headOf({}, {draftModelPath: withHeads("eagle3")}), ["eagle3", "host"]);
});

test("stats point out a head that was not loaded, and another model with a head of its own is a draft model", async (t) => {
  const statsOf = async (options) =>
    (await createSpeculativeSequence(await contextOf(t, withHeads("with-mtp")), options)).tokenPredictor.stats;
  assert.match((await statsOf({})).headReason, /has an MTP head.+enableSpeculation\(llama\).+draftModelPath/);
  const draftModelPath = join(scratchFolder(t), "copy.gguf");
  copyFileSync(withHeads("with-mtp"), draftModelPath);
  const {head, vocabulary} = await statsOf({draftModelPath});
  assert.deepEqual([head, vocabulary], [undefined, "same"]);
});

test("a head that does not fit gets an error that names the mismatch", async (t) => {
  for (const [target, file, code, message] of [
    [
      withHeads("trunk"),
      "gemma4-assistant",
      "ERR_HEAD_MISMATCH",
      /architecture "gemma4", and the target's is "qwen35"/,
    ],
    [withHeads("gemma4"), "mtp-only", "ERR_HEAD_MISMATCH", /architecture "qwen35"/],
    [tiny("qwen3.5"), "mtp-only", "ERR_HEAD_MISMATCH", /rows of 160 numbers, and the target's have \d+/],
    [withHeads("trunk"), "eagle3-too-deep", "ERR_HEAD_MISMATCH", /layers \[0, 1, 9\], and the target has 4/],
    [withHeads("gemma3"), "eagle3", "ERR_HEAD_MISMATCH", /cannot give the hidden rows of the architecture "gemma3"/],
    [withHeads("with-damaged-mtp"), "with-damaged-mtp", "ERR_HEAD_MISMATCH", /crashes/],
    [withHeads("trunk"), "eagle3-damaged", "ERR_BAD_MODEL_FILE", /damaged/],
  ]) {
    const context = await contextOf(t, target);
    await assert.rejects(createSpeculativeSequence(context, {draftModelPath: withHeads(file)}), {code, message});
    assert.equal((await take(context.getSequence().evaluate(PROMPT), 2)).length, 2);
  }
  const early = enableSpeculation(await modelOf(tiny("qwen3.5")), {draftModelPath: withHeads("eagle3")});
  await assert.rejects(early, {code: "ERR_HEAD_MISMATCH"});
  await assert.rejects(loadDraftSequence({modelPath: withHeads("eagle3")}), {code: "ERR_BAD_MODEL_FILE"});
});

test("a built-in head that would end the process is left out, and stats say so", async (t) => {
  const sequence = (await contextOf(t, (await loadEnabled(t, "with-damaged-mtp")).model)).getSequence();
  assert.equal((await take(sequence.evaluate(PROMPT), 20)).length, 20);
  const {head, headReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([head, /crashes/.test(headReason)], [undefined, true]);
});

test("a head that has no room is left out, and stats say so", async (t) => {
  const [context, warnings] = [await contextOf(t, withHeads("trunk")), warningsOf(t)];
  for (const book of ["_ramOrchestrator", "_swapOrchestrator"])
    t.mock.method(context.model.llama[book], "getMemoryState", async () => ({free: 0, total: 1}));
  const sequence = await createSpeculativeSequence(context, {draftModelPath: withHeads("eagle3")});
  assert.equal((await take(sequence.evaluate(PROMPT), 20)).length, 20);
  const {head, headReason} = sequence.tokenPredictor.stats;
  assert.deepEqual([head, warnings], [undefined, [headReason]]);
  assert.match(headReason, /needs about \d+ MB/);
});

test("a head can be disposed in mid-answer, and so can its target's context and model", async (t) => {
  const answer = await continuation(await plainSequenceOf(t, withHeads("gemma4")), PROMPT, 80);
  const load = async () => (await llama()).loadModel({modelPath: withHeads("gemma4"), gpuLayers: 0});
  const context = await contextOf(t, await load());
  const speculation = await enableSpeculation(context, {draftModelPath: withHeads("gemma4-assistant")});
  const sequence = context.getSequence();
  let count = 0;
  assert.deepEqual(
    await take(sequence.evaluate(PROMPT), 80, () => void (++count === 20 && speculation.dispose())),
    answer,
  );
  await context.model.dispose();

  for (let after = 1; after < 12; after++) {
    const model = await load();
    const busy = await eagerSequence(await contextOf(t, model), "gemma4-assistant");
    const owner = after % 2 ? model : busy.context;
    let [seen, disposal] = [0];
    const dispose = () => void (++seen === after && setImmediate(() => (disposal = owner.dispose())));
    await assert.rejects(take(busy.evaluate(PROMPT), 400, dispose), /disposed/i);
    await Promise.all([disposal, model.dispose()]);
  }
});
