// Embeddings and reranking, with all-MiniLM-L6-v2 and the ms-marco cross-encoder.

import {enableSpeculation} from "foretoken";
import {type Case, timed} from "./case.js";
import {ledger, QUESTIONS} from "./texts.js";

/** 96 texts of about 12 tokens, or 12 of about 400. */
function textsOf(size: string): string[] {
  const entries = ledger(132).split("\n");
  return size === "small"
    ? Array.from({length: 12}, () => QUESTIONS).flat()
    : Array.from({length: 12}, (_, at) => entries.slice(10 * at, 10 * at + 17).join(" "));
}

const caseOf = (task: "embeddings" | "reranking", format: "F16" | "Q8_0", size: string): Case => ({
  name: `${task}, ${format}, ${size}`,
  async run({files, model}, withForetoken) {
    const [loaded, texts] = [await model(files[task][format]), textsOf(size)];
    const context = await (task === "embeddings" ? loaded.createEmbeddingContext() : loaded.createRankingContext());
    if (withForetoken) await enableSpeculation(context);
    const work = async () => {
      if ("rankAll" in context) await context.rankAll("Which ship brought timber?", texts);
      else for (const text of texts) await context.getEmbeddingFor(text);
    };
    await work();
    const timing = await timed(work);
    await context.dispose();
    return timing;
  },
});

export const EMBEDDINGS = (["embeddings", "reranking"] as const).flatMap((task) =>
  (["F16", "Q8_0"] as const).flatMap((format) => ["small", "large"].map((size) => caseOf(task, format, size))),
);
