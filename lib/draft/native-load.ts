import {native} from "../native.js";
import type {Backend, LoadOptions} from "./backend.js";
import {Places} from "./places.js";
import {tryFile} from "./trial.js";

/** Larger batches are no faster on a CPU, need more memory, and keep other drafts waiting for longer. */
const BATCH_SIZE = 256;

/** Loads a model into foretoken's own llama.cpp. */
export async function loadNative(
  {signal, onLoadProgress, ...options}: LoadOptions,
  gpuLayers: number,
): Promise<Backend & {name: "native"}> {
  signal?.throwIfAborted();
  const {canShift} = await tryFile(options.path, {name: "native", gpuLayers, slots: options.slots}, signal);
  signal?.throwIfAborted();
  const context = new native.NativeDraftContext();
  const failure = new AbortController();
  const cancel = () => void context.dispose();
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
    const loaded = await context.load(
      {...options, gpuLayers, canShift, batchSize: Math.min(BATCH_SIZE, options.contextSize)},
      report,
    );
    report(1);
    failure.signal.throwIfAborted();
    signal?.throwIfAborted();
    const gpu = loaded.gpuLayers > 0 && native.buildInfo().gpu;
    const places = new Places();
    return {
      name: "native",
      context,
      device: gpu || "cpu",
      placement: {
        usesCpu: !gpu,
        usesGpu: Boolean(gpu),
        threads: options.threads,
        parameters: loaded.parameters,
        bytes: loaded.bytes,
      },
      places,
      dispose: () => (places.close(), context.dispose()),
      slots: options.slots,
      capacity: loaded.contextSize,
      batchSize: Math.min(BATCH_SIZE, loaded.contextSize),
      canShift: loaded.canShift,
      isPrivate: options.isPrivate,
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
