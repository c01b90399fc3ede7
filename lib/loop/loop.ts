import type {ContextShiftOptions, SequenceEvaluateOptions, Token, TokenPredictor} from "node-llama-cpp";
import {isToken} from "../checks.js";
import {GrammarCursor} from "../host/grammar.js";
import {
  type Decode,
  type GenerationOptions,
  type Hooks,
  laneOf,
  type SequenceInternals,
  tokenOf,
} from "../host/internals/sequence.js";
import {vocabularySize} from "../host/vocabulary.js";
import type {EngineClient} from "../predictors/engine-client.js";
import {splitCallbacks, type SplitOptions} from "./callbacks.js";
import type {PredictorGuard} from "./guard.js";
import {chooseGreedily} from "./greedy.js";
import type {LoopLink} from "./link.js";
import {Passes, USUAL_SPARE} from "./passes.js";
import type {PromptCache} from "./prompt-cache.js";
import {PromptReader} from "./prompt.js";
import {roomForDraft} from "./room.js";
import {Verifier} from "./verifier.js";

/** The steps without drafts after logits were lost to a sequence without the loop. Each loss doubles it. */
const FIRST_REST = 8;
/** A prompt of up to this many tokens, such as the result of a function, takes a draft along. */
const LONGEST_OPENING = 48;

interface Generation {
  /** As the predictor gets them. */
  options: SequenceEvaluateOptions;
  liveGrammar: SplitOptions<unknown>["liveGrammar"];
  /** As the host's sampler gets them, unless that has to tell more than the token. */
  samplerOptions: SequenceEvaluateOptions | undefined;
  /** Why the predictor is out of use for the rest of it. */
  fault?: string;
  restingSteps: number;
  nextRest: number;
  /** Which of the context's passes was its latest. */
  pass?: number;
}

/** Runs the host's plain loop, and takes a draft along whenever that needs a pass of the target. */
export class VerificationLoop implements Hooks, LoopLink {
  client: EngineClient | undefined;
  pauseReason: string | undefined;
  /** The generation that the predictor is following. */
  generation: Generation | undefined;
  cachedTokens = 0;
  readonly #host: SequenceInternals;
  readonly #reader: PromptReader;
  readonly #predictor: TokenPredictor;
  readonly #guard: PredictorGuard;
  readonly #verifier: Verifier;
  readonly #passes: Passes;
  readonly #lane: number;
  readonly #generations = new WeakMap<ContextShiftOptions, Generation>();
  /** How many more tokens the latest pass could have taken for little. */
  #spare = USUAL_SPARE;

  constructor(
    host: SequenceInternals,
    predictor: TokenPredictor,
    guard: PredictorGuard,
    readonly isAdopted: boolean,
    promptCache: PromptCache | undefined,
  ) {
    this.#host = host;
    this.#guard = guard;
    this.#predictor = predictor;
    this.#passes = Passes.of(host.sequence.context);
    this.#reader = new PromptReader(host, this.#passes, promptCache);
    this.#lane = laneOf(host.sequence);
    this.#verifier = new Verifier(host, this, () => void this.#ask(() => predictor.stop(true)));
  }

