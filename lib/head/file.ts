// Reads from a GGUF file's header whether it holds a draft head, and whether that fits a target. llama.cpp ends the process
// over most mismatches, so those that a header shows are named here. trial.ts finds the rest.

import {stat} from "node:fs/promises";
import {type GgufFileInfo, readGgufFileInfo} from "node-llama-cpp";
import type {HeadSetup} from "../../index.js";
import {codedError} from "../errors.js";
import {native} from "../native.js";

export type HeadName = "mtp" | "assistant" | "eagle3" | "dflash";

const NAMES: Record<string, HeadName> = {"gemma4-assistant": "assistant", eagle3: "eagle3", dflash: "dflash"};
/** In `HeadSetup.layers`, what comes out of the target's last layer. */
const END = -1;
/** DFlash heads are trained on blocks of 16 at most, of which the first token is real. */
const LONGEST_BLOCK = 16;
/** Relatives of DFlash that need other steps, each with the start of a tensor's name that only it has. */
const OTHER_KINDS = {DSpark: "markov_w1", DFlash2: "selector_hidden", LiLiCorr: "lilicorr"};

export interface HeadFile {
  name: HeadName;
  path: string;
  info: GgufFileInfo;
  /** Whether the file holds a whole model beside it. */
  isInsideModel: boolean;
}

/** A setting of the file's architecture, such as `attention.head_count`. */
function settingOf<T = number>({architectureMetadata}: GgufFileInfo, key: string): T | undefined {
  return key
    .split(".")
    .reduce((group: unknown, name) => (group as Record<string, unknown>)?.[name], architectureMetadata) as
    | T
    | undefined;
}

const architectureOf = (info: GgufFileInfo): string => info.metadata.general?.architecture;
const layersOf = (info: GgufFileInfo) =>
  (settingOf(info, "block_count") ?? 0) - (settingOf(info, "nextn_predict_layers") ?? 0);
const hasTensor = (info: GgufFileInfo, start: string) =>
  info.fullTensorInfo?.some(({name}) => name.startsWith(start)) === true;

/** Many files keep the key for them after their tensors have been left out. */
export function hasMtpLayers(info: GgufFileInfo): boolean {
  return Boolean(settingOf(info, "nextn_predict_layers")) && hasTensor(info, `blk.${layersOf(info)}.nextn.eh_proj.`);
}

export function headOf(path: string, info: GgufFileInfo): HeadFile | undefined {
  const name = NAMES[architectureOf(info)] ?? (hasMtpLayers(info) ? "mtp" : undefined);
  return name && {name, path, info, isInsideModel: name === "mtp" && hasTensor(info, "blk.0.")};
}

/** Nothing for a file that cannot be read, too: loading it says why. */
export async function headIn(path: string): Promise<HeadFile | undefined> {
  if (!(await stat(path).catch(() => undefined))?.isFile() || !(await native.mayHaveHead(path))) return undefined;
  const info = await readGgufFileInfo(path, {sourceType: "filesystem", logWarnings: false}).catch(() => undefined);
  return info && headOf(path, info);
}

export function mismatchError({path}: HeadFile, cause: string): Error {
  const message = `The head ${JSON.stringify(path)} does not fit the target: ${cause}. Use a head that was made for this very model.`;
  return codedError("ERR_HEAD_MISMATCH", message);
}

