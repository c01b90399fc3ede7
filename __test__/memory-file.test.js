// The draft memory's file loses nothing: not to other versions, other processes, a kill or a full disk.

import assert from "node:assert/strict";
import {spawn} from "node:child_process";
import {once} from "node:events";
import {chmodSync, copyFileSync, readdirSync, readFileSync, statSync, writeFileSync} from "node:fs";
import {dirname, join} from "node:path";
import {test} from "node:test";
import {openDraftMemory} from "foretoken";
import {knowsSecret, newPath, recalled, SECRET} from "./support/memory.js";
import {scratchFolder} from "./support/models.js";
import {onUnix} from "./support/platform.js";
import {inCheckout, runNode, runProcess} from "./support/process.js";

const sampleOf = (version) => inCheckout(`__test__/stored/memory-version-${version}.bin`);

/** Python's SQLite stands for another program. The script has the file as `file`. */
const inPython = (script, path) => [
  process.platform === "win32" ? "python" : "python3",
  ["-c", `import json, sqlite3, sys, zlib\nfile = sqlite3.connect(sys.argv[1], isolation_level=None)\n${script}`, path],
];
const query = async (path, sql) =>
  JSON.parse((await runProcess(...inPython(`print(json.dumps(file.execute("${sql}").fetchall()))`, path))).stdout);
const textsIn = async (path) => (await query(path, "SELECT text FROM texts ORDER BY position")).flat();

async function addTo(options, ...texts) {
  const memory = await openDraftMemory(options);
  for (const text of texts) await memory.add(text);
  await memory.dispose();
}

/** Node's arguments for a program that has foretoken's exports as `F`, and the file's path as `path`. */
const program = (code, path) => [
  "--input-type=module",
  "-e",
  `const [F, path] = [await import("foretoken"), process.argv[1]]; ${code}`,
  path,
];

for (const version of [1, 2]) {
  test(`the stored sample of version ${version} opens whole and unchanged, and keeps all when it is added to`, async (t) => {
    const path = newPath(t);
    copyFileSync(sampleOf(version), path);
    const [texts, memory] = [await textsIn(path), await openDraftMemory({path})];
    assert.ok(await knowsSecret(t, memory));
    assert.match(await recalled(t, memory, "Grüße aus Zürich, wo"), /^ der Fuchs/);
    assert.deepEqual(readFileSync(path), readFileSync(sampleOf(version)));
    await memory.add("more");
    await memory.dispose();
    assert.deepEqual([await textsIn(path), await query(path, "PRAGMA user_version")], [[...texts, "more"], [[2]]]);
    assert.deepEqual(await query(path, "SELECT capacity FROM settings"), [[4_000_000]]);
  });
}

test("a file of version 1 that holds more than the default keeps all of it, and drafts from the oldest", async (t) => {
  const path = newPath(t);
  copyFileSync(sampleOf(1), path);
  const fill = `for text in [f"{number} " * 50_000 for number in range(100, 130)]:
    file.execute("INSERT INTO texts SELECT max(position) + ?, ?, ? FROM texts", (len(text) + 1, text, zlib.crc32(text.encode())))`;
  assert.equal((await runProcess(...inPython(fill, path))).stderr, "");
  const [before, memory] = [await query(path, "SELECT crc32 FROM texts"), await openDraftMemory({path})];
  assert.ok(await knowsSecret(t, memory));
  await memory.add("Hi");
  await memory.dispose();
  assert.deepEqual((await query(path, "SELECT crc32 FROM texts")).slice(0, -1), before);
});

test("the size belongs to the file: it outlasts clear, and only maxTokens changes it", async (t) => {
  const [path, texts] = [newPath(t), ["a", "b", "c"].map((letter) => letter.repeat(3_000_000))];
  const letters = async () => (await query(path, "SELECT substr(text, 1, 1) FROM texts")).join("");
  await addTo({path, maxTokens: 5_000_000});
  const other = await openDraftMemory({path});
  await other.clear();
  await addTo({path}, ...texts);
  await other.add("d");
  assert.equal(await letters(), "abcd");

  await addTo({path, maxTokens: 10});
  assert.equal(await letters(), "cd");
  await other.add("e".repeat(50));
  await other.dispose();
  assert.equal(await letters(), "e");
});

