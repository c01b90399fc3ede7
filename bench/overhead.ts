// The loop's own work, on a tiny model with 151,936 tokens: tsx bench/overhead.ts MODEL
//
// It is the time from one sampled token to the moment that the host is handed the next batch or samples the next
// token, less the same for the host alone. A draft model's steps are left out: there is none.

import {enableSpeculation} from "foretoken";
import {getLlama, type LlamaContextSequence, type Token} from "node-llama-cpp";

const TOKENS = 1500;

const model = await (await getLlama({maxThreads: 1})).loadModel({modelPath: process.argv[2] ?? ""});
const median = (values: number[]) => values.toSorted((a, b) => a - b)[values.length >> 1] ?? NaN;

async function gaps(withForetoken: boolean, predicted?: Token[]) {
  const [rounds, tokens, answer]: [number[], number[], Token[]] = [[], [], []];
  let yielded: number | undefined;
  const note = (list: number[]) => {
    if (yielded !== undefined) list.push(performance.now() - yielded);
    yielded = undefined;
  };
  const context = await model.createContext({
    contextSize: 2048,
    batching: {
      itemPrioritizationStrategy: ({items}) => (
        note(rounds),
        items.map((item) => ({item, processAmount: item.tokens.length}))
      ),
    },
  });
  const speculation = await enableSpeculation(context);
  const opening: number[] = [];
  for (let count = 0; count < 200; count++) {
    const start = performance.now();
    const sequence = context.getSequence();
    opening.push(performance.now() - start);
    await sequence.dispose();
  }
  const sequence: LlamaContextSequence = context.getSequence();
  const predictor = sequence.tokenPredictor as unknown as {setPredictedOutput(tokens?: Token[]): void};
  // Every fifth drafted token is wrong.
  predictor.setPredictedOutput(predicted?.map((token, index) => (index % 5 === 4 ? (7 as Token) : token)));
  if (!withForetoken) await speculation.dispose();
  const repeatPenalty = {punishTokens: () => (note(tokens), [])};
  for await (const token of sequence.evaluate([500 as Token], {repeatPenalty, yieldEogToken: true})) {
    if (answer.push(token) === TOKENS) break;
    yielded = performance.now();
  }
  await context.dispose();
  return {
    answer,
    round: median(rounds),
    token: median(tokens),
    opening: median(opening),
    accepted: speculation.stats.accepted,
  };
}

const [host, {answer}] = [await gaps(false), await gaps(true)];
const ours = await gaps(true, answer);
console.log(
  `A round: ${(ours.round - host.round).toFixed(3)} ms. A token: ${ours.token.toFixed(3)} ms. ${ours.accepted} accepted.`,
);
console.log(`A new sequence: ${ours.opening.toFixed(3)} ms.`);
