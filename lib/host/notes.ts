// What foretoken has done about a model or a context before it was made, as `stats` tells it.

import type {LlamaContext} from "node-llama-cpp";
import {hasMtpLayers, type HeadName} from "../head/file.js";
import {isRecurrent} from "./device.js";
import {Door} from "./door.js";
import {nativeContextOf} from "./internals/context.js";
import {nativeModelOf} from "./internals/natives.js";

export interface ContextNotes {
  /** Why no head drafts, where one was given or the target's file has one. */
  headReason: string | undefined;
  /**
   * How a recurrent or hybrid target takes drafts back. With `"snapshots"` that is free for up to three tokens, and
   * longer drafts take checkpoints. `undefined` for other targets.
   */
  rollback: "snapshots" | "checkpoints" | undefined;
  /** Why such a target has no snapshots, if it has none. */
  rollbackReason: string | undefined;
  /** The tokens that were taken off an automatic `contextSize`, to leave room on the GPU for drafting. */
  contextSizeCut: number;
}

interface Notes extends Partial<ContextNotes> {
  /** For a model: whether its MTP layers have been loaded with it. */
  hasLoadedMtp?: boolean;
}

/** By the host's native object, which is there before its model or context is. */
const all = new WeakMap<object, Notes>();

export function notesOn(native: object): Notes {
  const notes = all.get(native) ?? {};
  all.set(native, notes);
  return notes;
}

const UNUSED_HEAD =
  "The target's file has an MTP head, which was not loaded with it. Call enableSpeculation(llama) before loadModel, or give that same file as draftModelPath.";
const TOO_LATE =
  "Snapshots have to be asked for when a context is created. Call enableSpeculation on the Llama or the model before that.";

export function statusOf(
  context: LlamaContext | undefined,
  head: HeadName | undefined,
): ContextNotes & {head: typeof head} {
  const none = {head, headReason: undefined, rollback: undefined, rollbackReason: undefined, contextSizeCut: 0};
  if (!context) return none;
  const {model} = context;
  const [ofModel, own] = [all.get(nativeModelOf(model)), all.get(nativeContextOf(context))];
  const unused = !ofModel?.hasLoadedMtp && hasMtpLayers(model.fileInfo) ? UNUSED_HEAD : undefined;
  const notes = {
    ...none,
    headReason: head ? undefined : (own?.headReason ?? ofModel?.headReason ?? unused),
    contextSizeCut: own?.contextSizeCut ?? 0,
  };
  if (!isRecurrent(model)) return notes;
  return Door.snapshotsOf(context) > 0
    ? {...notes, rollback: "snapshots"}
    : {...notes, rollback: "checkpoints", rollbackReason: own?.rollbackReason ?? TOO_LATE};
}
