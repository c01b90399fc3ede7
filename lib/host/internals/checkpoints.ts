// With any predictor, the host's own loop takes a checkpoint before each token, where plain decoding takes none. After
// an erase in the middle, the host goes back to its latest checkpoint, even if that holds the erased tokens. So those
// checkpoints would change the answer, and a sequence that foretoken serves does without them.

import type {LlamaContextSequence} from "node-llama-cpp";
import {lacking} from "./lacking.js";
import {replaceMembers} from "./replace.js";

/** The host's name for them. */
const FOR_DRAFTS = "speculative";

interface Members {
  _takeCheckpoint(this: Members, name: string | undefined, most: number): Promise<void>;
  _checkpoints: {_pruneOldCheckpoints(name: string, count: number): void};
}

export function missingForCheckpoints(sequence: LlamaContextSequence): string[] {
  return [
    ...lacking(sequence, "function", ["_takeCheckpoint"]),
    ...lacking((sequence as unknown as Members)._checkpoints, "function", ["_pruneOldCheckpoints"]),
  ];
}

/** Drops those that the sequence has, and takes no more until the function that it returns is called. */
export function refuseDraftCheckpoints(sequence: LlamaContextSequence): () => void {
  const members = sequence as unknown as Members;
  const take = members._takeCheckpoint;
  members._checkpoints._pruneOldCheckpoints(FOR_DRAFTS, Infinity);
  return replaceMembers(members, {
    _takeCheckpoint(name, most) {
      return name === FOR_DRAFTS ? Promise.resolve() : take.call(this, name, most);
    },
  });
}
