import {native} from "../native.js";
import type {Backend} from "./backend.js";
import {tryFile} from "./trial.js";

/** Larger batches are no faster on a CPU, need more memory, and keep other drafts waiting for longer. */
const BATCH_SIZE = 256;

export interface NativeLoadOptions {
  path: string;
  contextSize: number;
  threads: number;
  gpuLayers: number;
  signal?: AbortSignal | undefined;
  onLoadProgress?: ((progress: number) => void) | undefined;
}

/** Loads a model into foretoken's own llama.cpp. */
export async function loadNative({signal, onLoadProgress, ...options}: NativeLoadOptions): Promise<Backend> {
  signal?.throwIfAborted();
  const {canShift} = await tryFile(options.path, {name: "native", gpuLayers: options.gpuLayers}, signal);
  signal?.throwIfAborted();
  const sequence = new native.NativeSequence();
  const failure = new AbortController();
  const cancel = () => void sequence.dispose();
  let reported = -1;
  const report = (progress: number) => {
    try {
      if (progress > reported) onLoadProgress?.((reported = progress));
    } catch (error) {
      failure.abort(error);
      cancel();
    }
  };

  signal?.addEventListener("abort", cancel);
  try {
    const loaded = await sequence.load(
      {...options, canShift, batchSize: Math.min(BATCH_SIZE, options.contextSize)},
      report,
    );
    report(1);
    failure.signal.throwIfAborted();
    signal?.throwIfAborted();
    const gpu = loaded.gpuLayers > 0 && native.buildInfo().gpu;
    return {
      name: "native",
      sequence,
      device: gpu || "cpu",
      usesCpu: !gpu,
      threads: options.threads,
      capacity: loaded.contextSize,
      batchSize: Math.min(BATCH_SIZE, loaded.contextSize),
      parameters: loaded.parameters,
      bytes: loaded.bytes,
      vocabulary: {...loaded.vocabulary, texts: loaded.vocabulary.texts.split("\0")},
    };
  } catch (error) {
    reported = Infinity;
    failure.signal.throwIfAborted();
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}
