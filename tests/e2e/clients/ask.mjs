// Asks for a pet through each provider of Vercel's AI SDK, and prints the records.
import { createAnthropic } from "@ai-sdk/anthropic";
import { createOpenAI } from "@ai-sdk/openai";
import { createOpenAICompatible } from "@ai-sdk/openai-compatible";
import { generateText, Output, streamText, tool } from "ai";
import { z } from "zod";

const [url, name] = process.argv.slice(2);
const address = { baseURL: `${url}/v1`, apiKey: "unused" };
const pet = z.object({ kind: z.enum(["cat", "dog"]), age: z.number().int().min(0).max(30) });
const question = { role: "user", content: "Describe Tom, a black cat of 3 years." };
const models = [
  createOpenAI(address)(name),
  createOpenAI(address).chat(name),
  createOpenAICompatible({ ...address, name: "strictserve", supportsStructuredOutputs: true })(name),
  createAnthropic(address)(name),
];

async function twoTurns(model, providerOptions) {
  const common = { model, providerOptions, maxRetries: 0 };
  const first = await generateText({ ...common, messages: [question], output: Output.object({ schema: pet }) });
  const tools = { record: tool({ inputSchema: pet, execute: () => "Saved." }) };
  const calling = { ...common, tools, toolChoice: { type: "tool", toolName: "record" } };
  const messages = [question, ...first.response.messages, question];
  const second = await generateText({ ...calling, messages });
  const third = streamText({ ...calling, messages: [...messages, ...second.response.messages] });
  return [first.output, second.toolCalls[0].input, (await third.toolCalls)[0].input];
}

// On its defaults the first model sends references to stored items, and with store: false the items themselves.
const pets = await Promise.all([
  ...models.map((model) => twoTurns(model, {})),
  twoTurns(models[0], { openai: { store: false } }),
]);
console.log(JSON.stringify(pets.flat()));
