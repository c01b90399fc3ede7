// The one cache of loaded models: a context's draft models, and the weights that the host has loaded for those.

import type {Llama, LlamaContext} from "node-llama-cpp";
import {atEndOf} from "../host/disposal.js";
import {unlessAborted} from "../promises.js";

interface Loaded {
  readonly disposed: boolean;
  dispose(): Promise<void>;
}

/** The value is freed with its owner, or when all who have taken it have released it. */
export interface Taken<T> {
  value: T;
  release(): Promise<void>;
}

const all = new WeakMap<object, Map<string, {loading: Promise<Taken<Loaded>>; users: number}>>();

/** Loads a value unless the owner has it under this key. A load that another caller has cancelled is made again. */
export async function take<T extends Loaded>(
  owner: Llama | LlamaContext,
  key: string,
  load: () => Promise<T>,
  signal: AbortSignal | undefined,
): Promise<Taken<T>> {
  const entries = all.get(owner) ?? new Map();
  const known = entries.get(key);
  const entry = known ?? {
    users: 0,
    loading: load().then((value) => ({value, release: atEndOf(owner, () => value.dispose())})),
  };
  all.set(owner, entries.set(key, entry));
  entry.users++;
  const loading: Promise<Taken<T> | undefined> = entry.loading.catch(() => {});
  const release = async () => {
    if (--entry.users > 0) return;
    if (entries.get(key) === entry) entries.delete(key);
    await (await loading)?.release();
  };
  try {
    const taken: Taken<T> | undefined = await (known ? unlessAborted(loading, signal) : entry.loading);
    if (taken?.value.disposed === false) return {value: taken.value, release};
  } catch (error) {
    void release();
    throw error;
  }
  if (entries.get(key) === entry) entries.delete(key);
  await release();
  return take(owner, key, load, signal);
}
