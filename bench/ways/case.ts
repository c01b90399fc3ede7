import type {LlamaModel} from "node-llama-cpp";

export interface Files {
  target: string;
  draft: string;
  /** A target for which the draft is too large to pay. */
  medium: string;
  /** Hollow, with the cost and the recurrent state of a 2B Qwen3.5, and an MTP head. */
  hybrid: string;
  /** Tiny, with 151,936 tokens. */
  wide: string;
  embeddings: Record<"F16" | "Q8_0", string>;
  reranking: Record<"F16" | "Q8_0", string>;
}

export interface Workshop {
  files: Files;
  /** Loads each file once. */
  model(path: string): Promise<LlamaModel>;
}

/** The whole time of some requests. Of that, `laterMs` went into `tokens` that followed a first one. */
export interface Timing {
  ms: number;
  laterMs?: number;
  tokens?: number;
}

/** One way in on one input. `run` times node-llama-cpp alone, or the same with foretoken. */
export interface Case {
  name: string;
  run(workshop: Workshop, withForetoken: boolean): Promise<Timing>;
}

export async function timed(work: () => unknown): Promise<Timing> {
  const start = performance.now();
  await work();
  return {ms: performance.now() - start};
}
