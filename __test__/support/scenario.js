// Programs for process.test.js, which names one as the argument.

import {once} from "node:events";
import {readdirSync} from "node:fs";
import {setTimeout} from "node:timers/promises";
import {isMainThread, parentPort, Worker, workerData} from "node:worker_threads";
import {CPU_BUILD} from "./platform.js";

if (process.argv[3] === "host-first") await (await import("./models.js")).llama();
const {createSpeculativeSequence, DraftSequenceTokenPredictor, loadDraftSequence, NgramTokenPredictor} =
  await import("foretoken");
const {enableSpeculation, openDraftMemory, setLogger} = await import("foretoken");
const {DRAFT, modelOf, SMALL, tiny} = await import("./models.js");
const {noise, take, trace} = await import("./generate.js");

const contextOf = async (path, options) => (await modelOf(path)).createContext({contextSize: 512, ...options});

/** A thread that has done a job stays for a second, in case another comes. */
async function lastingThreads() {
  await setTimeout(2500);
  return readdirSync("/proc/self/task").length;
}

async function startLongDraft(targetSequence) {
  const predictor = new DraftSequenceTokenPredictor(await loadDraftSequence({modelPath: DRAFT, contextSize: 2048}), {
    maxTokens: 1000,
    minConfidence: 0,
  });
  await predictor.reset({targetSequence, stateTokens: noise(4)});
  predictor.pushTokens(noise(300));
  void predictor.predictTokens();
}

async function answer() {
  const tokenPredictor = new DraftSequenceTokenPredictor(await loadDraftSequence({modelPath: DRAFT}), {
    minTokens: 3,
    minConfidence: 0,
  });
  const sequence = await createSpeculativeSequence(await contextOf(SMALL), {tokenPredictor});
  const text = sequence.model.detokenize(await take(sequence.evaluate(sequence.model.tokenize("1, 2, 3, 4,")), 9));
  console.log(text.trim(), sequence.tokenPredictions.used);
}

async function traceOnNewLlama() {
  const {getLlama} = await import("node-llama-cpp");
  const llama = await getLlama({gpu: CPU_BUILD, maxThreads: 2, logLevel: "disabled"});
  const model = await llama.loadModel({modelPath: tiny("quantized")});
  const sequence = await createSpeculativeSequence(await model.createContext({contextSize: 256}));
  const {kernels, kernelsReason, exact} = sequence.tokenPredictor.stats;
  const result = {kernels, kernelsReason, exact, trace: await trace(sequence, noise(20), 6)};
  await llama.dispose();
  return result;
}

