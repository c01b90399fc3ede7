// Creates a head's own llama.cpp context, in the host's library and beside its target's.

import type {Llama} from "node-llama-cpp";
import type {HeadSetup, NativeDoor, NativeHead} from "../../index.js";
import {type BareContext, type ContextOptions, createBareContext, type NativeModel} from "../host/internals/natives.js";
import {native} from "../native.js";
import type {HeadSizes} from "./file.js";

/** A longer history adds little to a head's guesses. It is what a draft model sees too. */
const LONGEST_CACHE = 4096;
/** llama.cpp sets aside a row of logits for each token of a batch, which is 1 MB with Qwen3.5's vocabulary. */
const BATCH_SIZE = 64;

type Fit = Pick<HeadSetup, "kind" | "layers">;

export interface HeadContext extends BareContext {
  head: NativeHead;
}

/** A head's cache has room for a draft beyond the target's last position. llama.cpp counts in steps of 256. */
const cacheSize = (contextSize: number) => Math.min(LONGEST_CACHE, contextSize + 256);

/** About what the context takes: its cache, and its logits on the device and off it. */
export function contextBytes(sizes: HeadSizes, sequences: number, contextSize: number): number {
  const logits = 2 * 4 * sizes.vocabularySize * Math.max(BATCH_SIZE, sequences);
  return sequences * cacheSize(contextSize) * sizes.cacheBytesPerToken + logits;
}

/** Resolves to nothing if llama.cpp refuses it, and rejects if the host lacks something. The target must be alive. */
export async function createHeadContext(
  llama: Llama,
  model: NativeModel,
  {kind, layers}: Fit,
  target: ContextOptions & {door: NativeDoor; vocabularySize: number},
): Promise<HeadContext | undefined> {
  const {door, vocabularySize, ...options} = target;
  const [slots, batchSize] = [options.sequences, Math.max(BATCH_SIZE, options.sequences)];
  const size = cacheSize(Math.floor(options.contextSize / slots));
  // An assistant shares the target's cache.
  const own = kind.name === "assistant" ? {} : {contextSize: size * slots, swaFullCache: true};
  const context = await createBareContext(llama, model, {...options, ...own, batchSize}, (parameters) => {
    if (kind.name === "mtp" || kind.name === "assistant") parameters.setMtp();
    parameters.setTarget(door);
  });
  try {
    context?.door.confirm(vocabularySize);
    return (
      context && {...context, head: new native.NativeHead(context.door, door, {kind, layers, slots, size, batchSize})}
    );
  } catch (error) {
    await context?.object.dispose();
    throw error;
  }
}
