// An enabled model, and an enabled `Llama`. Each wraps the method that makes what is below it, and enables that in turn.

import type {Llama, LlamaContext, LlamaModel} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {loadWithHead} from "../head/built-in.js";
import {isEmbeddingOptions} from "../host/internals/context.js";
import {replaceMembers} from "../host/internals/replace.js";
import {hostArithmetic} from "../host/kernels.js";
import {isLeftAlone} from "../host/left-alone.js";
import {statusOf} from "../host/notes.js";
import {warnVisibly} from "../logger.js";
import type {Status} from "../predictors/stats.js";
import {ContextScope} from "./context-scope.js";
import {Members} from "./members.js";
import {prepareContexts} from "./room.js";
import {Setup, type SpeculationOptions} from "./setup.js";
import {heirs, type Lineage, type Scope} from "./speculation.js";

/** They are checked, and the draft model is a file on this machine. */
export type InheritedOptions = Omit<SpeculationOptions, "draftModelPath" | "signal"> & {
  draftModelPath?: string | undefined;
};

/** The models and `Llama`s that are enabled. */
export const enabledOwners = new WeakSet<LlamaModel | Llama>();

abstract class OwnerScope<Member extends LlamaContext | LlamaModel> implements Scope {
  protected readonly members = new Members<Member, Scope>();
  protected isOpen = true;
  readonly #undo: (() => void)[] = [];

  protected constructor(owner: LlamaModel | Llama) {
    enabledOwners.add(owner);
    this.#undo.push(() => enabledOwners.delete(owner));
  }

  get status(): Status {
    const offReason = "It has no context yet.";
    const unknown = {
      doorReason: undefined,
      loop: undefined,
      fallbackReason: undefined,
      backend: undefined,
      device: undefined,
      vocabulary: undefined,
    };
    return (
      this.members.live().at(-1)?.[1].status ?? {
        ...hostArithmetic(offReason),
        ...statusOf(undefined, undefined),
        ...unknown,
        offReason,
      }
    );
  }

  async dispose(): Promise<void> {
    this.close();
    await Promise.all(this.members.clear().map((scope) => scope.dispose()));
  }

  /** Leaves what is made from now on to the host. */
  close(): void {
    this.isOpen = false;
    for (const step of this.#undo.splice(0)) step();
  }

  protected atClose(step: () => void): void {
    if (this.isOpen) this.#undo.push(step);
    else step();
  }

  /** Whatever goes wrong here costs only speed. */
  protected async enable(member: Member, open: () => Promise<Scope>): Promise<Member> {
    try {
      const scope = this.isOpen ? await open() : undefined;
      if (scope && this.isOpen) this.members.add(member, scope);
      else await scope?.dispose();
    } catch (error) {
      if (!member.disposed) warnVisibly(`foretoken leaves a model or a context as it is: ${messageOf(error)}`);
    }
    return member;
  }
}

export class ModelScope extends OwnerScope<LlamaContext> {
  static async open(model: LlamaModel, options: InheritedOptions, lineage: Lineage): Promise<ModelScope> {
    const scope = new ModelScope(model);
    try {
      scope.atClose(await prepareContexts(model, options));
    } catch (error) {
      scope.close();
      throw error;
    }
    const create = model.createContext.bind(model);
    const createContext: LlamaModel["createContext"] = async (wanted = {}) => {
      const context = await create(wanted);
      if (isEmbeddingOptions(wanted)) return context;
      const open = async () =>
        new ContextScope(await Setup.inherit(context, options), context, {...lineage, isInherited: true});
      return scope.enable(context, open);
    };
    scope.atClose(replaceMembers(model, {createContext}));
    if (lineage.isInherited) heirs.set(model, async () => scope.close());
    return scope;
  }
}

export class LlamaScope extends OwnerScope<LlamaModel> {
  constructor(llama: Llama, options: InheritedOptions, lineage: Lineage) {
    super(llama);
    const load = llama.loadModel.bind(llama);
    const loadModel: Llama["loadModel"] = async (wanted) => {
      if (isLeftAlone(wanted) || wanted?.vocabOnly || typeof wanted?.modelPath !== "string") return load(wanted);
      const wantsHead = options.draftHead !== false && options.draftModelPath === undefined;
      const model = await (wantsHead ? loadWithHead(llama, wanted, () => load(wanted)) : load(wanted));
      return this.enable(model, () => ModelScope.open(model, options, {...lineage, isInherited: true}));
    };
    this.atClose(replaceMembers(llama, {loadModel}));
  }
}
