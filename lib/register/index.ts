// `node --import foretoken/register app.js` enables every `Llama` of a process, in an app whose source stays as it is.
//
// It imports neither node-llama-cpp nor the rest of foretoken. A process that never loads a model, such as a launcher that
// has inherited NODE_OPTIONS, should not pay for them. And the app may have a copy of node-llama-cpp of its own, which is
// the one to work with. So module hooks (hooks.ts) hand over the class `Llama` when the app imports it.

import module from "node:module";
import type {Llama, LlamaModel} from "node-llama-cpp";
import * as hooks from "./hooks.js";

type LlamaClass = {prototype: Llama};

/** The host tests its binary in a child process, and so does foretoken. Both inherit the flag. */
const isTestChild = process.env.TEST_BINDING_CP !== undefined || process.env.FORETOKEN_CHILD !== undefined;
const globals = globalThis as Record<symbol, unknown>;

function patch({prototype}: LlamaClass): void {
  const {loadModel} = prototype;
  prototype.loadModel = async function (this: Llama, options): Promise<LlamaModel> {
    const load = () => loadModel.call(this, options);
    const enabler = await import("./enable.js").catch((error: unknown) => {
      prototype.loadModel = loadModel;
      process.emitWarning(`foretoken cannot start, so the app runs without it: ${String(error)}`, "ForetokenWarning");
    });
    return enabler ? enabler.loadEnabled(this, options, load) : load();
  };
}

if (!isTestChild && globals[hooks.HAND_OVER] === undefined) {
  globals[hooks.HAND_OVER] = patch;
  const {registerHooks} = module as {registerHooks?(hooks: object): void};
  if (process.versions.bun) patch((await import("node-llama-cpp")).Llama);
  else if (registerHooks) registerHooks({resolve: hooks.resolve, load: hooks.load});
  else module.register("./hooks.js", import.meta.url);
}