test("a file that is damaged, newer or not ours is refused and left untouched", async (t) => {
  const sample = readFileSync(sampleOf(1));
  const edited = (at, ...bytes) =>
    Buffer.concat([sample.subarray(0, at), Buffer.from(bytes), sample.subarray(at + bytes.length)]);
  for (const [bytes, message] of [
    [Buffer.from("notes"), /not a draft memory/],
    [Buffer.from("x"), /not a draft memory/],
    [Buffer.alloc(8192), /not a draft memory/],
    [edited(68, 0, 0, 0, 0), /not a draft memory/],
    [edited(63, 3), /version 3, from a newer foretoken/],
    [sample.subarray(0, 5000), /damaged/],
    [edited(4096, 9, 9, 9, 9, 9), /damaged/],
    [edited(sample.indexOf("vault"), 66), /damaged.+checksum/],
    [edited(sample.indexOf("vault"), 255), /damaged/],
  ]) {
    const path = newPath(t);
    writeFileSync(path, bytes);
    const {mode, mtimeMs} = statSync(path);
    await assert.rejects(openDraftMemory({path}), {code: "ERR_MEMORY_FILE", message});
    assert.deepEqual(
      [readFileSync(path), statSync(path).mode, statSync(path).mtimeMs, readdirSync(dirname(path)).length],
      [bytes, mode, mtimeMs, 1],
    );
  }
  await assert.rejects(openDraftMemory({path: scratchFolder(t)}), {code: "ERR_MEMORY_FILE"});
  await assert.rejects(openDraftMemory({path: join(newPath(t), "file")}), {code: "ERR_MEMORY_FILE", message: /folder/});
  for (const options of [null, {path: 3}, {path: ""}, {maxTokens: 0}, {maxTokens: 2 ** 26}])
    await assert.rejects(openDraftMemory(options), {code: "ERR_INVALID_ARGUMENT"});
});

/** Adds numbered texts, and prints each number when that is done. Meanwhile it opens the file a second time. */
function writer(path, name, count, options) {
  const code = `const memory = await F.openDraftMemory({path});
    for (let at = 0; at < ${count}; at++) {
      const adding = memory.add("<${name} " + at + ">" + "x".repeat(at * 97 % 300));
      await Promise.all([adding, F.openDraftMemory({path}).then((other) => other.dispose())]);
      console.log(at);
    }`;
  return runNode(program(code, path), options);
}

async function assertHolds(path, name, count) {
  await (await openDraftMemory({path})).dispose();
  const bytes = readFileSync(path);
  for (let at = 0; at < count; at++) assert.ok(bytes.includes(`<${name} ${at}>`), `${name} ${at} is lost`);
}

test("a kill at any moment loses nothing that was added", async (t) => {
  const path = newPath(t);
  for (let delay = 0; delay < 6; delay++) {
    const onOutput = (child) => setTimeout(() => child.kill("SIGKILL"), 3 * delay);
    const {code, stdout} = await writer(path, `run${delay}`, Infinity, {onOutput});
    assert.equal(code, "SIGKILL");
    await assertHolds(path, `run${delay}`, stdout.split("\n").length - 1);
  }
});

test("a kill during a new file's first text, which is larger than SQLite's cache, leaves a file that opens", async (t) => {
  const path = newPath(t);
  const code = `(await F.openDraftMemory({path})).add("x".repeat(3_900_000));
    const {statSync} = await import("node:fs");
    await new Promise(setImmediate);
    while (statSync(path).size < 100_000);
    process.kill(process.pid, "SIGKILL");`;
  await runNode(program(code, path));
  await addTo({path}, "after");
  assert.equal((await textsIn(path)).at(-1), "after");
});

