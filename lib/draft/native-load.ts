import {native} from "../native.js";
import {Backend, type LoadOptions} from "./backend.js";
import {tryFile} from "./trial.js";

/** Larger batches are no faster on a CPU, need more memory, and keep other drafts waiting for longer. */
const BATCH_SIZE = 256;

/** Loads a model into foretoken's own llama.cpp. */
export async function loadNative({signal, onLoadProgress, ...options}: LoadOptions): Promise<Backend> {
  signal?.throwIfAborted();
  const {canShift} = await tryFile(options.path, {name: "native", slots: options.slots}, signal);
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
      {...options, canShift, batchSize: Math.min(BATCH_SIZE, options.contextSize)},
      report,
    );
    report(1);
    failure.signal.throwIfAborted();
    signal?.throwIfAborted();
    const {contextSize: capacity, ...sizes} = loaded;
    const kernels = native.buildInfo().kernels ?? "host";
    const placement = {...sizes, usesCpu: true, usesGpu: false, threads: options.threads, kernels};
    const info = {
      ...options,
      placement,
      capacity,
      batchSize: Math.min(BATCH_SIZE, capacity),
      canShift: context.canShift,
    };
    return new Backend(context, info, "cpu");
  } catch (error) {
    reported = Infinity;
    failure.signal.throwIfAborted();
    signal?.throwIfAborted();
    throw error;
  } finally {
    signal?.removeEventListener("abort", cancel);
  }
}
