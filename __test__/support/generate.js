import {createSpeculativeSequence, setLogger} from "foretoken";
import {TokenPredictor} from "node-llama-cpp";
import {contextOf, plainSequenceOf, tiny} from "./models.js";

export const SEED = 20_261_231;

export async function take(iterator, count, between) {
  const items = [];
  for await (const item of iterator) {
    if (items.push(item) === count) break;
    if (between) await between();
  }
  return items;
}

/** What plain decoding gives after exactly these tokens. */
export async function continuation(sequence, tokens, count, options) {
  await sequence.clearHistory();
  return take(sequence.evaluate(tokens, options), count);
}

/** Tokens with their probabilities, under options with which any change in a top logit shows in those. */
export async function trace(sequence, tokens, count, options, between) {
  const sensitive = {temperature: 3, topK: 12, topP: 1, seed: 5, yieldEogToken: true, ...options};
  const items = await take(sequence.evaluateWithMetadata(tokens, {probabilities: true}, sensitive), count, between);
  return items.map(({token, probabilities}) => ({token, probabilities: [...probabilities.values()]}));
}

/** Arbitrary ordinary tokens. */
export const noise = (length, salt = 0) =>
  Array.from({length}, (_, index) => 100 + (((index + 1) * (index + 7) * 31 + salt * 7919) % 40_009));

/** Knows texts beforehand, and drafts what follows the best match in them. It can be made to err. */
export class Oracle extends TokenPredictor {
  state = [];
  drafted = 0;

  constructor(texts, {length = 5, wrongEvery = Infinity} = {}) {
    super();
    Object.assign(this, {texts, length, wrongEvery});
  }

  reset({stateTokens}) {
    this.state = [...stateTokens];
  }

  pushTokens(tokens) {
    this.state.push(...tokens);
  }

  predictTokens() {
    let best = {run: 0, rest: []};
    for (const text of this.texts) {
      for (let end = 1; end <= text.length; end++) {
        let run = 0;
        while (run < end && text[end - 1 - run] === this.state.at(-1 - run)) run++;
        if (run > best.run) best = {run, rest: text.slice(end, end + this.length)};
      }
    }
    return best.rest.map((token) => (++this.drafted % this.wrongEvery === 0 ? token + 1 : token));
  }
}

export const PROMPT = noise(24);

/** A speculative sequence whose predictor knows the 40 tokens that follow PROMPT. */
export async function withKnownAnswer(t, contextOptions, makePredictor = (known) => new Oracle([known], {length: 7})) {
  const answer = await continuation(await plainSequenceOf(t, tiny("llama")), PROMPT, 40);
  const context = await contextOf(t, tiny("llama"), contextOptions);
  return {
    answer,
    context,
    sequence: await createSpeculativeSequence(context, {tokenPredictor: makePredictor([...PROMPT, ...answer])}),
  };
}

/** Collects the warnings of this test. */
export function warningsOf(t) {
  const warnings = [];
  setLogger((level, message) => level === "warn" && warnings.push(message));
  t.after(() => setLogger(undefined));
  return warnings;
}
