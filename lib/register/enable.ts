// What `foretoken/register` does when the app first loads a model. Nothing here may fail the app.

import {basename} from "node:path";
import type {Llama, LlamaContext, LlamaModel, LlamaModelOptions} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {modelFile} from "../host/internals/model.js";
import {HOST_VERSION} from "../host/version.js";
import {warnOnce} from "../logger.js";
import {openDraftMemory} from "../memory.js";
import type {Status} from "../predictors/stats.js";
import {findDraft} from "../speculation/enable.js";
import {type InheritedOptions, LlamaScope} from "../speculation/model-scope.js";
import {copiesOfForetoken, enabledByApp} from "../speculation/speculation.js";

const isSet = (name: string) => !["", "0", "false"].includes(process.env[name]?.toLowerCase() ?? "");

let options: Promise<InheritedOptions> | undefined;
const scopes = new WeakMap<Llama, LlamaScope>();

/** @param load The host's own load. */
export async function loadEnabled(
  llama: Llama,
  wanted: LlamaModelOptions,
  load: () => Promise<LlamaModel>,
): Promise<LlamaModel> {
  const refusal = whyNot(llama);
  if (refusal !== undefined) return (say(`left as it is, because ${refusal}`), load());
  const inherited = await (options ??= optionsFromEnvironment());
  const scope = scopes.get(llama) ?? new LlamaScope(inherited, {totals: [], isInherited: true, onContext: report});
  scopes.set(llama, scope);
  return scope.load(llama, wanted, load);
}

function whyNot(llama: Llama): string | undefined {
  if (enabledByApp.has(llama)) return "the app has called enableSpeculation itself";
  if (copiesOfForetoken.size > 1) return "the app has a copy of foretoken of its own";
  const [major, minor = 0] = HOST_VERSION.split(".").map(Number);
  return major === 3 && minor >= 20
    ? undefined
    : `node-llama-cpp ${HOST_VERSION} is not supported. It takes 3.20.0 or a later 3.x`;
}

async function optionsFromEnvironment(): Promise<InheritedOptions> {
  const from = async <T>(name: string, open: (value: string) => Promise<T>) =>
    process.env[name]
      ? open(process.env[name]).catch((error: unknown) => void warnOnce(`${name} is ignored. ${messageOf(error)}`))
      : undefined;
  return {
    draftModelPath: await from("FORETOKEN_DRAFT_MODEL", (location) => findDraft(location, undefined)),
    memory: await from("FORETOKEN_MEMORY", (path) => openDraftMemory({path})),
    promptCache: isSet("FORETOKEN_PROMPT_CACHE"),
  };
}

async function report(context: LlamaContext, {kernels, loop, head, backend, offReason}: Status): Promise<void> {
  const {memory, promptCache} = (await options) ?? {};
  const sources = ["text", memory && "a memory", head ? `its ${head} head` : backend && "a draft model"].filter(
    Boolean,
  );
  const parts = [
    `runs on ${kernels === "host" ? "node-llama-cpp's" : `the ${kernels}`} kernels`,
    loop && `drafts from ${sources.join(" and ")}`,
    loop && promptCache && "keeps prompts",
  ];
  say(`${JSON.stringify(basename(modelFile(context.model) ?? ""))} ${parts.filter(Boolean).join(", ")}`, offReason);
}

function say(text: string, reason?: string): void {
  if (isSet("FORETOKEN_VERBOSE")) console.error(`foretoken: ${text}.${reason ? ` ${reason}` : ""}`);
}
