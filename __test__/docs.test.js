// The manual's samples compile and run, and its links lead somewhere.

import assert from "node:assert/strict";
import {existsSync, mkdirSync, readdirSync, readFileSync, symlinkSync, writeFileSync} from "node:fs";
import {dirname, join} from "node:path";
import {test} from "node:test";
import {DRAFT, embedder, scratchFolder, SMALL} from "./support/models.js";
import {inCheckout, runNode} from "./support/process.js";

const PAGES = ["README.md", "CHANGELOG.md", ...readdirSync(inCheckout("docs")).map((name) => `docs/${name}`)]
  .filter((page) => page.endsWith(".md"))
  .map((page) => [page, readFileSync(inCheckout(page), "utf8")]);

/** What the README's first sample leaves for the others. */
const START = `import {getLlama, type LlamaContext, type LlamaModel} from "node-llama-cpp";
import {enableSpeculation} from "foretoken";
declare global { var model: LlamaModel; var context: LlamaContext; }
const llama = await getLlama({maxThreads: 2});
await enableSpeculation(llama);
globalThis.model = await llama.loadModel({modelPath: "model.gguf"});
for (const sample of process.argv.slice(2)) {
  globalThis.context = await model.createContext({contextSize: 2048});
  await import(sample);
  await context.dispose();
}`;

test("every sample compiles against the shipped types, and runs", async (t) => {
  const app = scratchFolder(t);
  const write = (name, content) => writeFileSync(join(app, name), content);
  mkdirSync(join(app, "node_modules"));
  symlinkSync(inCheckout(""), join(app, "node_modules/foretoken"));
  for (const name of ["node-llama-cpp", "@langchain", "@types", "esbuild", "tsx"])
    symlinkSync(inCheckout(`node_modules/${name}`), join(app, "node_modules", name));
  symlinkSync(SMALL, join(app, "model.gguf"));
  symlinkSync(DRAFT, join(app, "draft.gguf"));
  symlinkSync(embedder("Q8_0"), join(app, "embedder.gguf"));
  write("package.json", '{"type": "module"}');
  write(
    "tsconfig.json",
    JSON.stringify({
      compilerOptions: {strict: true, noEmit: true, skipLibCheck: true, module: "nodenext", types: ["node"]},
    }),
  );
  write("start.ts", START);
  write("app.js", 'import {enableSpeculation} from "foretoken"; console.log(typeof enableSpeculation);');

  const samples = PAGES.flatMap(([page, text]) =>
    [...text.matchAll(/```ts\n(.+?)```/gs)].map(([, code], index) => {
      const name = `./${page.replace(/\W/g, "-")}-${index + 1}.ts`;
      write(name, code);
      return name;
    }),
  );
  assert.ok(samples.length >= 10);
  const run = (...parameters) => runNode(parameters, {cwd: app});
  assert.deepEqual(await run(inCheckout("node_modules/typescript/bin/tsc")), {code: 0, stdout: "", stderr: ""});
  const {code, stdout, stderr} = await run("--import", "tsx", "start.ts", ...samples);
  assert.equal(code, 0, stderr);
  assert.match(stdout, /Paris/);
  assert.equal((await run("out/app.mjs")).stdout, "function\n");
});

test("every link leads to a file, and to a heading of it", () => {
  const slug = (heading) =>
    heading
      .toLowerCase()
      .replace(/[^\w -]/g, "")
      .replaceAll(" ", "-");
  for (const [page, text] of PAGES)
    for (const [, file, anchor] of text.matchAll(/\]\((?!https:)([^)#\s]*)#?([^)\s]*)\)/g)) {
      const path = inCheckout(file ? join(dirname(page), file) : page);
      assert.ok(existsSync(path), `${page} links to ${file}`);
      const headings = anchor ? [...readFileSync(path, "utf8").matchAll(/^#+ (.+)/gm)].map(([, it]) => slug(it)) : [""];
      assert.ok(headings.includes(anchor), `${page} links to ${file}#${anchor}`);
    }
});
