const CODES = [
  "ERR_ALREADY_ENABLED",
  "ERR_BAD_MODEL_FILE",
  "ERR_CANCELLED",
  "ERR_CHAIN_IN_USE",
  "ERR_CONTEXT_CREATION",
  "ERR_DISPOSED",
  "ERR_DRAFT_FAILED",
  "ERR_FORBIDDEN_TOKEN",
  "ERR_HEAD_MISMATCH",
  "ERR_INVALID_ARGUMENT",
  "ERR_INVALID_CANDIDATES",
  "ERR_INVALID_GRAMMAR",
  "ERR_INVALID_SPEC",
  "ERR_KERNELS_CONFLICT",
  "ERR_LIMIT_EXCEEDED",
  "ERR_MEMORY_FILE",
  "ERR_NOTHING_SELECTED",
  "ERR_OUT_OF_VRAM",
  "ERR_PREDICTOR_IN_USE",
  "ERR_SAMPLER_FAILED",
  "ERR_UNSUPPORTED_CPU",
  "ERR_UNSUPPORTED_MODEL",
  "ERR_UNSUPPORTED_PLATFORM",
  "ERR_VOCABULARY_MISMATCH",
] as const;

/** The stable `code` of every error that foretoken throws. */
export type ErrorCode = (typeof CODES)[number];

/** An `Error` whose message names the cause and the remedy. */
export interface ForetokenError extends Error {
  /** What went wrong. It stays the same across releases; the message may not. */
  code: ErrorCode;
}

/** Whether this is an error with one of foretoken's codes, or with the given one. */
export function isForetokenError(error: unknown, code?: ErrorCode): error is ForetokenError {
  return error instanceof Error && hasCode(error, ...(code === undefined ? CODES : [code]));
}

export function codedError(code: ErrorCode, message: string, options?: ErrorOptions): ForetokenError {
  return Object.assign(new Error(message, options), {code});
}

export function disposedError(what: string): ForetokenError {
  return codedError("ERR_DISPOSED", `The ${what} is disposed. Create a new one.`);
}

export function inUseError(): ForetokenError {
  const message = "The tokenPredictor is in use by another sequence. Give each sequence a predictor of its own.";
  return codedError("ERR_PREDICTOR_IN_USE", message);
}

export function hasCode(error: unknown, ...codes: ErrorCode[]): boolean {
  return codes.some((code) => (error as Partial<ForetokenError> | undefined)?.code === code);
}

export function messageOf(error: unknown): string {
  return error instanceof Error ? error.message : String(error);
}