test("three processes on one file lose nothing", async (t) => {
  const [path, names] = [newPath(t), ["one", "two", "three"]];
  for (const {code, stderr} of await Promise.all(names.map((name) => writer(path, name, 250))))
    assert.deepEqual([code, stderr], [0, ""]);
  for (const name of names) await assertHolds(path, name, 250);
});

const filesBeside = (path) => readdirSync(dirname(path)).map((name) => readFileSync(join(dirname(path), name)));

test(
  "clear needs no room on the disk, and leaves no copy, not even in a killed process's journal",
  onUnix,
  async (t) => {
    const path = newPath(t);
    await addTo({path}, ...Array(20).fill(SECRET.repeat(100)));
    const killed = `file.execute("BEGIN"); file.execute("DELETE FROM texts WHERE position > 9"); import os; os._exit(0)`;
    await runProcess(...inPython(killed, path));
    assert.deepEqual(
      filesBeside(path).map((bytes) => bytes.includes("vault")),
      [true, true],
    );

    const clear = program(`process.on("SIGXFSZ", () => {}); await (await F.openDraftMemory({path})).clear();`, path);
    const {code, stderr} = await runProcess("sh", ["-c", 'ulimit -f 0 && exec "$@"', "sh", process.execPath, ...clear]);
    assert.deepEqual([code, stderr, filesBeside(path).map((bytes) => bytes.includes("vault"))], [0, "", [false]]);
    await addTo({path}, "again");
    assert.deepEqual(await textsIn(path), ["again"]);
  },
);

test("a kill at any moment of clear leaves a file that opens", async (t) => {
  const path = newPath(t);
  const code = `const memory = await F.openDraftMemory({path});
    for (;;) await memory.add("x".repeat(9000)), console.log(), await memory.clear();`;
  for (let delay = 0; delay < 12; delay++) {
    const onOutput = (child) => setTimeout(() => child.kill("SIGKILL"), delay);
    assert.equal((await runNode(program(code, path), {onOutput})).code, "SIGKILL");
    await addTo({path}, "after");
  }
});

test("a process that has the file open writes no old text back after another's clear", async (t) => {
  const path = newPath(t);
  const [first, second] = [await openDraftMemory({path}), await openDraftMemory({path})];
  await first.add(SECRET);
  await second.clear();
  await first.add("one");
  await second.add("two");
  assert.deepEqual(await textsIn(path), ["one", "two"]);
});

test(
  "a file that can only be read drafts, and the first answer that cannot be saved gives a warning",
  onUnix,
  async (t) => {
    const path = newPath(t);
    await addTo({path}, SECRET);
    chmodSync(dirname(path), 0o755);
    chmodSync(path, 0o444);
    const {stdout, stderr} = await runNode([inCheckout("__test__/support/read-only-memory.js"), path]);
    assert.equal(stdout, `${" turns\n".repeat(3)}${"ERR_MEMORY_FILE\n".repeat(2)}`, stderr);
    assert.equal(stderr.match(/ForetokenWarning: Cannot use the draft memory.+readonly/g).length, 1);
    assert.deepEqual([await textsIn(path), statSync(path).mode & 0o777], [[SECRET], 0o444]);
  },
);

test("those who may write to the file keep their rights, and mere readers lose theirs", onUnix, async (t) => {
  const path = newPath(t);
  await addTo({path}, SECRET);
  for (const [before, after] of [
    [0o664, 0o660],
    [0o640, 0o600],
    [0o666, 0o666],
    [0o444, 0o444],
  ]) {
    chmodSync(path, before);
    await addTo({path});
    assert.equal(statSync(path).mode & 0o777, after);
  }
});

test("another program's lock does not hold process.exit back", {timeout: 25_000}, async (t) => {
  const path = newPath(t);
  await addTo({path}, SECRET);
  const reader = spawn(
    ...inPython(`file.execute("BEGIN"); file.execute("SELECT * FROM texts"); print(flush=True); input()`, path),
  );
  t.after(() => reader.kill());
  await once(reader.stdout, "data");
  const code = `(await F.openDraftMemory({path})).add("text"); setTimeout(() => process.exit(7), 300);`;
  assert.equal((await runNode(program(code, path))).code, 7);
});
