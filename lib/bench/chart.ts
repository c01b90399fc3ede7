import type {Summary} from "./summary.js";
import {figure} from "./table.js";

const ROW = 22;
const BARS_WIDTH = 420;
const MARGIN = 16;
const LETTER_WIDTH = 7;

/** Also drops the characters that XML cannot hold in any form. */
function escape(text: string): string {
  return text
    .replace(/[\p{Cc}\p{Cs}\uFFFE\uFFFF]/gu, "")
    .replace(/[<>&"']/g, (character) => `&#${character.charCodeAt(0)};`);
}

/** An SVG bar chart of the speed-ups, with each bar's spread as a line. */
export function chart(summaries: Summary[], caption: string): string {
  const rows = summaries.filter((row) => Number.isFinite(row.speedUp));
  const left = 2 * MARGIN + LETTER_WIDTH * Math.max(20, ...rows.map((row) => row.arm.length));
  const longest = Math.max(1, ...rows.map((row) => row.spread[1]));
  const x = (speedUp: number) => Math.round(left + (BARS_WIDTH * speedUp) / longest);
  const shapes = [
    `<text x="${MARGIN}" y="26" font-size="15" font-weight="bold">Tokens per second, over plain decoding</text>`,
  ];

  let y = 34;
  for (const [index, {category, arm, speedUp, spread}] of rows.entries()) {
    if (category !== rows[index - 1]?.category)
      shapes.push(`<text x="${MARGIN}" y="${(y += ROW + 6) - 8}" font-weight="bold">${escape(category)}</text>`);
    shapes.push(
      `<text x="${left - 8}" y="${y + 14}" text-anchor="end">${escape(arm)}</text>`,
      `<rect x="${left}" y="${y + 2}" width="${x(speedUp) - left}" height="16" fill="${arm.startsWith("foretoken") ? "#2f81f7" : "#b6bec8"}"/>`,
      `<path d="M${x(spread[0])} ${y + 10}H${x(spread[1])}" stroke="#1f2328"/>`,
      `<path d="M${x(1)} ${y}v${ROW}" stroke="#57606a" stroke-dasharray="2"/>`,
      `<text x="${x(Math.max(1, spread[1])) + 6}" y="${y + 14}">${figure(speedUp, 2, "×")}</text>`,
    );
    y += ROW;
  }
  for (const line of ["Lines span the slowest to the fastest prompt.", caption])
    shapes.push(`<text x="${MARGIN}" y="${(y += 18)}" font-size="11" fill="#57606a">${escape(line)}</text>`);

  const [width, height] = [left + BARS_WIDTH + 60, y + MARGIN];
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${height}" viewBox="0 0 ${width} ${height}" font-family="sans-serif" font-size="13" fill="#1f2328" role="img">`,
    "<title>Speed-up over plain decoding</title>",
    '<rect width="100%" height="100%" rx="6" fill="#fff"/>',
    ...shapes,
    "</svg>\n",
  ].join("\n");
}
