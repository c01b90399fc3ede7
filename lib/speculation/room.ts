// What an enabled model does about each context before that is created: it asks for snapshots, and keeps room on the GPU
// for all that drafting will need. None of that may make a context fail, or change a size that was asked for.

import {
  GgufInsights,
  type LlamaContext,
  type LlamaContextOptions,
  type LlamaModel,
  readGgufFileInfo,
} from "node-llama-cpp";
import type {NativeContextParameters} from "../../index.js";
import {LONGEST_SHARED_CONTEXT} from "../draft/draft-sequence.js";
import {messageOf} from "../errors.js";
import {sizesOf} from "../head/file.js";
import {builtInHead, bytesOfHead, headFor} from "../head/head.js";
import {stateBytesOf} from "../host/checkpoint.js";
import {deviceOf, isRecurrent} from "../host/device.js";
import {type Bytes, hasRoomFor, megabytes} from "../host/internals/memory.js";
import {type AroundInit, type ContextOptions, hostFileOf, watchContexts} from "../host/internals/natives.js";
import {replaceMembers} from "../host/internals/replace.js";
import {notesOn} from "../host/notes.js";
import {rollbackVerdictOn} from "../host/proof/verdict.js";
import {log} from "../logger.js";

/** Each costs a whole state for each sequence, and a pass writes them all. Heads are seldom right further ahead. */
const SNAPSHOTS = 3;
/** llama.cpp aborts unless a batch can hold more tokens than there are snapshots, plus one. */
const LEAST_BATCH = SNAPSHOTS + 2;
/** An automatic size keeps at least this share. If that leaves too little room, it is not cut at all. */
const LEAST_KEPT = 0.5;
const SIZE_STEP = 256;

type Resolver = LlamaModel["fileInsights"]["configurationResolver"];
type Resolve = Resolver["resolveContextContextSize"];

/** What a model's contexts will draft with. The path is that of a file on this machine. */
export interface Drafting {
  draftModelPath?: string | undefined;
  draftHead?: boolean | undefined;
}

/** Creates one context as an enabled model would, but leaves its sequences plain. */
export async function createPreparedContext(
  model: LlamaModel,
  drafting: Drafting,
  options: LlamaContextOptions,
): Promise<LlamaContext> {
  const stop = await prepareContexts(model, drafting);
  return model.createContext(options).finally(stop);
}

/** Holds until the result is called. */
export async function prepareContexts(model: LlamaModel, drafting: Drafting): Promise<() => void> {
  // The host's estimates take the same lock as a context's creation, so they cannot wait until then.
  const state = isRecurrent(model) ? await stateBytesOf(model) : undefined;
  let cut = 0;
  const stopWatching = watchContexts(model, (options, context) => {
    if (options.embeddings) return undefined;
    [notesOn(context).contextSizeCut, cut] = [cut, 0];
    return state && withSnapshots(model, state, options, notesOn(context));
  });
  if (deviceOf(model).device === "cpu") return stopWatching;

  const resolver = model.fileInsights.configurationResolver;
  const resolve = resolver.resolveContextContextSize.bind(resolver);
  const resolveContextContextSize: Resolve = async (size, options) => {
    const withMore = (bytes: number) => {
      const getVramState = async () => {
        const memory = await (options.getVramState?.() ?? model.llama.getVramState());
        return {...memory, free: Math.max(0, memory.free + bytes)};
      };
      return resolve(size, {...options, getVramState});
    };
    const full = await resolve(size, options).catch(async (error: unknown) => {
      // The MTP layers were loaded only if the host's padding can make up for them.
      const head = builtInHead(model);
      if (!head) throw error;
      return withMore((await sizesOf(head)).weightBytes);
    });
    cut = 0;
    if (typeof size === "number" || options.isEmbeddingContext) return full;
    const room = await vramFor(model, drafting, state, options.sequences ?? 1).catch(() => 0);
    const fitting = room > 0 ? await withMore(-room).catch(() => full) : full;
    // The host would round it up, into the room.
    const smaller = fitting - (fitting % SIZE_STEP);
    const least = typeof size === "object" ? (size?.min ?? 0) : 0;
    if (fitting >= full || smaller < Math.max(least, LEAST_KEPT * full)) return full;
    log(
      "warn",
      `The context holds ${smaller} tokens in place of ${full}, to leave room on the GPU for drafting. Give it a contextSize to choose for yourself.`,
    );
    cut = full - smaller;
    return smaller;
  };
  const undo = replaceMembers(resolver, {resolveContextContextSize});
  return () => (stopWatching(), undo());
}

async function vramFor(
  model: LlamaModel,
  {draftModelPath, draftHead}: Drafting,
  state: Bytes | undefined,
  sequences: number,
): Promise<number> {
  // One more state is the checkpoint.
  const states = (SNAPSHOTS + 1) * sequences * (state?.gpuVram ?? 0);
  const builtIn = draftHead === false ? undefined : builtInHead(model);
  const head = draftModelPath === undefined ? builtIn : await headFor(model, draftModelPath);
  if (head) return states + (await bytesOfHead(head, model, sequences)).gpuVram;
  if (draftModelPath === undefined) return states;
  const draft = await GgufInsights.from(
    await readGgufFileInfo(draftModelPath, {sourceType: "filesystem"}),
    model.llama,
  );
  const [gpuLayers, contextSize] = [draft.totalLayers, LONGEST_SHARED_CONTEXT];
  const weights = await draft.estimateModelResourceRequirementsV2({gpuLayers});
  const cache = await draft.estimateContextResourceRequirementsV2({
    contextSize,
    modelGpuLayers: gpuLayers,
    sequences,
    swaFullCache: true,
  });
  return states + weights.gpuVram + cache.gpuVram;
}

function withSnapshots(
  {llama}: LlamaModel,
  state: Bytes,
  {sequences, batchSize}: ContextOptions,
  notes: {rollbackReason?: string | undefined},
): AroundInit<NativeContextParameters> {
  const needed = {gpuVram: SNAPSHOTS * sequences * state.gpuVram, cpuRam: SNAPSHOTS * sequences * state.cpuRam};
  const noRoom = `Snapshots need about ${megabytes(needed)} that are not free. Give the context a smaller contextSize, or fewer sequences.`;
  return async (init, find) => {
    try {
      const parameters = find();
      const refusal = await rollbackVerdictOn(llama, hostFileOf(llama));
      if (refusal !== undefined) throw new Error(refusal);
      if (batchSize < LEAST_BATCH) throw new Error(`Snapshots need a batchSize of ${LEAST_BATCH} or more.`);
      if (!(await hasRoomFor(llama, needed))) throw new Error(noRoom);
      parameters.setSnapshots(SNAPSHOTS);
      // This shows only if the context turns out to have none.
      notes.rollbackReason = "llama.cpp has no snapshots for this architecture.";
      if (await init().catch(() => false)) return true;
      parameters.setSnapshots(0);
      notes.rollbackReason = noRoom;
    } catch (error) {
      notes.rollbackReason = messageOf(error);
    }
    return init();
  };
}
