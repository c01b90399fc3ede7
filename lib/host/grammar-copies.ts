// Lets Rust copy the host's grammars, so that it can ask them about many tokens without JavaScript.

import type {LlamaContext} from "node-llama-cpp";
import type {NativeGrammars} from "../../index.js";
import {log} from "../logger.js";
import {native} from "../native.js";
import {Door} from "./door.js";
import {type NativeModel, nativeModelOf} from "./internals/natives.js";
import {verdictOn} from "./proof/verdict.js";
import {vocabularySize} from "./vocabulary.js";

const all = new WeakMap<LlamaContext, NativeGrammars | undefined>();
/** The copies read the model's vocabulary. For a context that is never disposed, this holds that until they are closed. */
const collected = new FinalizationRegistry<[NativeGrammars, NativeModel]>(([grammars]) => grammars.close());

/** Nothing where that is not proved on this host. A promise while the proof is running. */
export function grammarsOf(context: LlamaContext): NativeGrammars | undefined | Promise<void> {
  if (all.has(context) || context.disposed) return all.get(context);
  const door = Door.of(context);
  if (door.proving) return door.proving;
  const verdict = door.reason === undefined ? verdictOn(context.model.llama, door.lend().file, "grammar") : undefined;
  if (verdict instanceof Promise) return verdict.then(() => {});
  all.set(context, undefined);
  if (!verdict || verdict.grammar !== undefined)
    return void log("debug", `Grammars draft nothing. ${verdict?.grammar ?? door.reason}`);
  const model = nativeModelOf(context.model);
  const grammars = new native.NativeGrammars(door.lend(), model, vocabularySize(context.model));
  context.onDispose.createOnceListener(() => grammars.close());
  collected.register(context, [grammars, model]);
  all.set(context, grammars);
  return grammars;
}