/** What Rust needs to know to run it beside this target. Throws if it does not fit. */
export function fit(head: HeadFile, target: GgufFileInfo): Pick<HeadSetup, "kind" | "layers"> {
  const {name, info} = head;
  const need = (holds: boolean, cause: string) => {
    if (!holds) throw mismatchError(head, cause);
  };
  const madeFor = {mtp: architectureOf(info), assistant: "gemma4", eagle3: undefined, dflash: undefined}[name];
  need(
    !madeFor || madeFor === architectureOf(target),
    `it is for the architecture ${JSON.stringify(madeFor)}, and the target's is ${JSON.stringify(architectureOf(target))}`,
  );
  const widthKey = name === "assistant" ? "embedding_length_out" : "target_hidden_size";
  const [width, targetWidth] = [
    settingOf(info, widthKey) ?? settingOf(info, "embedding_length"),
    settingOf(target, "embedding_length"),
  ];
  need(width === targetWidth, `it reads hidden rows of ${width} numbers, and the target's have ${targetWidth}`);
  const [tokens = [], targetTokens = []] = [info, target].map(({metadata}) => metadata.tokenizer?.ggml?.tokens);
  need(
    tokens.length === targetTokens.length,
    `its vocabulary has ${tokens.length} tokens, and the target's has ${targetTokens.length}`,
  );
  // A head may rename a few unused tokens, such as the one that it takes for a mask.
  need(
    tokens.filter((token, id) => token !== targetTokens[id]).length <= tokens.length / 100,
    "its vocabulary spells the tokens differently",
  );
  if (name === "mtp" || name === "assistant") return {kind: {name}, layers: [END]};

  const [layers, count] = [Array.from(settingOf<number[]>(info, "target_layers") ?? [], Number), layersOf(target)];
  need(
    layers.length > 0 && layers.every((layer) => layer >= 0 && layer <= count),
    `it reads the layers [${layers.join(", ")}], and the target has ${count}`,
  );
  if (name === "eagle3") return {kind: {name}, layers: layers.map((layer) => (layer === count ? END : layer))};
  const other = Object.entries(OTHER_KINDS).find(([, start]) => hasTensor(info, start))?.[0];
  const mask = (info.metadata.tokenizer.ggml as {mask_token_id?: number}).mask_token_id;
  if (other || mask === undefined) {
    const cause = other ? `it is a ${other} head, which foretoken does not run` : "it names no mask token";
    throw codedError(
      "ERR_UNSUPPORTED_MODEL",
      `Cannot load the head ${JSON.stringify(head.path)}: ${cause}. Choose another.`,
    );
  }
  const guesses = Math.max(1, Math.min(LONGEST_BLOCK, settingOf(info, "block_size") ?? LONGEST_BLOCK) - 1);
  return {kind: {name, mask, guesses, isCausal: settingOf<boolean>(info, "attention.causal") === true}, layers};
}

export interface HeadSizes {
  /** Of its own weights. Inside a model, those are the MTP layers. */
  weightBytes: number;
  /** Of all that a step multiplies, with the output matrix. */
  parameters: number;
  /** The share of those that is not the output matrix. */
  layerShare: number;
  bytesPerParameter: number;
  /** What a token takes in its cache, in 16 bits. */
  cacheBytesPerToken: number;
  vocabularySize: number;
}

export async function sizesOf({name, path, info, isInsideModel}: HeadFile): Promise<HeadSizes> {
  const count = (isCounted: (name: string) => boolean) =>
    (info.fullTensorInfo ?? [])
      .filter((tensor) => isCounted(tensor.name))
      .reduce((sum, {dimensions}) => sum + dimensions.reduce((product: number, size) => product * Number(size), 1), 0);
  const firstLayer = name === "mtp" ? layersOf(info) : 0;
  const isOwn = (tensor: string) =>
    Number(/^blk\.(\d+)\./.exec(tensor)?.[1] ?? (name === "mtp" ? -1 : 0)) >= firstLayer;
  const bytesPerParameter =
    ((await stat(path)).size * info.splicedParts) /
    Math.max(
      1,
      count(() => true),
    );
  const [vocabularySize, width] = [
    info.metadata.tokenizer?.ggml?.tokens?.length ?? 0,
    settingOf(info, "embedding_length") ?? 0,
  ];
  const output = count((tensor) => tensor === "output.weight") || vocabularySize * width;
  const layers = (settingOf(info, "block_count") ?? 1) - firstLayer;
  const keyHeads = Math.max(...[settingOf<number | number[]>(info, "attention.head_count_kv") ?? 0].flat());
  const keyWidth = keyHeads * (settingOf(info, "attention.key_length") ?? 0) || width;
  const own = count((tensor) => isOwn(tensor) && !/^(token_embd|output)\./.test(tensor));
  return {
    weightBytes: bytesPerParameter * count(isInsideModel ? isOwn : () => true),
    parameters: own + output,
    layerShare: own / (own + output),
    bytesPerParameter,
    cacheBytesPerToken: name === "assistant" ? 0 : 4 * layers * keyWidth,
    vocabularySize,
  };
}
