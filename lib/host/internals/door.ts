// The native objects behind a context.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeDoor} from "../../../index.js";
import {native} from "../../native.js";
import {bindingsOf, nativeContextOf} from "./context.js";
import {lacking} from "./lacking.js";
import {nativeModelOf} from "./natives.js";
import {wrap} from "./replace.js";

export interface FoundDoor {
  native: NativeDoor;
  /** `around` must call `decode` once. */
  aroundEachBatch(around: (decode: () => unknown) => Promise<unknown>): void;
  afterFree(listener: () => void): void;
  /** Whether one of the host's threads is sampling, once `aroundEachBatch` has been called. */
  isSampling(): boolean;
}

/** It cannot crash, and changes nothing. Throws the reason if it finds no way in. */
export function findDoor(owner: LlamaContext): FoundDoor {
  const context = nativeContextOf(owner);
  const model = nativeModelOf(owner.model);
  const isOf = (name: "AddonContext" | "AddonModel", value: unknown) =>
    Object.getPrototypeOf(value ?? {}) === bindingsOf(owner.model)?.[name]?.prototype;
  const isKnown = isOf("AddonContext", context) && isOf("AddonModel", model);
  if (owner.disposed || !isKnown || lacking(context, "function", ["decodeBatch", "sampleToken", "dispose"]).length > 0)
    throw new Error("The context is disposed, or its native objects are not those that foretoken knows.");
  let sampling = 0;
  return {
    native: new native.NativeDoor(context, model, owner.batchSize, owner.totalSequences),
    aroundEachBatch(around) {
      wrap(context, "decodeBatch", around);
      wrap(context, "sampleToken", async (sample) => {
        sampling++;
        try {
          return await sample();
        } finally {
          sampling--;
        }
      });
    },
    isSampling: () => sampling > 0,
    afterFree: (listener) => wrap(context, "dispose", (dispose) => Promise.resolve(dispose()).then(listener)),
  };
}
