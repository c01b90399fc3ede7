// Says whether a model's logits on foretoken's kernels are known to be the same in any batch.

import type {LlamaContext} from "node-llama-cpp";
import {deviceOf} from "./device.js";

/**
 * The architectures that keep every bit under `__test__/architectures/run.js`. An architecture can use only
 * operations that are exact and still combine them by the batch, as MiniMax-01 does, so each has to be tried.
 *
 * Those with sparse attention are left out, because they break ties by the order of their cache. So is Llama 4, whose
 * file does not state its window, which `internals/window.ts` needs.
 */
const EXACT = new Set(
  `
  afmoe arcee arctic baichuan bailingmoe bailingmoe2 bailingmoe3 beam bloom chatglm clover_moe codeshell cohere2
  cohere2moe command-r dbrx deci deepseek deepseek2 dots1 ernie4_5 ernie4_5-moe exaone exaone-moe exaone4 falcon
  falcon-h1 flint gemma gemma2 gemma3 gemma4 glm4 glm4moe gpt-oss gpt2 gptneox granite granite_swa granitehybrid
  granitemoe grok grovemoe hrm_text hunyuan-dense hunyuan-moe hunyuan_vl hy_v3 internlm2 jais jais2 jamba k2-horizon
  kimi-k3 kolibri1 laguna lfm2 lfm2moe lfm3 limite llama maincoder maion-coder mamba mamba2 maple mellum metis16
  mimo2 minicpm minicpm3 minimax-m2 mistral3 mistral4 mpt muse-glimmer muse-spark nanbeige nemotron nemotron_h
  nemotron_h_moe olmo olmo2 olmoe openelm orion paddleocr pangu-embedded phi2 phi3 phimoe plamo plamo3 pockettts
  qwen qwen2 qwen2moe qwen2vl qwen3 qwen35 qwen35moe qwen3moe qwen3next qwen3tts qwen3vl qwen3vlmoe refact rwkv6
  seed_oss smallthinker smollm3 spark2_5 stablelm starcoder starcoder2 step35 talkie xverse`
    .trim()
    .split(/\s+/),
);
/** These are exact by themselves, but llama.cpp gets them wrong in a batch of several sequences. */
const EXACT_ALONE = new Set(["cogvlm", "kimi-linear", "plamo2"]);

/** What is left on our kernels that can depend on the drafts. */
export function whyInexact({model, totalSequences}: LlamaContext, hasAccelerator: boolean): string | undefined {
  const [{device}, {architecture}] = [deviceOf(model), model.fileInfo.metadata.general];
  if (device !== "cpu") return `Some layers run on ${device}.`;
  if (hasAccelerator) return "Large batches may run on another device.";
  if (EXACT.has(architecture) || (EXACT_ALONE.has(architecture) && totalSequences === 1)) return undefined;
  return `The architecture ${JSON.stringify(architecture)} is not known to give the same logits in any batch.`;
}
