// The command line, with a standard output that claims to be a terminal and a model that says escape sequences.

import {LlamaModel} from "node-llama-cpp";

const {detokenize} = Object.getOwnPropertyDescriptors(LlamaModel.prototype);
LlamaModel.prototype.detokenize = function (...parameters) {
  return detokenize.value.apply(this, parameters).replaceAll("harbour", "\u001B]0;x\u0007\u009B\r");
};
process.stdout.isTTY = true;
await import("../../dist/cli/main.js");
