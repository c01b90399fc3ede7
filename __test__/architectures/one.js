// Runs one of llama.cpp's tiny test models in one role, and prints what came out as JSON. run.js starts it.

import {isDeepStrictEqual} from "node:util";
import {createSpeculativeSequence, DraftSequenceTokenPredictor, enableSpeculation, isForetokenError} from "foretoken";
import {Oracle, take, trace} from "../support/generate.js";
import {modelOf, onOurKernels} from "../support/models.js";

const [role, path] = process.argv.slice(2);
const report = (name, value) => console.log(JSON.stringify({[name]: value}));
const CHATS = [0, 1, 2];
/** These models have 128 tokens and a context of 256. The prompts differ in length, and the first is a long batch. */
const promptOf = (chat) => Array.from({length: [90, 12, 31][chat]}, (_, at) => 3 + ((at * at + 7 * chat) % 120));
const model = await modelOf(path);
const contextOf = (sequences, options) => model.createContext({contextSize: 256, sequences, ...options});

/** Whether drafts and other chats leave the logits as they are, and whether foretoken says so. */
async function asTarget() {
  await take((await contextOf(1)).getSequence().evaluate(promptOf(0)), 2);
  report("host", "runs");
  const sames = [];
  for (const flashAttention of [true, false]) {
    const plain = async (chat) =>
      trace(onOurKernels(await contextOf(1, {flashAttention})).getSequence(), promptOf(chat), 50);
    const expected = [await plain(0), await plain(1), await plain(2)];
    const known = CHATS.map((chat) => [...promptOf(chat), ...expected[chat].map(({token}) => token)]);

    const tokenPredictor = new Oracle(known.slice(0, 1), {length: 9, wrongEvery: 13});
    const alone = await createSpeculativeSequence(await contextOf(1, {flashAttention}), {tokenPredictor});
    sames.push(isDeepStrictEqual(await trace(alone, promptOf(0), 50), expected[0]));
    report(
      "one",
      sames.every((same, index) => same || index % 2 === 1),
    );
    report("drafted", alone.tokenPredictions.used > 0);

    const context = await contextOf(3, {flashAttention});
    const speculation = await enableSpeculation(context);
    report("claimedFirst", speculation.stats.exact);
    const together = CHATS.map((chat) => {
      const sequence = context.getSequence();
      sequence.tokenPredictor.setPredictedOutput(known[chat].slice(-50).with(20, 5));
      return trace(sequence, promptOf(chat), 50);
    });
    sames.push(isDeepStrictEqual(await Promise.all(together), expected));
    report(
      "three",
      sames.every((same, index) => same || index % 2 === 0),
    );
    report("claimed", speculation.stats.exact);
  }
}

/** It drafts for a target with the same tokens, until its own context overflows. */
async function asDraft(count) {
  const target = await modelOf(process.argv[4]);
  const context = await target.createContext({contextSize: 256, sequences: count});
  try {
    await enableSpeculation(context, {draftModelPath: path});
  } catch (error) {
    if (!isForetokenError(error)) throw error;
    return error.code;
  }
  const first = context.getSequence();
  const {draftSequence} = first.tokenPredictor;
  await first.dispose();
  const predictors = CHATS.slice(0, count).map(
    () => new DraftSequenceTokenPredictor(draftSequence, {minTokens: 3, maxTokens: 5, minConfidence: 0}),
  );
  const answer = (tokenPredictor, chat) =>
    take(context.getSequence({tokenPredictor}).evaluate(promptOf(chat), {yieldEogToken: true}), chat === 0 ? 180 : 40);
  await Promise.all(predictors.map(answer));
  const {backend, drafted, offReason} = predictors[0].stats;
  return drafted > 0 && !/failed/.test(offReason) ? backend : `no drafts: ${offReason}`;
}

if (role === "target") await asTarget();
else report(role, await asDraft(role === "draft" ? 1 : 3));
process.exit();