  async *generate(
    options: GenerationOptions,
    wantsMetadata: boolean,
    plain: (options: GenerationOptions) => AsyncGenerator,
  ): AsyncGenerator {
    const {target, predictor, liveGrammar} = splitCallbacks(options, this.#host.sequence.model);
    const samplerOptions = wantsMetadata ? undefined : target;
    const generation: Generation = {
      options: predictor,
      liveGrammar,
      samplerOptions,
      restingSteps: 0,
      nextRest: FIRST_REST,
    };
    this.#generations.set(options.contextShift, generation);
    this.#passes.gathering.begin(this.#lane);
    try {
      yield* plain(target);
    } finally {
      this.#passes.excuse(this.#lane);
      if (this.generation === generation) {
        this.generation = undefined;
        void this.#ask(() => this.#predictor.stop(), generation);
        await this.#verifier.settle();
      }
    }
  }

  withoutDrafts<T>(action: () => Promise<T>): Promise<T> {
    return this.#verifier.withoutDrafts(action);
  }

  /** Lets the cache hold no draft ever again. */
  retire(): Promise<void> {
    return this.#verifier.retire();
  }

  async decode(request: Decode): Promise<unknown[]> {
    const generation = this.#generations.get(request.shift);
    if (!generation) return this.withoutDrafts(() => this.#read(request, false));
    this.#passes.gathering.enter(this.#lane);
    try {
      const result = await this.#step(generation, {
        ...request,
        sample: chooseGreedily(this.#host, generation.samplerOptions, request.sample),
      });
      const token = tokenOf(result[request.tokens.length - 1]);
      if (isToken(token) && !this.#host.sequence.model.isEogToken(token as Token))
        this.client?.answer.sampled(token as Token);
      return result;
    } finally {
      this.#passes.gathering.leave(this.#lane);
    }
  }

  async #step(generation: Generation, request: Decode): Promise<unknown[]> {
    if (this.#isFollowing(generation)) {
      void this.#ask(() => this.#predictor.pushTokens([...request.tokens]));
      if (this.#verifier.expects(request)) {
        const result = await this.#verifier.continue(request);
        if (result) return result;
        if (generation.pass === this.#passes.count) generation.restingSteps = (generation.nextRest *= 2) / 2;
      }
    }
    const isRound = request.tokens.length === 1 && this.#isFollowing(generation) && !this.#needsShift(request);
    const mayCarry = isRound && this.#host.isRecurrent && this.#room > 0;
    await (mayCarry ? this.#verifier.leaveDraft() : this.#verifier.settle());
    const isNew = !this.#isFollowing(generation);
    if (isNew) await this.#verifier.settle();
    if (isNew) await this.#aside(() => this.#reset(generation, request));
    const isAsked = this.client?.parts.predictor === this.#predictor && this.client.parts.isUnchanged();
    this.pauseReason = this.#whyPause(generation, isAsked);
    generation.restingSteps--;
    if (isAsked) this.client?.setGrammar(generation.liveGrammar());
    if (isNew || !isRound) {
      const result = await (isNew && isAsked && this.#mayOpen(request)
        ? this.#open(generation, request)
        : this.#read(request, true));
      this.client?.parts.tally.pass();
      return result;
    }

    const canDraft = this.#room > 0 && this.pauseReason === undefined;
    const own = canDraft && !isAsked ? await this.#aside(() => this.#ask(() => this.#predictor.predictTokens())) : [];
    const room = this.#passes.hasOutsiders ? 0 : this.#room;
    // Tokens that a recurrent target owes go into this pass. If they are many, a draft beside them could lose them again.
    const [{owed}, {batchSize}] = [this.#verifier, this.#host.sequence.context];
    const roomAlone = owed > this.#spare ? 0 : Math.max(0, Math.min(room, batchSize - 1 - owed));
    return this.#passes.join({
      lane: this.#lane,
      work: {kind: "Token", roomAlone, roomShared: room},
      client: this.client,
      isAsked: canDraft && isAsked,
      prepare: () => (this.#verifier.owed > 0 ? this.#verifier.settle() : undefined),
      decode: (share) => {
        [generation.pass, this.#spare] = [this.#passes.count, share.spare];
        const draft = this.#usablePart(generation, isAsked || !share.isAlone ? share.draft : own);
        if (share.isAlone && owed > 0) draft.splice(roomAlone);
        return this.#verifier.start(request, {...share, draft, padded: Math.min(share.padded, this.#room)});
      },
    });
  }

  /**
   * Whether a draft from text may follow this prompt. A longer one gains too little by that. Where there are checkpoints, a
   * chat takes one after its first token, which would cost the draft.
   */
  #mayOpen(request: Decode): boolean {
    const [{sequence}, {length}] = [this.#host, request.tokens];
    const isFree =
      this.pauseReason === undefined && this.#isAlone && !sequence.needsCheckpoints && !this.#reader.startsWithCache;
    const fits = length <= LONGEST_OPENING && !this.#needsShift(request) && this.#room >= length;
    return isFree && fits && this.client?.parts.config.retrieves === true;
  }

  #open(generation: Generation, request: Decode): Promise<unknown[]> {
    const size = request.tokens.length;
    return this.#passes.join({
      lane: this.#lane,
      work: {kind: "Opening", size, room: this.#room - (size - 1)},
      client: this.client,
      isAsked: true,
      decode: (share) => {
        generation.pass = this.#passes.count;
        return this.#verifier.start(request, {
          ...share,
          draft: this.#usablePart(generation, share.draft),
          padded: 0,
          keepsShape: false,
        });
      },
    });
  }

  #read(request: Decode, isGenerating: boolean): Promise<unknown[]> {
    const decode = () => this.#host.decode(request);
    // A shift can evaluate tokens itself, and must not wait for the pass that waits for it.
    if (this.#needsShift(request)) return isGenerating ? this.#aside(decode) : decode();
    return this.#verifier.exclusively(() => this.#reader.read(request, this.client));
  }

  /** Whether no other generation is running. */
  get #isAlone(): boolean {
    return this.#passes.gathering.isAlone(this.#lane);
  }

