import type {LlamaContextSequence} from "node-llama-cpp";

/** Told when a sequence's `clearHistory` is called, and again when the sequence is empty. */
type Listener = (moment: "called" | "done") => void;

const listenersOf = new WeakMap<LlamaContextSequence, Set<Listener>>();

/** The host tells a predictor nothing of `clearHistory`. Returns a function that stops the listening. */
export function onClearHistory(sequence: LlamaContextSequence, listener: Listener): () => void {
  const listeners = listenersOf.get(sequence) ?? watch(sequence);
  listeners.add(listener);
  return () => void listeners.delete(listener);
}

function watch(sequence: LlamaContextSequence): Set<Listener> {
  const [listeners, clear] = [new Set<Listener>(), sequence.clearHistory];
  listenersOf.set(sequence, listeners);
  sequence.clearHistory = async () => {
    listeners.forEach((listener) => listener("called"));
    await clear.call(sequence);
    listeners.forEach((listener) => listener("done"));
  };
  return listeners;
}
