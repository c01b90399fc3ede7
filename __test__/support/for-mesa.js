// Runs the program in its arguments, with settings for each context that Mesa's software driver can run. That crashes in flash
// attention, also under the host alone, and compiles for five seconds or more at each new size of batch.

import {LlamaModel} from "node-llama-cpp";

const {createContext} = LlamaModel.prototype;
LlamaModel.prototype.createContext = function (options) {
  return createContext.call(this, {batchSize: 4, ...options, flashAttention: false});
};

process.argv.splice(1, 1);
await import(process.argv[1]);
