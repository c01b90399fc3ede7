import type {LlamaContext, LlamaContextSequence, TokenPredictor} from "node-llama-cpp";
import {checkLoadOptions, checkObject, invalid} from "./checks.js";
import {DraftSequence, type LoadDraftSequenceOptions} from "./draft/draft-sequence.js";
import {checkDraftFits} from "./draft/source.js";
import {codedError, disposedError, inUseError} from "./errors.js";
import {missingInternals, SequenceInternals} from "./host/internals/sequence.js";
import {checkKernelsOption, conflictError, ContextKernels, type KernelsOption, type Lease} from "./host/kernels.js";
import {threadsOf} from "./host/threads.js";
import {log} from "./logger.js";
import {PredictorGuard} from "./loop/guard.js";
import {loopLinks} from "./loop/link.js";
import {VerificationLoop} from "./loop/loop.js";
import {checkOptions} from "./options.js";
import {AdaptiveTokenPredictor} from "./predictors/adaptive.js";
import {EnginePredictor} from "./predictors/engine.js";

/** A longer history adds little to a small model's guesses, and makes each of its steps dearer. */
const LONGEST_DRAFT_CONTEXT = 4096;

const OPTIONS = [
  "draftModelPath",
  "tokenPredictor",
  "signal",
  "onLoadProgress",
  "kernels",
  "contextShift",
  "checkpoints",
] as const;

/** The latest speculative sequence of each predictor. */
const owners = new WeakMap<TokenPredictor, LlamaContextSequence>();

/** The options of the host's `context.getSequence`, and a draft model. */
export interface SpeculativeSequenceOptions<Predictor extends TokenPredictor = TokenPredictor>
  extends
    Omit<NonNullable<Parameters<LlamaContext["getSequence"]>[0]>, "tokenPredictor">,
    Pick<LoadDraftSequenceOptions, "signal" | "onLoadProgress">,
    KernelsOption {
  /**
   * A GGUF file of a small model with the target's vocabulary. It runs on the target's kind of device,
   * and is disposed with the sequence. Default: none, so drafts come from the text alone.
   */
  draftModelPath?: string | undefined;
  /** Any predictor, in place of `draftModelPath`. It is disposed with the sequence. Default: an `AdaptiveTokenPredictor`. */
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
    draftModelPath,
    tokenPredictor: given,
    signal,
    onLoadProgress,
    kernels,
    ...sequenceOptions
  } = checkOptions("createSpeculativeSequence", options, OPTIONS);
  checkLoadOptions(options);
  if (options.contextShift !== undefined) checkObject("contextShift", options.contextShift);
  checkObject("checkpoints", options.checkpoints ?? {});
  if (typeof context?.getSequence !== "function") throw invalid("context", "a LlamaContext", context);
  checkHasRoom(context);
  if (given !== undefined) checkPredictor(given, context, draftModelPath);
  const wantsKernels = kernelsWish(checkKernelsOption(kernels), given);
  ContextKernels.of(context).check(wantsKernels);
  signal?.throwIfAborted();

  const tokenPredictor = given ?? (await defaultPredictor(context, draftModelPath, {signal, onLoadProgress}));
  let lease: Lease | undefined;
  try {
    checkHasRoom(context);
    lease = ContextKernels.of(context).join(wantsKernels);
    const guard = new PredictorGuard(tokenPredictor);
    const sequence = context.getSequence({...sequenceOptions, tokenPredictor: guard});
    guard.hideOn(sequence);
    owners.set(tokenPredictor, sequence);
    sequence.onDispose.createOnceListener(lease.release);
    installLoop(sequence, tokenPredictor, guard);
    if (tokenPredictor instanceof EnginePredictor) tokenPredictor.meet(sequence);
    else guard.coverInputTokens(sequence);
    return sequence as SpeculativeSequence<Predictor>;
  } catch (error) {
    lease?.release();
    if (!given) await tokenPredictor.dispose();
    throw error;
  }
}

function checkHasRoom(context: LlamaContext): void {
  if (context.disposed) throw disposedError("context");
  if (context.sequencesLeft > 0) return;
  const message = `No sequences left: the context has ${context.totalSequences}. Dispose one, or create the context with more sequences.`;
  throw codedError("ERR_LIMIT_EXCEEDED", message);
}

function kernelsWish(option: boolean | undefined, predictor: TokenPredictor | undefined): boolean {
  const ofPredictor = predictor instanceof EnginePredictor ? predictor.kernelsOption : undefined;
  if (option !== undefined && ofPredictor === !option) throw conflictError(option, "the tokenPredictor");
  return option ?? ofPredictor ?? true;
}

function checkPredictor(predictor: TokenPredictor, context: LlamaContext, draftModelPath: unknown): void {
  if (draftModelPath !== undefined)
    throw codedError(
      "ERR_INVALID_ARGUMENT",
      "Give draftModelPath or tokenPredictor, not both: a predictor brings its own model.",
    );
  for (const method of ["reset", "pushTokens", "predictTokens", "stop", "dispose"] as const)
    if (typeof predictor?.[method] !== "function")
      throw invalid("tokenPredictor", `a TokenPredictor, with ${method}()`, predictor);
  if ("disposed" in predictor && predictor.disposed === true) throw disposedError("tokenPredictor");
  const owner = predictor instanceof EnginePredictor ? predictor.owner : owners.get(predictor);
  if (owner && !owner.disposed && !owner.context.disposed) throw inUseError();
  if ("draftSequence" in predictor) checkDraftFits(predictor.draftSequence, context.model);
}

async function defaultPredictor(
  context: LlamaContext,
  modelPath: string | undefined,
  options: Pick<LoadDraftSequenceOptions, "signal" | "onLoadProgress">,
): Promise<AdaptiveTokenPredictor> {
  if (modelPath === undefined) return new AdaptiveTokenPredictor();
  const contextSize = Math.min(context.contextSize, LONGEST_DRAFT_CONTEXT);
  const draftSequence = await DraftSequence.open(
    {...options, modelPath, contextSize, threads: threadsOf(context)},
    true,
  );
  try {
    checkDraftFits(draftSequence, context.model);
    await draftSequence.backendFor(context.model);
    checkDraftFits(draftSequence, context.model);
    options.signal?.throwIfAborted();
  } catch (error) {
    await draftSequence.dispose();
    throw error;
  }
  return new AdaptiveTokenPredictor({draftSequence}).owning(draftSequence);
}

function installLoop(sequence: LlamaContextSequence, predictor: TokenPredictor, guard: PredictorGuard): void {
  const missing = missingInternals(sequence);
  if (missing.length > 0) {
    const fallbackReason = `This version of node-llama-cpp lacks ${missing.join(", ")}, so its own loop runs, which accepts one drafted token a round.`;
    log("warn", fallbackReason);
    loopLinks.set(sequence, {fallbackReason});
    return;
  }
  const host = new SequenceInternals(sequence);
  const loop = new VerificationLoop(host, predictor, guard);
  host.install(loop);
  loopLinks.set(sequence, loop);
}
