import type {Summary} from "./summary.js";

export function figure(value: number, digits: number, unit = ""): string {
  return Number.isFinite(value) ? value.toFixed(digits) + unit : "-";
}

type Column = [title: string, cell: (row: Summary) => string];

const SPEEDS: Column[] = [
  ["Speed-up", (row) => figure(row.speedUp, 2, "×")],
  ["Spread", (row) => row.spread.map((value) => figure(value, 2)).join("–")],
  ["Tokens/s", (row) => figure(row.tokensPerSecond, 1)],
  ["Accepted", (row) => figure(100 * row.acceptance, 0, "%")],
  ["Same text", (row) => `${row.sameTexts}/${row.answers}`],
];
const COSTS: Column[] = [
  ["Per pass", (row) => figure(row.tokensPerPass, 2)],
  ["First token", (row) => `${figure(row.firstTokenMs / 1000, 1, " s")} (${figure(row.firstTokenRatio, 2)})`],
  ["Request", (row) => `${figure(row.totalMs / 1000, 1, " s")} (${figure(row.totalRatio, 2)})`],
  ["Memory", (row) => figure(row.peakMemory / 2 ** 30, 2, " GiB")],
];
const WIDTH = 80;

/** Two blocks for each category, within 80 columns. Times over plain decoding's are in brackets. */
export function table(summaries: Summary[]): string {
  const categories = [...new Set(summaries.map(({category}) => category))];
  const blocks = categories.flatMap((category) => {
    const rows = summaries.filter((row) => row.category === category);
    return [block(category, SPEEDS, rows), block("", COSTS, rows)];
  });
  return blocks.join("\n\n");
}

function block(title: string, columns: Column[], summaries: Summary[]): string {
  const rows = [columns.map(([name]) => name), ...summaries.map((row) => columns.map(([, cell]) => cell(row)))];
  const widths = columns.map((_, at) => 2 + Math.max(...rows.map((cells) => cells[at]?.length ?? 0)));
  const labels = [title, ...summaries.map(({arm}) => `  ${arm}`)];
  const room = Math.min(Math.max(...labels.map(({length}) => length)), WIDTH - widths.reduce((a, b) => a + b));
  const line = (cells: string[], label = "") => {
    const figures = cells.map((cell, at) => cell.padStart(widths[at] ?? 0)).join("");
    // A label that is too long gets a line of its own.
    return label.length > room ? `${label}\n${" ".repeat(room)}${figures}` : label.padEnd(room) + figures;
  };
  return rows.map((cells, at) => line(cells, labels[at])).join("\n");
}
