// Which contexts get foretoken's kernels, and what holds where they do not.

import assert from "node:assert/strict";
import {readFileSync} from "node:fs";
import {test} from "node:test";
import {
  AdaptiveTokenPredictor,
  createSpeculativeSequence,
  DraftSequenceTokenPredictor,
  NgramTokenPredictor,
} from "foretoken";
import {buildInfo} from "../index.js";
import {findDoor} from "../dist/host/internals/door.js";
import {whySlower} from "../dist/host/proof/race.js";
import {noise, trace} from "./support/generate.js";
import {contextOf, hostOnlySequenceOf, modelOf, plainSequenceOf, tiny, USUAL} from "./support/models.js";
import {withKernels} from "./support/platform.js";

const MODEL = tiny("quantized");
const OURS = /^(avx512-vnni|avx-vnni|avx2|neon)$/;
const CONFLICT = {code: "ERR_KERNELS_CONFLICT"};

async function fingerprint(sequence) {
  await sequence.clearHistory();
  return trace(sequence, noise(20), 5);
}

// This runs before anything has hooked the host.
const first = await (await modelOf(MODEL)).createContext(USUAL);
const HOSTS = await fingerprint(first.getSequence());
await first.dispose();
const ours = async (t) => fingerprint(await plainSequenceOf(t, MODEL));

test("they are on by default, under the target and under our own llama.cpp", withKernels, async (t) => {
  const sequence = await createSpeculativeSequence(await contextOf(t, MODEL));
  const {kernels, kernelsReason, exact} = sequence.tokenPredictor.stats;
  assert.match(kernels, OURS);
  assert.deepEqual(
    [kernelsReason, exact, buildInfo().kernels],
    [undefined, true, kernels === "neon" ? undefined : kernels],
  );
  assert.deepEqual(await fingerprint(sequence), await ours(t));
  assert.notDeepEqual(await ours(t), HOSTS);
});

test("they compute every type of weights that the host loads, and get its product", withKernels, async (t) => {
  const {native} = findDoor(await contextOf(t, MODEL));
  native.startKernels();
  const types = JSON.parse(readFileSync(new URL("support/weight-types.json", import.meta.url), "utf8"));
  for (const [name, type] of Object.entries(types)) assert.doesNotThrow(() => native.raceKernels(type, 3, 24), name);
  // Q8_K, which only inputs have.
  assert.throws(() => native.raceKernels(15, 3, 24), /do not know/);
});

test("a race turns them off only if they clearly lose", () => {
  const verdictAt = (ourMs) => whySlower({raceKernels: (_, tokens) => ({hostMs: 10, ourMs: ourMs(tokens)})});
  assert.deepEqual([verdictAt(() => 10.5), verdictAt((tokens) => (tokens === 1 ? 13 : 7))], [undefined, undefined]);
  assert.match(
    verdictAt(() => 15),
    /1\.50 times as long/,
  );
});

test("another context keeps the host's bits, also while ours decodes", async (t) => {
  const sequence = await createSpeculativeSequence(await contextOf(t, MODEL, {threads: 1}));
  const other = (await contextOf(t, MODEL, {threads: 1})).getSequence();
  const expected = [await ours(t), HOSTS];
  for (let round = 0; round < 5; round++)
    assert.deepEqual(await Promise.all([fingerprint(sequence), fingerprint(other)]), expected);
});

test("they cover plain siblings until the last user is disposed, and come back with the next", async (t) => {
  const [context, expected] = [await contextOf(t, MODEL, {sequences: 3}), await ours(t)];
  const sibling = context.getSequence();
  assert.deepEqual(await fingerprint(sibling), HOSTS);
  for (let round = 0; round < 2; round++) {
    const users = [await createSpeculativeSequence(context), await createSpeculativeSequence(context)];
    for (const user of users) {
      assert.deepEqual(await fingerprint(sibling), expected);
      await user.dispose();
    }
    assert.deepEqual(await fingerprint(sibling), HOSTS);
  }
});

test("users that come and go in the middle of a sibling's passes break nothing", async (t) => {
  const context = await contextOf(t, MODEL, {sequences: 2});
  const state = {isDone: false};
  const answer = trace(context.getSequence(), noise(200), 60).finally(() => (state.isDone = true));
  while (!state.isDone) {
    const user = await createSpeculativeSequence(context);
    await new Promise(setImmediate);
    await user.dispose();
  }
  assert.ok((await answer).every(({probabilities}) => probabilities.every(Number.isFinite)));
});