  #needsShift({tokens}: Decode): boolean {
    const {nextTokenIndex, contextSize} = this.#host.sequence;
    return nextTokenIndex + tokens.length >= contextSize;
  }

  /** Runs what may take any time, without holding up the other sequences. */
  #aside<T>(action: () => Promise<T>): Promise<T> {
    this.#passes.excuse(this.#lane);
    return action().finally(() => this.#passes.gathering.enter(this.#lane));
  }

  /** A draft ends before the host's next checkpoint, which must hold real tokens alone. */
  get #room(): number {
    const {context, nextTokenIndex} = this.#host.sequence;
    const length = nextTokenIndex + 1;
    // Tokens that only fill a batch up would do the same harm as a draft.
    if (this.#host.window?.pauseReason) return 0;
    return Math.max(0, Math.min(roomForDraft(context, length), this.#host.nextCheckpointLength - 1 - length));
  }

  #isFollowing(generation: Generation): boolean {
    return this.generation === generation && !this.#host.isPredictorStale;
  }

  async #reset(generation: Generation, request: Decode): Promise<void> {
    const {sequence: targetSequence} = this.#host;
    const stateTokens = [...targetSequence.contextTokens, ...request.tokens];
    [this.generation, this.cachedTokens] = [generation, this.#reader.coverageOf(request)];
    this.#host.isPredictorStale = false;
    await this.#ask(() => this.#predictor.reset({targetSequence, stateTokens, evaluateOptions: generation.options}));
    this.cachedTokens = 0;
    if (generation.liveGrammar()) await this.client?.expectGrammar();
  }

  #whyPause({fault, restingSteps}: Generation, isOurs: boolean): string | undefined {
    if (fault !== undefined) return fault;
    if (this.#host.window?.pauseReason) return this.#host.window.pauseReason;
    if (this.#passes.hasOutsiders || restingSteps > 0)
      return "Other sequences of this context are decoding without foretoken, and their batches cut drafts short. Use enableSpeculation on the context.";
    if (isOurs || this.#isAlone) return undefined;
    return "Other sequences are generating, and only foretoken's own predictors draft together.";
  }

  /** The part of a prediction that the target could accept. */
  #usablePart(generation: Generation, predicted: unknown): Token[] {
    if (!Array.isArray(predicted) || predicted.length === 0 || !this.#isFollowing(generation)) return [];
    const {model} = this.#host.sequence;
    const grammar = this.client?.knowsGrammar ? undefined : GrammarCursor.of(model, generation.liveGrammar());
    const draft: Token[] = predicted.slice(0, this.#room);
    const end = draft.findIndex(
      (token) => !isToken(token, vocabularySize(model)) || model.isEogToken(token) || grammar?.advance(token) === false,
    );
    return end < 0 ? draft : draft.slice(0, end);
  }

  /** Calls the predictor, at once. Whatever goes wrong in it costs only the drafts of this generation. */
  async #ask<T>(call: () => T, generation = this.generation): Promise<Awaited<T> | undefined> {
    if (!generation || generation.fault !== undefined) return undefined;
    try {
      return await call();
    } catch (error) {
      this.pauseReason = generation.fault = this.#guard.report(error);
      return undefined;
    }
  }
}
