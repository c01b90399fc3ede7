// An enabled model, and an enabled `Llama`. Each wraps the method that makes what is below it, and enables that in turn.

import {DisposedError, type Llama, type LlamaContext, type LlamaModel, type LlamaModelOptions} from "node-llama-cpp";
import {messageOf} from "../errors.js";
import {loadWithHead} from "../head/built-in.js";
import {isEmbeddingOptions} from "../host/internals/context.js";
import {replaceMembers} from "../host/internals/replace.js";
import {hostArithmetic} from "../host/kernels.js";
import {isLeftAlone} from "../host/left-alone.js";
import {warnVisibly} from "../logger.js";
import {idleStatus, type Status} from "../predictors/stats.js";
import {ContextScope} from "./context-scope.js";
import {EmbeddingScope} from "./embedding-scope.js";
import {Members} from "./members.js";
import {prepareContexts} from "./room.js";
import {Setup, type SpeculationOptions} from "./setup.js";
import {enabled, enabledByApp, heirs, type Lineage, type Scope} from "./speculation.js";

/** They are checked, and the draft model is a file on this machine. */
export type InheritedOptions = Omit<SpeculationOptions, "draftModelPath" | "signal"> & {
  draftModelPath?: string | undefined;
};

abstract class OwnerScope<Member extends LlamaContext | LlamaModel> implements Scope {
  protected readonly members = new Members<Member, Scope>();
  protected isOpen = true;
  /** What `stats` gives as the reason while there is no member. */
  protected abstract readonly whileEmpty: string;
  readonly #undo: (() => void)[] = [];

  get status(): Status {
    return this.members.live().at(-1)?.[1].status ?? idleStatus(hostArithmetic(this.whileEmpty));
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

  protected claim(owner: LlamaModel | Llama): void {
    enabled.add(owner);
    this.atClose(() => enabled.delete(owner));
  }

  protected atClose(step: () => void): void {
    if (this.isOpen) this.#undo.push(step);
    else step();
  }

  /** Whatever goes wrong here costs only speed. It rejects as the host does, if the signal or a disposal has ended the member. */
  protected async enable(member: Member, signal: AbortSignal | undefined, open: () => Promise<Scope>): Promise<void> {
    try {
      const scope = this.isOpen ? await open() : undefined;
      if (scope && this.isOpen) this.members.add(member, scope);
      else await scope?.dispose();
    } catch (error) {
      if (!member.disposed && !signal?.aborted)
        warnVisibly(`foretoken leaves a model or a context as it is: ${messageOf(error)}`);
    }
    if (signal?.aborted) await member.dispose();
    signal?.throwIfAborted();
    if (member.disposed) throw new DisposedError();
  }
}

export class ModelScope extends OwnerScope<LlamaContext> {
  protected readonly whileEmpty =
    "No context that was created after enableSpeculation is open. For an earlier one, call enableSpeculation(context).";

  static async open(model: LlamaModel, options: InheritedOptions, lineage: Lineage): Promise<ModelScope> {
    const scope = new ModelScope();
    scope.claim(model);
    try {
      scope.atClose(await prepareContexts(model, options));
    } catch (error) {
      scope.close();
      throw error;
    }
    const create = model.createContext.bind(model);
    const createContext: LlamaModel["createContext"] = async (wanted = {}) => {
      const context = await create(wanted);
      const [heir, signal] = [{...lineage, isInherited: true}, wanted.createSignal];
      await scope.enable(context, signal, async () => {
        const own = isEmbeddingOptions(wanted)
          ? await EmbeddingScope.open(context, {...options, signal}, heir)
          : new ContextScope(await Setup.inherit(context, {...options, signal}), context, heir);
        lineage.onContext?.(context, own.status);
        return own;
      });
      return context;
    };
    scope.atClose(replaceMembers(model, {createContext}));
    if (lineage.isInherited) heirs.set(model, async () => scope.close());
    return scope;
  }
}

export class LlamaScope extends OwnerScope<LlamaModel> {
  protected readonly whileEmpty =
    "No model that was loaded after enableSpeculation is open. For an earlier one, call enableSpeculation(model).";
  readonly #options: InheritedOptions;
  readonly #lineage: Lineage;

  constructor(options: InheritedOptions, lineage: Lineage) {
    super();
    [this.#options, this.#lineage] = [options, {...lineage, isInherited: true}];
  }

  /** Has all of this one's loads come through `load`. */
  wrap(llama: Llama): this {
    const load = llama.loadModel.bind(llama);
    this.claim(llama);
    this.atClose(replaceMembers(llama, {loadModel: (wanted) => this.load(llama, wanted, () => load(wanted))}));
    enabledByApp.add(llama);
    return this;
  }

  /** @param load The host's own load. */
  async load(llama: Llama, wanted: LlamaModelOptions, load: () => Promise<LlamaModel>): Promise<LlamaModel> {
    if (isLeftAlone(wanted) || wanted?.vocabOnly || typeof wanted?.modelPath !== "string") return load();
    const wantsHead = this.#options.draftHead !== false && this.#options.draftModelPath === undefined;
    const model = await (wantsHead ? loadWithHead(llama, wanted, load) : load());
    await this.enable(model, wanted.loadSignal, () => ModelScope.open(model, this.#options, this.#lineage));
    return model;
  }
}
