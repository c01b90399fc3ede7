// LangChain.js takes its sequences itself, so its context is enabled: tsx examples/langchain.ts TARGET [DRAFT]

import {ChatLlamaCpp} from "@langchain/community/chat_models/llama_cpp";
import {enableSpeculation} from "foretoken";

const [modelPath = "model.gguf", draftModelPath] = process.argv.slice(2);
const chat = await ChatLlamaCpp.initialize({modelPath, contextSize: 2048, maxTokens: 24});
const speculation = await enableSpeculation(chat._context, {draftModelPath});

console.log((await chat.invoke("What is the capital of France?")).content);
const {tokens, passes} = speculation.stats.lastAnswer ?? {};
console.log(`${tokens} tokens in ${passes} passes.`);