const SCENARIOS = {
  answer,
  async idle() {
    await answer();
    await setTimeout(1000);
    const before = process.cpuUsage();
    await setTimeout(1000);
    const {user, system} = process.cpuUsage(before);
    // A thread that polls takes a million microseconds, and one that wakes every millisecond 20,000 or more.
    console.log(user + system < 15_000 ? "idle" : `busy for ${user + system} µs`);
  },
  async exit() {
    await startLongDraft((await contextOf(tiny("llama"))).getSequence());
    await setTimeout(30);
    process.exit(7);
  },
  async workers() {
    // The workers get a description of the target, so that only foretoken's addon is in them.
    const {fileInfo, tokens} = await modelOf(tiny("llama"));
    const model = {
      fileInfo: {metadata: {tokenizer: fileInfo.metadata.tokenizer}},
      tokens: {bos: tokens.bos, eos: tokens.eos, eot: null, shouldPrependBosToken: false, shouldAppendEosToken: false},
      fileInsights: {totalParameters: 1e9, modelSize: 1e9},
      llama: {gpu: false},
    };
    const terminateOne = async (delay) => {
      const worker = new Worker(new URL(import.meta.url), {workerData: model});
      await new Promise((resolve, reject) => worker.once("message", resolve).once("error", reject));
      await setTimeout(delay);
      await worker.terminate();
    };
    for (const delay of [0, 1, 3, 7, 13, 24]) await Promise.all([terminateOne(delay), terminateOne(2 * delay)]);
    await answer();
  },
  async threads() {
    const context = await contextOf(tiny("llama"), {sequences: 8});
    const draftOnce = async () => {
      const predictor = new DraftSequenceTokenPredictor(
        await loadDraftSequence({modelPath: tiny("llama"), threads: 2}),
      );
      await predictor.reset({targetSequence: context.getSequence(), stateTokens: noise(50)});
      return predictor.predictTokens();
    };
    await draftOnce();
    const before = await lastingThreads();
    await Promise.all(Array.from({length: 7}, draftOnce));
    console.log((await lastingThreads()) - before);
  },
  /** Prints how many threads beyond its first a draft computes on. */
  async draftThreads() {
    const [maxThreads, threads] = process.argv.slice(3).map(Number);
    const {getLlama} = await import("node-llama-cpp");
    const llama = await getLlama({gpu: CPU_BUILD, maxThreads, logLevel: "disabled"});
    const model = await llama.loadModel({modelPath: tiny("llama")});
    const targetSequence = (await model.createContext({contextSize: 256})).getSequence();
    const draftOnce = async (draftSequence) => {
      const predictor = new DraftSequenceTokenPredictor(draftSequence, {minTokens: 1});
      await predictor.reset({targetSequence, stateTokens: noise(50)});
      await predictor.predictTokens();
    };
    const drafts = [await loadDraftSequence({modelPath: tiny("llama"), threads: 1})];
    drafts.push(await loadDraftSequence({modelPath: tiny("llama"), threads}));
    await draftOnce(drafts[0]);
    const before = await lastingThreads();
    await draftOnce(drafts[1]);
    console.log(String((await lastingThreads()) - before));
  },
  async vulkan() {
    const {getLlama} = await import("node-llama-cpp");
    const llama = await getLlama({gpu: "vulkan", build: "never", maxThreads: 2});
    const model = await llama.loadModel({modelPath: tiny("llama"), gpuLayers: "max"});
    const open = () => model.createContext({contextSize: 256});
    const plain = await take((await open()).getSequence().evaluate(noise(3)), 9);
    for (const draft of [
      (await open()).getSequence(),
      await loadDraftSequence({modelPath: tiny("llama"), contextSize: 256}),
    ]) {
      const tokenPredictor = new DraftSequenceTokenPredictor(draft, {minTokens: 3, maxTokens: 3, minConfidence: 0});
      const sequence = await createSpeculativeSequence(await open(), {tokenPredictor});
      const isSame = String(await take(sequence.evaluate(noise(3)), 9)) === String(plain);
      console.log(isSame, tokenPredictor.stats.backend, tokenPredictor.stats.device, sequence.tokenPredictions.used);
    }
    // The host lets one Vulkan context decode at a time. Our steps take their turns with its batches.
    const [busy, drafts] = [(await open()).getSequence(), (await open()).getSequence()];
    const forced = new DraftSequenceTokenPredictor(drafts, {minTokens: 3, maxTokens: 3, minConfidence: 0});
    const beside = await createSpeculativeSequence(await open(), {tokenPredictor: forced});
    const answers = await Promise.all([busy, beside].map((sequence) => take(sequence.evaluate(noise(3)), 9)));
    console.log(
      answers.every((tokens) => String(tokens) === String(plain)),
      beside.tokenPredictions.used,
    );
    for (const gpuLayers of ["max", 1, 0]) {
      const placed = await llama.loadModel({modelPath: tiny("llama"), gpuLayers});
      const sequence = await createSpeculativeSequence(await placed.createContext({contextSize: 256}));
      const isSame = String(await take(sequence.evaluate(noise(3)), 9)) === String(plain);
      const {kernels, kernelsReason, exact} = sequence.tokenPredictor.stats;
      console.log(isSame, kernels === "host" ? "host" : "ours", exact, kernelsReason);
    }
  },
  async kernels() {
    console.log(JSON.stringify(await traceOnNewLlama()));
  },
  async prefetch() {
    const logs = [];
    setLogger((_, message) => logs.push(message));
    const sequence = await createSpeculativeSequence(await contextOf(DRAFT), {
      tokenPredictor: new NgramTokenPredictor({maxTokens: 0}),
    });
    console.log(JSON.stringify({trace: await trace(sequence, noise(4), 40), logs: logs.join("\n")}));
  },
  /** Prints the megabytes that 60 more of each thing take, if all are disposed but none can be collected. */
  async disposals() {
    const [context, kept, grown] = [await contextOf(tiny("llama")), [], {}];
    const draftSequence = await loadDraftSequence({modelPath: tiny("llama")});
    const makers = {
      speculations: () => enableSpeculation(context, {draftModelPath: tiny("llama")}),
      async memories() {
        const memory = await openDraftMemory();
        await memory.add(noise(100_000).join(" "));
        return memory;
      },
      async drafts() {
        const draft = await loadDraftSequence({modelPath: tiny("hybrid"), contextSize: 64});
        await (
          await createSpeculativeSequence(context, {tokenPredictor: new DraftSequenceTokenPredictor(draft)})
        ).dispose();
        return draft;
      },
      async contexts() {
        const own = await contextOf(tiny("llama"));
        await createSpeculativeSequence(own, {tokenPredictor: new DraftSequenceTokenPredictor(draftSequence)});
        return own;
      },
    };
    for (const [name, make] of Object.entries(makers)) {
      const rssAfter = async (count) => {
        for (let made = 0; made < count; made++) await kept[kept.push(await make()) - 1].dispose();
        return process.memoryUsage.rss() / 2 ** 20;
      };
      const before = await rssAfter(15);
      grown[name] = Math.round((await rssAfter(60)) - before);
    }
    console.log(JSON.stringify(grown));
  },
  /** The first to hook the host is a worker, which then ends. */
  async hookInWorker() {
    const worker = new Worker(new URL(import.meta.url), {workerData: "hook"});
    const [inWorker] = await once(worker, "message");
    await worker.terminate();
    const traces = [inWorker, await traceOnNewLlama(), await traceOnNewLlama()];
    console.log(new Set(traces.map((it) => JSON.stringify(it))).size, inWorker.exact);
  },
  async exitInPass() {
    void (await createSpeculativeSequence(await contextOf(SMALL))).evaluateWithoutGeneratingNewTokens(noise(400));
    await setTimeout(50);
    process.exit(7);
  },
  async freedThreads() {
    const counts = [];
    for (let round = 0; round < 12; round++) {
      const context = await contextOf(tiny("llama"), {threads: 2});
      await take((await createSpeculativeSequence(context)).evaluate(noise(3)), 2);
      await context.dispose();
      counts.push(readdirSync("/proc/self/task").length);
    }
    console.log(counts.at(-1) - counts[1]);
  },
  async oldCpu() {
    const predictor = new NgramTokenPredictor({maxTokens: 1});
    await predictor.reset({stateTokens: [1, 2, 3, 4, 1, 2, 3]});
    console.log(await predictor.predictTokens(), await loadDraftSequence({modelPath: DRAFT}).catch(({code}) => code));
  },
};

if (isMainThread) {
  await SCENARIOS[process.argv[2]]();
} else if (workerData === "hook") {
  parentPort.postMessage(await traceOnNewLlama(), []);
  setInterval(() => {}, 1000);
} else {
  await startLongDraft({model: workerData, context: {model: workerData}, nextTokenIndex: 0, controlledEvaluate() {}});
  parentPort.postMessage("drafting", []);
}
