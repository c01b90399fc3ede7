// Answers with the MTP head and the snapshots of a host that is new to foretoken, and prints its stats as JSON.

import {enableSpeculation} from "foretoken";
import {KNOWN_HOSTS} from "../../dist/host/proof/known.js";
import {take} from "./generate.js";
import {words} from "./heads.js";
import {llama, withHeads} from "./models.js";

KNOWN_HOSTS.clear();
const answer = async () => {
  const model = await (await llama()).loadModel({modelPath: withHeads("with-mtp"), gpuLayers: 0});
  return String(await take((await model.createContext({contextSize: 256})).getSequence().evaluate(words(9)), 30));
};
const plain = await answer();
const speculation = await enableSpeculation(await llama());
if ((await answer()) !== plain) throw new Error("The answer has changed.");
console.log(JSON.stringify(speculation.stats));
