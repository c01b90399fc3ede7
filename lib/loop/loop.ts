import type {ContextShiftOptions, LlamaContext, SequenceEvaluateOptions, Token, TokenPredictor} from "node-llama-cpp";
import {isToken} from "../checks.js";
import {GrammarCursor} from "../host/grammar.js";
import type {Decode, GenerationOptions, Hooks, SequenceInternals} from "../host/internals/sequence.js";
import {vocabularySize} from "../host/vocabulary.js";
import {Batch} from "./batch.js";
import {splitCallbacks} from "./callbacks.js";
import type {PredictorGuard} from "./guard.js";
import type {LoopLink, LoopObserver} from "./link.js";
import {roomForDraft} from "./room.js";
import {Verifier} from "./verifier.js";

/** The steps without drafts after logits were lost to another sequence. Each loss doubles it. */
const FIRST_REST = 8;

interface Generation {
  /** As the predictor gets them. */
  options: SequenceEvaluateOptions;
  /** Why the predictor is out of use for the rest of it. */
  fault?: string;
  restingSteps: number;
  nextRest: number;
}

/** The number of loops on each context that are in the middle of a step. */
const busyLoops = new WeakMap<LlamaContext, number>();

/** Runs the host's plain loop, and asks the predictor for a draft whenever that needs a pass of the target. */
export class VerificationLoop implements Hooks, LoopLink {
  observer: LoopObserver | undefined;
  pauseReason: string | undefined;
  readonly #host: SequenceInternals;
  readonly #predictor: TokenPredictor;
  readonly #guard: PredictorGuard;
  readonly #verifier: Verifier;
  readonly #generations = new WeakMap<ContextShiftOptions, Generation>();
  /** The generation that the predictor is following. */
  #current: Generation | undefined;
  #wasShared = false;

  constructor(host: SequenceInternals, predictor: TokenPredictor, guard: PredictorGuard) {
    this.#host = host;
    this.#guard = guard;
    this.#predictor = predictor;
    this.#verifier = new Verifier(host, this, () => void this.#ask(() => predictor.stop(true)));
  }

  async *generate(options: GenerationOptions, plain: (options: GenerationOptions) => AsyncGenerator): AsyncGenerator {
    const {target, predictor} = splitCallbacks(options, this.#host.sequence.model);
    const generation: Generation = {options: predictor, restingSteps: 0, nextRest: FIRST_REST};
    this.#generations.set(options.contextShift, generation);
    try {
      yield* plain(target);
    } finally {
      if (this.#current === generation) {
        void this.#ask(() => this.#predictor.stop());
        this.#current = undefined;
        await this.#verifier.settle();
      }
    }
  }

  withoutDrafts<T>(action: () => Promise<T>): Promise<T> {
    return this.#verifier.withoutDrafts(action);
  }

  async decode(request: Decode): Promise<unknown[]> {
    const generation = this.#generations.get(request.shift);
    if (!generation) return this.withoutDrafts(() => this.#host.decode(request));

    const {context} = this.#host.sequence;
    busyLoops.set(context, (busyLoops.get(context) ?? 0) + 1);
    try {
      return await this.#step(generation, request);
    } finally {
      busyLoops.set(context, (busyLoops.get(context) ?? 1) - 1);
    }
  }

  async #step(generation: Generation, request: Decode): Promise<unknown[]> {
    if (this.#isFollowing(generation)) {
      void this.#ask(() => this.#predictor.pushTokens([...request.tokens]));
      if (this.#verifier.expects(request)) {
        const result = await this.#verifier.continue(request);
        if (result) return result;
        generation.restingSteps = generation.nextRest;
        generation.nextRest *= 2;
      }
    }
    await this.#verifier.settle();
    if (!this.#isFollowing(generation)) await this.#reset(generation, request.tokens);

    // Drafts behind a prompt would delay the first token, and could be split off into another batch.
    const room = request.tokens.length === 1 ? this.#room : 0;
    this.pauseReason = this.#whyPause(generation);
    generation.restingSteps--;
    const isRound = room > 0 && this.pauseReason === undefined;
    const predicted = isRound ? await this.#ask(() => this.#predictor.predictTokens()) : undefined;
    const start = performance.now();
    const prepared = await this.#prepare(generation, predicted, room);
    const draft = this.#verifier.isReady ? prepared : [];

    const batch = new Batch(this.#host, draft.length > 0 ? undefined : request.meter);
    const result =
      draft.length > 0
        ? await this.#verifier.start(request, draft, batch)
        : await this.#host.decode({...request, meter: batch});
    this.#wasShared = batch.isShared || this.#host.batches.queuedDecodes > 0;
    if (isRound && !this.#wasShared) this.observer?.verified(1 + draft.length, performance.now() - start);
    return result;
  }

  /** A draft ends before the host's next checkpoint, which must hold real tokens alone. */
  get #room(): number {
    const {context, nextTokenIndex} = this.#host.sequence;
    const length = nextTokenIndex + 1;
    return Math.min(roomForDraft(context, length), this.#host.nextCheckpointLength - 1 - length);
  }

  #isFollowing(generation: Generation): boolean {
    return this.#current === generation && !this.#host.isPredictorStale;
  }

  async #reset(generation: Generation, tokens: Token[]): Promise<void> {
    const {sequence: targetSequence} = this.#host;
    const stateTokens = [...targetSequence.contextTokens, ...tokens];
    this.#current = generation;
    this.#host.isPredictorStale = false;
    // Lets generations that start together see each other.
    await Promise.resolve();
    this.pauseReason = this.#whyPause(generation);
    await this.#ask(() => this.#predictor.reset({targetSequence, stateTokens, evaluateOptions: generation.options}));
  }

  #whyPause({fault, restingSteps}: Generation): string | undefined {
    if (fault !== undefined) return fault;
    if (
      this.#wasShared ||
      this.#host.batches.queuedDecodes > 0 ||
      (busyLoops.get(this.#host.sequence.context) ?? 0) > 1
    )
      return "Other sequences are generating on this context, and batching them is faster than drafting.";
    if (restingSteps > 0) return "Other sequences have been decoding on this context in the middle of drafts.";
    return undefined;
  }

  /** The part of a prediction that the target could accept, with the target ready to take it back. */
  async #prepare(generation: Generation, predicted: unknown, room: number): Promise<Token[]> {
    if (!Array.isArray(predicted) || predicted.length === 0 || !this.#isFollowing(generation)) return [];
    const {model} = this.#host.sequence;
    const grammar = GrammarCursor.of(model, generation.options.grammarEvaluationState);
    const draft: Token[] = predicted.slice(0, room);
    const end = draft.findIndex(
      (token) => !isToken(token, vocabularySize(model)) || model.isEogToken(token) || grammar?.advance(token) === false,
    );
    if (end >= 0) draft.length = end;
    if (draft.length > 0) await this.#host.takeCheckpoint();
    return draft;
  }

  /** Calls the predictor, at once. Whatever goes wrong in it costs only the drafts of this generation. */
  async #ask<T>(call: () => T): Promise<Awaited<T> | undefined> {
    const generation = this.#current;
    if (!generation || generation.fault !== undefined) return undefined;
    try {
      return await call();
    } catch (error) {
      this.pauseReason = generation.fault = this.#guard.report(error);
      return undefined;
    }
  }
}
