// Times a matrix product in each format of weights, on node-llama-cpp's kernels and on foretoken's, on one thread:
// tsx bench/formats.ts MODEL [FORMAT...]
//
// Any model will do. It only opens the door to node-llama-cpp's llama.cpp.

import {readFileSync} from "node:fs";
import {getLlama} from "node-llama-cpp";
import {findDoor} from "../lib/host/internals/door.js";

const TYPES_FILE = new URL("../__test__/support/weight-types.json", import.meta.url);
const WEIGHT_TYPES: Record<string, number> = JSON.parse(readFileSync(TYPES_FILE, "utf8"));
/** The tokens of a batch, and the rows of its matrix. The first matrices are larger than most caches. */
const SHAPES = [
  [1, 65_536],
  [2, 65_536],
  [4, 32_768],
  [8, 16_384],
  [32, 4096],
  [256, 2048],
] as const;

const [modelPath = "", ...names] = process.argv.slice(2);
const model = await (await getLlama({gpu: false})).loadModel({modelPath});
const {native} = findDoor(await model.createContext({contextSize: 64}));
console.log(`Speed-up on ${native.startKernels().name} for a batch of`);
console.log(SHAPES.reduce((line, [tokens]) => line + String(tokens).padStart(7), " ".repeat(8)));
for (const [name, type] of Object.entries(WEIGHT_TYPES).filter(([it]) => names.length === 0 || names.includes(it))) {
  const times = SHAPES.map(([tokens, rows]) => native.raceKernels(type, tokens, rows));
  console.log(name.padEnd(8) + times.map(({hostMs, ourMs}) => (hostMs / ourMs).toFixed(2).padStart(7)).join(""));
}
