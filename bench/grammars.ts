// Counts the target's passes under JSON schemas and in chats with functions, without a draft model:
// tsx bench/grammars.ts MODEL [tuning]
//
// The prior of the proposer `grammar` is fitted on the tuning cases. Tune nothing on the others.

import {createSpeculativeSequence} from "foretoken";
import {
  type ChatHistoryItem,
  defineChatSessionFunction,
  type GbnfJsonSchema,
  getLlama,
  LlamaChatSession,
} from "node-llama-cpp";

const [text, count, flag] = [{type: "string", maxLength: 30}, {type: "integer"}, {type: "boolean"}] as const;
const object = (properties: Record<string, GbnfJsonSchema>) => ({type: "object", properties}) as GbnfJsonSchema;
const list = (items: GbnfJsonSchema) => ({type: "array", items, minItems: 2, maxItems: 3}) as GbnfJsonSchema;

const TUNING: [string, GbnfJsonSchema][] = [
  [
    "Describe as JSON: Mia Wong, 34, lives in Oslo and owns a car.",
    object({full_name: text, age: count, home_city: text, owns_car: flag}),
  ],
  [
    "Give this order as JSON: two teas and a scone, paid by card.",
    object({
      orderLines: list(object({productName: text, quantity: count})),
      paymentMethod: {enum: ["cash", "card", "voucher"]},
    }),
  ],
  [
    "Classify: 'The app crashes when I log in.'",
    object({
      category: {enum: ["bug", "feature_request", "question"]},
      severity_level: count,
      needs_human_review: flag,
      short_title: text,
    }),
  ],
  [
    "Write a JSON record for the film Jaws (1975) by Spielberg.",
    object({title: text, release_year: count, director: object({first_name: text, last_name: text}), is_sequel: flag}),
  ],
];
const HELD_OUT: [string, GbnfJsonSchema][] = [
  [
    "Extract the booking: Tom Ray wants a double room for 4 nights with breakfast.",
    object({
      guest_name: text,
      room_type: {enum: ["single", "double", "suite"]},
      number_of_nights: count,
      includes_breakfast: flag,
    }),
  ],
  [
    "Turn this into JSON: the server db1 has 64 GB of memory, runs Linux and is online.",
    object({hostname: text, memoryGb: count, operatingSystem: text, isOnline: flag}),
  ],
  [
    "List the planets Mars and Venus with their moons.",
    object({planets: list(object({name: text, moon_count: count, has_rings: flag}))}),
  ],
  [
    "Make an invoice for Acme, number 17, due in 30 days, unpaid.",
    object({
      invoice: object({client_company: text, invoice_number: count}),
      days_until_due: count,
      payment_status: {enum: ["paid", "unpaid", "overdue"]},
    }),
  ],
  [
    "Rate the review 'Lovely soup, slow waiter.'",
    object({
      overall_sentiment: {enum: ["positive", "mixed", "negative"]},
      food_rating: count,
      service_rating: count,
      would_recommend: flag,
    }),
  ],
];

const functions = {
  getCurrentWeather: defineChatSessionFunction({
    description: "Get the weather in a city",
    params: {type: "object", properties: {cityName: {type: "string"}, unit: {enum: ["celsius", "fahrenheit"]}}},
    handler: () => ({temperature: 18, sky: "cloudy"}),
  }),
  bookTable: defineChatSessionFunction({
    description: "Book a table at a restaurant",
    params: {type: "object", properties: {restaurantName: {type: "string"}, numberOfGuests: {type: "integer"}}},
    handler: () => ({confirmed: true, time: "19:30"}),
  }),
  convertCurrency: defineChatSessionFunction({
    description: "Convert money from one currency to another",
    params: {
      type: "object",
      properties: {amount: {type: "number"}, fromCurrency: {type: "string"}, toCurrency: {type: "string"}},
    },
    handler: () => ({converted: 92}),
  }),
};
const TUNING_REQUESTS = ["What is the weather in Lisbon?", "Convert 100 USD to EUR.", "How warm is it in Cape Town?"];
const HELD_OUT_REQUESTS = [
  "Book a table at Luigi for 4 people.",
  "I need a table for 6 at the Golden Lotus.",
  "What is the weather in Quito, in fahrenheit?",
  "How much is 37 CHF in SEK?",
];
/** A small model calls functions only after it has seen that done. These turns were written, not generated. */
const EARLIER: ChatHistoryItem[] = (
  [
    [
      "What is the weather in Oslo?",
      "getCurrentWeather",
      {cityName: "Oslo", unit: "celsius"},
      {temperature: 4, sky: "clear"},
      "It is 4 degrees and clear in Oslo.",
    ],
    [
      "Convert 5 GBP to JPY.",
      "convertCurrency",
      {amount: 5, fromCurrency: "GBP", toCurrency: "JPY"},
      {converted: 950},
      "That is 950 JPY.",
    ],
  ] as const
).flatMap(([request, name, params, result, answer]) => [
  {type: "user", text: request},
  {type: "model", response: [{type: "functionCall", name, params, result, startsNewChunk: true}, answer]},
]);

const [modelPath = "", set] = process.argv.slice(2);
const llama = await getLlama({maxThreads: 2});
const model = await llama.loadModel({modelPath});

async function run(name: string, prompts: ((session: LlamaChatSession) => Promise<unknown>)[]): Promise<void> {
  const sum = {tokens: 0, passes: 0, ms: 0};
  for (const prompt of prompts) {
    const context = await model.createContext({contextSize: 2048});
    const contextSequence = await createSpeculativeSequence(context);
    await prompt(new LlamaChatSession({contextSequence}));
    const {tokens = 0, passes = 0, tokensPerSecond = 0} = contextSequence.tokenPredictor.stats.lastTurn ?? {};
    [sum.tokens, sum.passes, sum.ms] = [
      sum.tokens + tokens,
      sum.passes + passes,
      sum.ms + (1000 * tokens) / tokensPerSecond,
    ];
    await context.dispose();
  }
  const rates = `${(sum.passes / sum.tokens).toFixed(2)} a token, ${((1000 * sum.tokens) / sum.ms).toFixed(1)} tokens/s`;
  console.log(`${name}: ${sum.passes} passes for ${sum.tokens} tokens, ${rates}`);
}

await run(
  "JSON schemas",
  (set === "tuning" ? TUNING : HELD_OUT).map(([prompt, schema]) => async (session) => {
    const grammar = await llama.createGrammarForJsonSchema(schema as never);
    return session.prompt(prompt, {grammar, maxTokens: 160});
  }),
);
await run(
  "Function calls",
  (set === "tuning" ? TUNING_REQUESTS : HELD_OUT_REQUESTS).map((prompt) => (session) => {
    session.setChatHistory([...session.getChatHistory(), ...EARLIER]);
    return session.prompt(prompt, {functions, maxTokens: 60});
  }),
);
