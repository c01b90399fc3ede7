import {stat} from "node:fs/promises";
import type {
  Llama,
  LlamaContext,
  LlamaContextSequence,
  LlamaEmbeddingContext,
  LlamaModel,
  LlamaRankingContext,
} from "node-llama-cpp";
import {invalid} from "../checks.js";
import {isHostSequence} from "../draft/source.js";
import {codedError, disposedError} from "../errors.js";
import {fit} from "../head/file.js";
import {headFor} from "../head/head.js";
import {innerContextOf} from "../host/internals/context.js";
import {sequenceHooksOf} from "../host/new-sequences.js";
import {loopLinks} from "../loop/link.js";
import {locateDraft} from "../model-uri.js";
import {checkOptions} from "../options.js";
import {EnginePredictor} from "../predictors/engine.js";
import {noTotals} from "../predictors/tally.js";
import {ContextScope} from "./context-scope.js";
import {EmbeddingScope} from "./embedding-scope.js";
import {LlamaScope, ModelScope} from "./model-scope.js";
import {checkSetupOptions, Setup, SETUP_OPTIONS, type SpeculationOptions} from "./setup.js";
import {enabled, heirs, type Lineage, type Scope, Speculation} from "./speculation.js";

type Target = Llama | LlamaModel | LlamaContext | LlamaContextSequence;

/**
 * Makes all sequences speculative that are taken from now on, also by a framework that does so for you: those of a
 * context, of a model's new contexts, or of the new models of a `Llama`. Given a sequence, it makes that one speculative.
 * The earlier it is called, the more it can do: only under a `Llama` does a head in the model's own file draft unasked.
 * An embedding or a ranking context has nothing to draft, and gets foretoken's kernels.
 */
export async function enableSpeculation(
  what: Target | LlamaEmbeddingContext | LlamaRankingContext,
  options: SpeculationOptions = {},
): Promise<Speculation> {
  checkOptions("enableSpeculation", options, SETUP_OPTIONS);
  checkSetupOptions(options);
  const inner = innerContextOf(Object(what));
  const target = inner ?? (what as Target);
  nameOf(target);
  const yieldToThis = heirs.get(target);
  heirs.delete(target);
  if (yieldToThis) await yieldToThis();
  checkCanEnable(target);
  const totals = noTotals();
  const lineage = {totals: [totals], isInherited: false};
  if (inner) return new Speculation(await EmbeddingScope.open(inner, options, lineage), totals);
  const isOwner = "loadModel" in target || "createContext" in target;
  const scope = await (isOwner ? enableOwner(target, options, lineage) : enableContext(target, options, lineage));
  return new Speculation(scope, totals);
}

/** The absolute path of a draft model or a head that is there. */
export async function findDraft(location: unknown, signal: AbortSignal | undefined): Promise<string> {
  const path = await locateDraft(location, signal);
  if ((await stat(path).catch(() => undefined))?.isFile()) return path;
  const message = `Cannot load the model ${JSON.stringify(path)}: there is no such file. Give the path of a GGUF file.`;
  throw codedError("ERR_BAD_MODEL_FILE", message);
}

async function enableContext(
  target: LlamaContext | LlamaContextSequence,
  options: SpeculationOptions,
  lineage: Lineage,
): Promise<Scope> {
  const [context, given] = isHostSequence(target) ? [target.context, target.tokenPredictor] : [target];
  const setup = await Setup.load(context, options, given);
  try {
    checkCanEnable(target);
    return new ContextScope(setup, target, lineage);
  } catch (error) {
    await setup.release();
    throw error;
  }
}

/** It rejects now for what shows without a context. Later faults of the draft model cannot fail `createContext`. */
async function enableOwner(owner: Llama | LlamaModel, options: SpeculationOptions, lineage: Lineage): Promise<Scope> {
  const {signal, ...rest} = options;
  const draftModelPath = rest.draftModelPath === undefined ? undefined : await findDraft(rest.draftModelPath, signal);
  if ("createContext" in owner && draftModelPath !== undefined) {
    const head = await headFor(owner, draftModelPath);
    if (head) fit(head, owner.fileInfo);
  }
  signal?.throwIfAborted();
  checkCanEnable(owner);
  const inherited = {...rest, draftModelPath};
  return "loadModel" in owner
    ? new LlamaScope(inherited, lineage).wrap(owner)
    : ModelScope.open(owner, inherited, lineage);
}

function nameOf(target: Target): string {
  const methods = {sequence: "controlledEvaluate", context: "getSequence", model: "createContext", Llama: "loadModel"};
  const name = Object.entries(methods).find(([, method]) => typeof Object(target)[method] === "function")?.[0];
  if (name) return name;
  throw invalid("The target of enableSpeculation", "a Llama, a model, a context of any kind or a sequence", target);
}

function checkCanEnable(target: Target): void {
  if (target.disposed) throw disposedError(nameOf(target));
  if (!isEnabled(target)) return;
  const message = `The ${nameOf(target)} is speculative already. To change its options, first dispose what enableSpeculation has returned for it.`;
  throw codedError("ERR_ALREADY_ENABLED", message);
}

function isEnabled(target: Target): boolean {
  if (isHostSequence(target)) return loopLinks.has(target) || target.tokenPredictor instanceof EnginePredictor;
  return enabled.has(target) || ("getSequence" in target && sequenceHooksOf(target).enabled !== undefined);
}
