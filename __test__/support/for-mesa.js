// Runs the program in its arguments, with settings for each context that Mesa's software driver can run. That crashes in flash
// attention, also under the host alone, and compiles for five seconds or more at each new size of batch.

import {Llama, LlamaModel} from "node-llama-cpp";

const {createContext} = LlamaModel.prototype;
LlamaModel.prototype.createContext = function (options) {
  return createContext.call(this, {batchSize: 4, ...options, flashAttention: false});
};

// It shares the CPU's memory, but the host says so only of an integrated GPU.
const {getVramState} = Llama.prototype;
if (process.argv.includes("check"))
  Llama.prototype.getVramState = async function () {
    const state = await getVramState.call(this);
    return {...state, unifiedSize: state.total};
  };

process.argv.splice(1, 1);
await import(process.argv[1]);
