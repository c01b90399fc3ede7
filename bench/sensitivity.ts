// Shows what each tuned constant of the core is worth: tsx bench/sensitivity.ts RECORDINGS COSTS...
//
// It builds a copy of the replay in which each constant can be scaled, and runs that with each at zero, halved and doubled.
// It prints the largest fall and rise of any of the replay's figures, and the change of their mean, in percent.

import {execFileSync} from "node:child_process";
import {cpSync, mkdtempSync, readdirSync, readFileSync, rmSync, writeFileSync} from "node:fs";
import {tmpdir} from "node:os";
import {join} from "node:path";
import {root} from "../scripts/places.js";

const CONSTANT = /const (\w+): f64 = ([\d.]+);/g;
const FACTORS = [0, 0.5, 2];

const copy = mkdtempSync(join(tmpdir(), "foretoken-"));
process.once("exit", () => rmSync(copy, {recursive: true, force: true}));
for (const name of ["crates", "src", "Cargo.toml", "Cargo.lock"])
  cpSync(join(root, name), join(copy, name), {recursive: true});
const core = join(copy, "crates/core/src");
const sources = readdirSync(core, {recursive: true, encoding: "utf8"})
  .filter((file) => file.endsWith(".rs"))
  .map((file) => [file, readFileSync(join(core, file), "utf8")] as const);

const constants = sources.flatMap(([file, code]) => [...code.matchAll(CONSTANT)].map(([, name]) => `${file} ${name}`));
const shared = sources.flatMap(([, code]) => [...code.matchAll(/pub const (\w+): f64/g)].map(([, name]) => name));
for (const [file, code] of sources) {
  const names = [...shared, ...[...code.matchAll(CONSTANT)].map(([, name]) => name)];
  const scalable = (_: string, name: string, value: string) =>
    `static ${name}: std::sync::LazyLock<f64> = std::sync::LazyLock::new(|| ` +
    `std::env::var("${file} ${name}").map_or(1.0, |it| it.parse().unwrap()) * ${value});`;
  const rewrite = (line: string) =>
    /^\s*(pub(\(\w+\))? )?(const|use) /.test(line)
      ? line.replace(CONSTANT, scalable)
      : line.replace(new RegExp(`\\b(\\w+::)*(${names.join("|")})\\b`, "g"), "(*$&)");
  writeFileSync(join(core, file), code.split("\n").map(rewrite).join("\n"));
}
const build = ["build", "--quiet", "--release", "--package=foretoken-replay"];
execFileSync("cargo", build, {
  cwd: copy,
  env: {...process.env, CARGO_TARGET_DIR: "target", CARGO_BUILD_TARGET: undefined, RUSTFLAGS: "--allow=unused_parens"},
});

function figures(scaled: Record<string, string>): number[] {
  const replay = join(copy, "target/release/foretoken-replay");
  const printed = execFileSync(replay, ["run", ...process.argv.slice(2)], {env: scaled, encoding: "utf8"});
  return [...printed.matchAll(/\b\d+\.\d{3}\b/g)].map(Number);
}

const usual = figures({});
const percent = (change: number) => (100 * change).toFixed(1).padStart(6);
console.log(FACTORS.reduce((line, factor) => line + `times ${factor}: fall, rise, mean`.padStart(28), " ".repeat(44)));
for (const constant of constants) {
  const cells = FACTORS.map((factor) => {
    const changes = figures({[constant]: String(factor)}).map((value, at) => value / (usual[at] ?? NaN) - 1);
    const mean = changes.reduce((sum, change) => sum + change) / changes.length;
    return [Math.min(...changes), Math.max(...changes), mean].map(percent).join("").padStart(28);
  });
  console.log(constant.padEnd(44) + cells.join(""));
}
