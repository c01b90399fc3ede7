// The native objects behind a context.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeDoor} from "../../../index.js";
import {native} from "../../native.js";
import {lacking} from "./lacking.js";
import {type NativeMethods, wrap} from "./replace.js";

export interface FoundDoor {
  native: NativeDoor;
  /** `around` must call `decode` once. */
  aroundEachBatch(around: (decode: () => unknown) => Promise<unknown>): void;
  afterFree(listener: () => void): void;
}

/** It cannot crash, and changes nothing. Throws the reason if it finds no way in. */
export function findDoor(owner: LlamaContext): FoundDoor {
  const {_ctx: context} = owner as unknown as {_ctx: NativeMethods};
  const {_model: model} = owner.model as unknown as {_model: object};
  const {_bindings: classes} = owner.model.llama as unknown as {_bindings?: Record<string, {prototype: unknown}>};
  const isOf = (name: string, value: unknown) => Object.getPrototypeOf(value ?? {}) === classes?.[name]?.prototype;
  const isKnown = isOf("AddonContext", context) && isOf("AddonModel", model);
  if (owner.disposed || !isKnown || lacking(context, "function", ["decodeBatch", "dispose"]).length > 0)
    throw new Error("The context is disposed, or its native objects are not those that foretoken knows.");
  return {
    native: new native.NativeDoor(context, model, owner.batchSize, owner.totalSequences),
    aroundEachBatch: (around) => wrap(context, "decodeBatch", around),
    afterFree: (listener) => wrap(context, "dispose", (dispose) => Promise.resolve(dispose()).then(listener)),
  };
}
