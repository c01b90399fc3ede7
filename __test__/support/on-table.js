// Answers one request without the kernels, and prints how many passes were timed and the sizes of the answer's.
// The argument sets the clock: the milliseconds that each token adds to a pass of 20, or `busy`.

import {createSpeculativeSequence} from "foretoken";
import {noise, take} from "./generate.js";
import {aroundBatches, modelOf, tiny} from "./models.js";

const model = await modelOf(tiny("llama"));
const open = () => model.createContext({contextSize: 256});
const expected = await take((await open()).getSequence().evaluate(noise(9)), 40);

const [context, sizes] = [await open(), []];
let now = 0;
performance.now = () => now;
aroundBatches(context, ({tokens}, decode) => {
  sizes.push(tokens);
  now += process.argv[2] === "busy" ? 1.3 ** sizes.length : 20 + Number(process.argv[2]) * (tokens - 1);
  return decode();
});
const sequence = await createSpeculativeSequence(context, {kernels: false});
const timed = sizes.splice(0).length;
sequence.tokenPredictor.setPredictedOutput(expected);
const answer = await take(sequence.evaluate(noise(9)), 40);
console.log(JSON.stringify({timed, sizes: sizes.slice(1), answer}));
