import type {ContextShiftOptions, LlamaContextSequence, Token} from "node-llama-cpp";

const DEFAULT_SIZE = 100;

/** A draft model's full context. */
export interface FullContext {
  tokens: Uint32Array;
  /** At least this many must go. */
  excess: number;
  capacity: number;
  /** Lends its model and context to the sequence that the user's functions see. */
  base: LlamaContextSequence;
}

/** The start and end of each range that the `contextShift` option drops. */
export async function rangesToDrop(
  full: FullContext,
  {size: sizeOption, strategy}: ContextShiftOptions = {},
): Promise<[number, number][]> {
  const {tokens, excess, capacity, base} = full;
  const sequence: LlamaContextSequence = Object.create(base, {
    contextTokens: {get: () => Array.from(tokens) as Token[]},
    nextTokenIndex: {value: tokens.length},
    contextSize: {value: capacity},
  });
  const wanted = typeof sizeOption === "function" ? await sizeOption(sequence) : (sizeOption ?? DEFAULT_SIZE);
  // The size may be inherited from a target with a much larger context.
  const size = excess - 1 + Math.max(1, Math.floor(Math.min(wanted, capacity / 2)) || 1);

  // Models lean on their first token, whatever it is.
  const ranges = typeof strategy === "function" ? await strategy({sequence, size}) : [{start: 1, end: 1 + size}];
  const bounded = (index: number) => Math.floor(Math.min(tokens.length, Math.max(0, index))) || 0;
  return ranges.map(({start, end}) => [bounded(Math.min(start, end)), bounded(Math.max(start, end))]);
}