test(
  "the drop-in class brings them to the host's loop, prefill included, and takes them away again",
  withKernels,
  async (t) => {
    const context = await contextOf(t, MODEL, {sequences: 2});
    const tokenPredictor = new DraftSequenceTokenPredictor((await contextOf(t, tiny("llama"))).getSequence());
    const [sequence, sibling] = [context.getSequence({tokenPredictor}), context.getSequence()];
    assert.deepEqual(await fingerprint(sequence), await ours(t));
    assert.match(tokenPredictor.stats.kernels, OURS);
    tokenPredictor.dispose();
    assert.deepEqual(await fingerprint(sibling), HOSTS);
  },
);

test("a predictor that is called by hand leaves its target alone", async (t) => {
  const [predictor, targetSequence] = [new NgramTokenPredictor(), (await contextOf(t, MODEL)).getSequence()];
  await predictor.reset({targetSequence, stateTokens: noise(3)});
  assert.deepEqual([await fingerprint(targetSequence), predictor.stats.kernels], [HOSTS, "host"]);
});

test("a draft model that runs on the host gets them too", async (t) => {
  const draftSequence = await hostOnlySequenceOf(t, MODEL);
  const tokenPredictor = new AdaptiveTokenPredictor({draftSequence});
  await tokenPredictor.reset({targetSequence: await plainSequenceOf(t, MODEL), stateTokens: noise(3)});
  assert.equal(tokenPredictor.stats.backend, "host");
  assert.deepEqual(await fingerprint(draftSequence), await ours(t));
  tokenPredictor.dispose();
  assert.deepEqual(await fingerprint(draftSequence), HOSTS);
});

test("kernels: false leaves the host's bits, whichever way it is given", async (t) => {
  const silent = (options) => new NgramTokenPredictor({maxTokens: 0, ...options});
  for (const open of [
    (context) => createSpeculativeSequence(context, {kernels: false, tokenPredictor: silent()}),
    (context) => createSpeculativeSequence(context, {tokenPredictor: silent({kernels: false})}),
    (context) => context.getSequence({tokenPredictor: silent({kernels: false})}),
  ]) {
    const sequence = await open(await contextOf(t, MODEL));
    assert.deepEqual(await fingerprint(sequence), HOSTS);
    const {kernels, kernelsReason, exact} = sequence.tokenPredictor.stats;
    assert.deepEqual([kernels, kernelsReason, exact], ["host", "The kernels option is false.", false]);
  }
});

test("a conflicting or wrong option is refused, and takes no sequence", async (t) => {
  const context = await contextOf(t, MODEL, {sequences: 2});
  for (const [earlier, later] of [
    [undefined, false],
    [false, undefined],
    [false, true],
  ]) {
    const sequence = await createSpeculativeSequence(context, {kernels: earlier});
    await assert.rejects(createSpeculativeSequence(context, {kernels: later}), CONFLICT);
    const onHostsLoop = context.getSequence({tokenPredictor: new NgramTokenPredictor({kernels: later})});
    await assert.rejects(fingerprint(onHostsLoop), CONFLICT);
    await Promise.all([sequence.dispose(), onHostsLoop.dispose()]);
  }
  const tokenPredictor = new NgramTokenPredictor({kernels: true});
  await assert.rejects(createSpeculativeSequence(context, {kernels: false, tokenPredictor}), CONFLICT);
  await assert.rejects(createSpeculativeSequence(context, {kernels: "avx2"}), {code: "ERR_INVALID_ARGUMENT"});
  assert.throws(() => new NgramTokenPredictor({kernels: 0}), {code: "ERR_INVALID_ARGUMENT"});
  assert.equal(context.sequencesLeft, 2);
});

test("a sequence that could not be created leaves no kernels behind", async (t) => {
  const context = await contextOf(t, MODEL);
  const only = context.getSequence();
  await assert.rejects(createSpeculativeSequence(context), /No sequences left/);
  assert.deepEqual(await fingerprint(only), HOSTS);
});

const DOUBTS = {
  "members that are not where they should be": [
    (t, context) => t.mock.getter(context, "totalSequences", () => 7),
    /lays out its contexts/,
  ],
  "a native object of another class": [
    (t, context) => Object.setPrototypeOf(context["_ctx"], Object.create(Object.getPrototypeOf(context["_ctx"]))),
    /not those that foretoken knows/,
  ],
};

for (const [name, [spoil, reason]] of Object.entries(DOUBTS)) {
  test(`a host with ${name} keeps its own kernels, and stats says why`, async (t) => {
    const context = await contextOf(t, MODEL);
    spoil(t, context);
    const sequence = await createSpeculativeSequence(context, {
      tokenPredictor: new NgramTokenPredictor({maxTokens: 0}),
    });
    t.mock.restoreAll();
    assert.deepEqual(await fingerprint(sequence), HOSTS);
    assert.equal(sequence.tokenPredictor.stats.kernels, "host");
    assert.match(sequence.tokenPredictor.stats.kernelsReason, reason);
  });
}
