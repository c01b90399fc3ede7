// The ways of decoding that the benchmark compares. Each run has a fresh context and predictor.

import * as host from "node-llama-cpp";
import {createSpeculativeSequence, DraftSequenceTokenPredictor} from "../index.js";
import {measure, type Measurement, type Setup} from "./measure.js";
import {PerfectPredictor} from "./perfect.js";
import type {Request} from "./prompts.js";

export interface Arm {
  label: string;
  needsDraft: boolean;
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

function arm(label: string, needsDraft: boolean, open: (parts: Parts) => Promise<host.LlamaContextSequence>): Arm {
  return {
    label,
    needsDraft,
    async run(setup, prompt) {
      const {model, draftPath, memory, contextSize} = setup;
      const context = await model.createContext({contextSize});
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
  plain: arm("Plain decoding", false, async ({context}) => context.getSequence()),
  "host-draft": arm("node-llama-cpp, draft model", true, async ({context, hostDraft}) =>
    context.getSequence({tokenPredictor: new host.DraftSequenceTokenPredictor(await hostDraft())}),
  ),
  "host-lookup": arm("node-llama-cpp, input lookup", false, async ({context}) =>
    context.getSequence({tokenPredictor: new host.InputLookupTokenPredictor()}),
  ),
  "drop-in": arm("foretoken, drop-in predictor", true, async ({context, hostDraft}) => {
    const sequence = context.getSequence({tokenPredictor: new DraftSequenceTokenPredictor(await hostDraft())});
    // What is timed is its second request. In the first it loads its model and adopts the sequence.
    await sequence.evaluateWithoutGeneratingNewTokens(context.model.tokenize("."));
    await sequence.clearHistory();
    return sequence;
  }),
  retrieval: arm("foretoken, no draft model", false, ({context}) => createSpeculativeSequence(context)),
  foretoken: arm("foretoken, draft model", true, ({context, draftModelPath}) =>
    createSpeculativeSequence(context, {draftModelPath}),
  ),
  memory: arm("foretoken, with memory", false, ({context, draftModelPath, memory}) =>
    createSpeculativeSequence(context, {draftModelPath, memory}),
  ),
  perfect: arm("Perfect predictor", false, async ({context, ourAnswer}) =>
    createSpeculativeSequence(context, {tokenPredictor: new PerfectPredictor(await ourAnswer())}),
  ),
};
