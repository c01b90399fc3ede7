import type {Llama, LlamaContext, LlamaContextSequence} from "node-llama-cpp";

/**
 * Runs `cleanUp` when the owner is disposed. The function that this returns runs it sooner, and the owner then no
 * longer holds it: an owner may outlive any number of speculations.
 */
export function atEndOf<T>(owner: Llama | LlamaContext | LlamaContextSequence, cleanUp: () => T): () => T {
  const listener = owner.onDispose.createOnceListener(() => void cleanUp());
  return () => {
    listener.dispose();
    return cleanUp();
  };
}
