// The ways of decoding that the benchmark compares. Each run has a fresh context and predictor.

import * as host from "node-llama-cpp";
import {createSpeculativeSequence, DraftSequenceTokenPredictor} from "../index.js";
import {createPreparedContext} from "../speculation/room.js";
import {measure, type Measurement, type Setup} from "./measure.js";
import {PerfectPredictor} from "./perfect.js";
import type {Request} from "./prompts.js";

export interface Arm {
  label: string;
  /** What it cannot run without, if anything. */
  needs?: "a draft model" | "a draft model or a head" | undefined;
  /** @param plain Plain decoding's answer to the same prompt. */
  run(setup: Setup, prompt: Request, plain?: Measurement): Promise<Measurement>;
}

interface Parts {
  context: host.LlamaContext;
  draftModelPath: string | undefined;
  memory: Setup["memory"];
  /** The answer on foretoken's kernels, whose rounding is not plain decoding's. */
  ourAnswer(): Promise<host.Token[]>;
  /** Loads the draft model with the host, for the length of this run. */
  hostDraft(): Promise<host.LlamaContextSequence>;
}

function arm(
  label: string,
  {needs, isPrepared}: Pick<Arm, "needs"> & {isPrepared?: boolean},
  open: (parts: Parts) => Promise<host.LlamaContextSequence>,
): Arm {
  return {
    label,
    needs,
    async run(setup, prompt) {
      const {model, draftPath, memory, contextSize} = setup;
      const context = await (isPrepared
        ? createPreparedContext(model, {draftModelPath: draftPath}, {contextSize})
        : model.createContext({contextSize}));
      let draftModel: host.LlamaModel | undefined;
      const hostDraft = async () => {
        draftModel = await model.llama.loadModel({modelPath: draftPath ?? ""});
        return (await draftModel.createContext({contextSize})).getSequence();
      };
      const ourAnswer = async () => (await ARMS.retrieval.run(setup, prompt)).answerTokens;
      try {
        return await measure(
          await open({context, draftModelPath: draftPath, memory, ourAnswer, hostDraft}),
          setup,
          prompt,
        );
      } finally {
        await context.dispose();
        await draftModel?.dispose();
      }
    },
  };
}

export const ARMS = {
  plain: arm("Plain decoding", {}, async ({context}) => context.getSequence()),
  "host-draft": arm("node-llama-cpp, draft model", {needs: "a draft model"}, async ({context, hostDraft}) =>
    context.getSequence({tokenPredictor: new host.DraftSequenceTokenPredictor(await hostDraft())}),
  ),
  "host-lookup": arm("node-llama-cpp, input lookup", {}, async ({context}) =>
    context.getSequence({tokenPredictor: new host.InputLookupTokenPredictor()}),
  ),
  "drop-in": arm("foretoken, drop-in predictor", {needs: "a draft model"}, async ({context, hostDraft}) => {
    const sequence = context.getSequence({tokenPredictor: new DraftSequenceTokenPredictor(await hostDraft())});
    // What is timed is its second request. In the first it loads its model and adopts the sequence.
    await sequence.evaluateWithoutGeneratingNewTokens(context.model.tokenize("."));
    await sequence.clearHistory();
    return sequence;
  }),
  retrieval: arm("foretoken, no draft model", {isPrepared: true}, ({context}) =>
    createSpeculativeSequence(context, {draftHead: false}),
  ),
  foretoken: arm(
    "foretoken, draft model",
    {needs: "a draft model or a head", isPrepared: true},
    ({context, draftModelPath}) => createSpeculativeSequence(context, {draftModelPath}),
  ),
  memory: arm("foretoken, with memory", {isPrepared: true}, ({context, draftModelPath, memory}) =>
    createSpeculativeSequence(context, {draftModelPath, memory}),
  ),
  perfect: arm("Perfect predictor", {isPrepared: true}, async ({context, ourAnswer}) =>
    createSpeculativeSequence(context, {tokenPredictor: new PerfectPredictor(await ourAnswer())}),
  ),
};
