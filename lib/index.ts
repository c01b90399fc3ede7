export {DraftSequence, loadDraftSequence, type LoadDraftSequenceOptions} from "./draft/draft-sequence.js";
export type {DraftEvaluateOptions} from "./draft/options.js";
export type {AnyDraftSequence} from "./draft/source.js";
export {type ErrorCode, type ForetokenError, isForetokenError} from "./errors.js";
export type {HeadName} from "./head/file.js";
export type {Arithmetic, KernelsOption} from "./host/kernels.js";
export type {ContextNotes} from "./host/notes.js";
export {type Logger, type LogLevel, setLogger} from "./logger.js";
export type {PromptCacheOption} from "./loop/prompt-cache.js";
export {type DraftMemory, type DraftMemoryOptions, type MemoryOption, openDraftMemory} from "./memory.js";
export {AdaptiveTokenPredictor, type AdaptiveTokenPredictorOptions, predictorOf} from "./predictors/adaptive.js";
export {DraftSequenceTokenPredictor, type DraftSequenceTokenPredictorOptions} from "./predictors/draft-sequence.js";
export type {PredictorOptions, ResetOptions} from "./predictors/engine.js";
export {NgramTokenPredictor, type NgramTokenPredictorOptions} from "./predictors/ngram.js";
export {
  createTokenPredictor,
  type DraftModelSpeculation,
  type NgramSpeculation,
  type ProtoInteger,
  type SpeculativeDecodingSpec,
} from "./predictors/spec.js";
export type {AnswerStats, DraftCounts, DraftedToken, DraftSource, PredictorStats} from "./predictors/stats.js";
export type {CustomStage} from "./sampling/custom-stage.js";
export {type LogitBias, SamplerChain} from "./sampling/sampler-chain.js";
export {
  type TokenColumns,
  type TokenData,
  TokenDataArray,
  type TokenDataInit,
  type TokenDataSource,
} from "./sampling/token-data-array.js";
export type {VocabularySource} from "./sampling/vocabulary.js";
export {
  createSpeculativeSequence,
  type SpeculativeSequence,
  type SpeculativeSequenceOptions,
} from "./speculation/create.js";
export {enableSpeculation} from "./speculation/enable.js";
export type {SpeculationOptions} from "./speculation/setup.js";
export type {Speculation} from "./speculation/speculation.js";
