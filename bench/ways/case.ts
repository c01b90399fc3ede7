import type {LlamaContextSequence, LlamaModel, Token} from "node-llama-cpp";

export interface Files {
  target: string;
  draft: string;
  /** A target for which the draft is too large to pay. */
  medium: string;
  /** Hollow, with the cost and the recurrent state of a 2B Qwen3.5, and an MTP head. */
  hybrid: string;
  /** Hollow too: the target's shape in IQ3_S, and a mixture of experts. */
  iq3: string;
  experts: string;
  /** The folder of the constructed heads and their targets. */
  heads: string;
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

export async function median(count: number, time: () => Promise<Timing>): Promise<Timing> {
  const all = [];
  while (all.length < count) all.push(await time());
  return all.toSorted((a, b) => a.ms - b.ms)[count >> 1] as Timing;
}

/** Takes this many tokens, and goes on past any that would end the text. */
export async function generate(sequence: LlamaContextSequence, prompt: Token[], count: number): Promise<void> {
  let left = count;
  for await (const _ of sequence.evaluate(prompt, {yieldEogToken: true})) if (--left === 0) break;
}
