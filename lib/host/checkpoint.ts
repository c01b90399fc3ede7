// A copy of a sequence's recurrent state. It stays on the device where that has room, and is the host's kind elsewhere.

import type {LlamaContext, LlamaContextSequence, LlamaModel} from "node-llama-cpp";
import type {NativeCheckpoint} from "../../index.js";
import {deviceOf} from "./device.js";
import {Door} from "./door.js";
import {bindingsOf, nativeContextOf} from "./internals/context.js";
import {type Bytes, freeMemory} from "./internals/memory.js";
import {inLoadingTurn} from "./internals/natives.js";
import {laneOf} from "./internals/sequence.js";

/** llama.cpp ends the process if it cannot allocate one, so this many must fit. */
const SAFETY = 2;

/** By lane. llama.cpp keeps their memory for as long as the context lives. */
const onDevice = new WeakMap<LlamaContext, Map<number, NativeCheckpoint | undefined>>();

const stateSizes = new WeakMap<LlamaModel, Promise<Bytes>>();

/** About one sequence's recurrent state: what it adds to the host's estimate to split a tiny context in two. */
export function stateBytesOf(model: LlamaModel): Promise<Bytes> {
  const estimate = (sequences: number) =>
    model.fileInsights.estimateContextResourceRequirementsV2({
      contextSize: 512 / sequences,
      batchSize: 8,
      modelGpuLayers: model.gpuLayers,
      sequences,
    });
  const measure = async () => {
    const [one, two] = [await estimate(1), await estimate(2)];
    return {gpuVram: Math.max(0, two.gpuVram - one.gpuVram), cpuRam: Math.max(0, two.cpuRam - one.cpuRam)};
  };
  const size = stateSizes.get(model) ?? inLoadingTurn(model, measure);
  stateSizes.set(model, size);
  return size;
}

/** Whether checkpoints of this many bytes can stay on the model's device. */
export async function fitsOnDevice(model: LlamaModel, bytes: number): Promise<boolean> {
  // A sliding window's cache is saved too, and llama.cpp aborts if that is in several pieces.
  if (model.fileInsights.swaSize !== undefined) return false;
  const [{llama}, {device, usesCpu}] = [model, deviceOf(model)];
  // A context of automatic size leaves no more than the host's padding, so that counts as free here.
  const onGpu = device === "cpu" ? Infinity : (await llama.getVramState()).free;
  return SAFETY * bytes <= Math.min(onGpu, usesCpu ? (await freeMemory(llama)).cpuRam : Infinity);
}

/** Each call must be made between batches, in the device's turn. A sequence can have one at a time. */
export class Checkpoint {
  /** The tokens that the sequence had at the latest save, or 0 if that has failed. */
  length = 0;
  readonly #context: LlamaContext;
  readonly #lane: number;
  #saved: {restore(): Promise<boolean>; dispose?(): void} | undefined;

  constructor(sequence: LlamaContextSequence) {
    [this.#context, this.#lane] = [sequence.context, laneOf(sequence)];
  }

  /** Never rejects. */
  async save(): Promise<void> {
    this.dispose();
    const length = nativeContextOf(this.#context).getSequenceKvCacheMaxPosition(this.#lane) + 1;
    this.#saved = length > 0 ? await this.#save(length).catch(() => undefined) : undefined;
    this.length = this.#saved ? length : 0;
  }

  /** Returns the tokens that are left in the cache. It is emptied if it cannot be taken back. */
  async restore(): Promise<number> {
    if (await this.#saved?.restore().catch(() => false)) return this.length;
    nativeContextOf(this.#context).disposeSequence(this.#lane);
    return (this.length = 0);
  }

  dispose(): void {
    this.#saved?.dispose?.();
    [this.#saved, this.length] = [undefined, 0];
  }

  async #save(length: number) {
    const device = await this.#onDevice();
    if (await device?.save()) return device;
    const [cache, copy] = [
      nativeContextOf(this.#context),
      new (bindingsOf(this.#context.model).AddonContextSequenceCheckpoint)(),
    ];
    await copy.init(cache, this.#lane);
    return {restore: () => cache.restoreCheckpoint(copy, length - 1, this.#lane), dispose: () => copy.dispose()};
  }

  async #onDevice(): Promise<NativeCheckpoint | undefined> {
    const known = onDevice.get(this.#context) ?? new Map<number, NativeCheckpoint | undefined>();
    onDevice.set(this.#context, known);
    if (!known.has(this.#lane)) {
      const made = await Door.of(this.#context).checkpointOf(this.#lane);
      known.set(this.#lane, made && (await fitsOnDevice(this.#context.model, made.size)) ? made : undefined);
    }
    return known.get(this.#lane);
  }
}
