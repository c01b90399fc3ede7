import type {Summary} from "./summary.js";

export function figure(value: number, digits: number, unit = ""): string {
  return Number.isFinite(value) ? value.toFixed(digits) + unit : "-";
}

const COLUMNS: [string, (row: Summary) => string][] = [
  ["Speed-up", (row) => figure(row.speedUp, 2, "×")],
  ["Spread", (row) => row.spread.map((value) => figure(value, 2)).join("–")],
  ["Tokens/s", (row) => figure(row.tokensPerSecond, 1)],
  ["First token", (row) => `${figure(row.firstTokenMs / 1000, 1, " s")} (${figure(row.firstTokenRatio, 2)})`],
  ["Request", (row) => `${figure(row.totalMs / 1000, 1, " s")} (${figure(row.totalRatio, 2)})`],
  ["Accepted", (row) => figure(100 * row.acceptance, 0, "%")],
  ["Memory", (row) => figure(row.peakMemory / 2 ** 30, 2, " GiB")],
  ["Same text", (row) => `${row.sameTexts}/${row.answers}`],
];

/** A block for each category. Times over plain decoding's are in brackets. */
export function table(summaries: Summary[]): string {
  const rows = summaries.flatMap((row, index) => [
    ...(row.category === summaries[index - 1]?.category
      ? []
      : [[], [row.category, ...COLUMNS.map(([title]) => title)]]),
    [`  ${row.arm}`, ...COLUMNS.map(([, cell]) => cell(row))],
  ]);
  const width = (column: number) => Math.max(...rows.map((cells) => cells[column]?.length ?? 0));
  const align = (cell: string, column: number) => (column === 0 ? cell.padEnd(width(0)) : cell.padStart(width(column)));
  return rows
    .slice(1)
    .map((cells) => cells.map(align).join("  "))
    .join("\n");
}
