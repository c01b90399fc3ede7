import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {checkObject, invalid} from "../checks.js";
import {codedError, disposedError} from "../errors.js";
import {plainSequence, type SequenceOptions} from "../host/new-sequences.js";
import {checkOptions} from "../options.js";
import type {AdaptiveTokenPredictor} from "../predictors/adaptive.js";
import {EnginePredictor} from "../predictors/engine.js";
import {checkPredictor, Setup, SETUP_OPTIONS, type SpeculationOptions} from "./setup.js";

const OPTIONS = [...SETUP_OPTIONS, "tokenPredictor", "contextShift", "checkpoints"] as const;

/** The options of the host's `context.getSequence`, and what to draft from. */
export interface SpeculativeSequenceOptions<Predictor extends TokenPredictor = AdaptiveTokenPredictor>
  extends Omit<SequenceOptions, "tokenPredictor">, SpeculationOptions {
  /** Any predictor, in place of `draftModelPath` and `memory`. It is disposed with the sequence. Default: an `AdaptiveTokenPredictor`. */
  tokenPredictor?: Predictor | undefined;
}

/** One of the host's sequences, whose `tokenPredictor` is known to be there. */
export type SpeculativeSequence<Predictor extends TokenPredictor = AdaptiveTokenPredictor> = LlamaContextSequence & {
  readonly tokenPredictor: Predictor;
};

/** Takes a sequence from the context, like `context.getSequence`, whose generation checks whole drafts in one pass. */
export async function createSpeculativeSequence<Predictor extends TokenPredictor = AdaptiveTokenPredictor>(
  context: LlamaContext,
  options: SpeculativeSequenceOptions<Predictor> = {},
): Promise<SpeculativeSequence<Predictor>> {
  const {
    tokenPredictor: given,
    contextShift,
    checkpoints,
  } = checkOptions("createSpeculativeSequence", options, OPTIONS);
  if (contextShift !== undefined) checkObject("contextShift", contextShift);
  checkObject("checkpoints", checkpoints ?? {});
  if (typeof context?.getSequence !== "function") throw invalid("context", "a LlamaContext", context);
  const check = () => {
    checkHasRoom(context);
    if (given !== undefined) checkPredictor(given);
  };

  check();
  const setup = await Setup.load(context, options, given);
  try {
    check();
    const {sequence} = setup.apply(given, (tokenPredictor) =>
      plainSequence(context, {contextShift, checkpoints, tokenPredictor}),
    );
    // The first answer should not have to wait for the table of costs.
    if (sequence.tokenPredictor instanceof EnginePredictor) {
      const {client} = sequence.tokenPredictor;
      await client.attach()?.catch(() => {});
      await client.findCosts();
    }
    return sequence as SpeculativeSequence<Predictor>;
  } finally {
    setup.leave();
  }
}

function checkHasRoom(context: LlamaContext): void {
  if (context.disposed) throw disposedError("context");
  if (context.sequencesLeft > 0) return;
  const message = `No sequences left: the context has ${context.totalSequences}. Dispose one, or create the context with more sequences.`;
  throw codedError("ERR_LIMIT_EXCEEDED", message);
}
