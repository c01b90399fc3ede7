import type {LlamaContext} from "node-llama-cpp";

/**
 * The longest draft after a state of this length that fits one batch with the state's last token. One more
 * could make the host shift its context earlier than plain decoding does.
 */
export function roomForDraft({contextSize, batchSize}: LlamaContext, stateLength: number): number {
  return Math.max(0, Math.min(contextSize - 1 - stateLength, batchSize - 1));
}
