// The draft models that belong to a context. Each is loaded once, with a cache for each of the context's sequences.

import type {LlamaContext} from "node-llama-cpp";
import {disposedError} from "../errors.js";
import {deviceOf} from "../host/device.js";
import {atEndOf} from "../host/disposal.js";
import {threadsOf} from "../host/threads.js";
import {absolutePath, isModelUri} from "../model-uri.js";
import {unlessAborted} from "../promises.js";
import type {LoadControls} from "./backend.js";
import {DraftSequence} from "./draft-sequence.js";

/** A longer history adds little to a small model's guesses, and makes each of its steps dearer. */
const LONGEST_DRAFT_CONTEXT = 4096;

/** It is freed with its context, or when all who have asked for it have released it. */
export interface SharedDraft {
  draftSequence: DraftSequence;
  release(): Promise<void>;
}

const loaded = new WeakMap<LlamaContext, Map<string, {draft: Promise<SharedDraft>; users: number}>>();

export async function sharedDraft(
  context: LlamaContext,
  location: unknown,
  controls: LoadControls,
): Promise<SharedDraft> {
  const modelPath = isModelUri(location) ? location : absolutePath("draftModelPath", location);
  const drafts = loaded.get(context) ?? new Map<string, {draft: Promise<SharedDraft>; users: number}>();
  const known = drafts.get(modelPath);
  const entry = known ?? {draft: load(context, modelPath, controls), users: 0};
  loaded.set(context, drafts.set(modelPath, entry));
  if (!known) entry.draft.catch(() => drafts.delete(modelPath));

  // A load that another caller has cancelled, or that has failed, is tried again.
  const draft = await (known
    ? unlessAborted(
        entry.draft.catch(() => {}),
        controls.signal,
      )
    : entry.draft);
  if (!draft || draft.draftSequence.disposed) {
    if (drafts.get(modelPath) === entry) drafts.delete(modelPath);
    return sharedDraft(context, modelPath, controls);
  }
  if (known) controls.onLoadProgress?.(1);
  entry.users++;
  return {...draft, release: async () => (--entry.users === 0 ? draft.release() : undefined)};
}

async function load(context: LlamaContext, modelPath: string, controls: LoadControls): Promise<SharedDraft> {
  const [contextSize, threads] = [Math.min(context.contextSize, LONGEST_DRAFT_CONTEXT), threadsOf(context)];
  const setup = {
    slots: context.totalSequences,
    mayWaitForHost: true,
    willMove: deviceOf(context.model).device !== "cpu",
  };
  const draft = await DraftSequence.open({...controls, modelPath, contextSize, threads}, setup);
  try {
    if (!context.disposed) await draft.backendFor(context.model, controls);
    if (context.disposed) throw disposedError("context");
    return {draftSequence: draft, release: atEndOf(context, () => draft.dispose())};
  } catch (error) {
    await draft.dispose();
    throw error;
  }
}
