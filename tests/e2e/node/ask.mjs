// Asks for a pet in each way that the OpenAI SDK for Node offers, and prints what the SDK has parsed.
import OpenAI from "openai";
import { zodFunction, zodResponseFormat, zodResponsesFunction, zodTextFormat } from "openai/helpers/zod";
import { z } from "zod";

const [baseURL, model] = process.argv.slice(2);
const { chat, responses } = new OpenAI({ baseURL, apiKey: "unused" });

const Pet = z.object({ kind: z.enum(["cat", "dog"]), age: z.number().int().min(0).max(30) });
const input = "Describe Tom, a cat of 3 years.";
const messages = [{ role: "user", content: input }];
const savePet = { name: "save_pet", parameters: Pet };

const chatFormat = { model, messages, response_format: zodResponseFormat(Pet, "pet") };
const chatTool = { model, messages, tools: [zodFunction(savePet)], tool_choice: "required", parallel_tool_calls: false };
const textFormat = { model, input, text: { format: zodTextFormat(Pet, "pet") } };
const tool = { model, input, tools: [zodResponsesFunction(savePet)], tool_choice: { type: "function", name: "save_pet" } };

const parsed = (completion) => completion.choices[0].message.parsed;
const called = (completion) => completion.choices[0].message.tool_calls[0].function.parsed_arguments;

const asked = {
  chat: chat.completions.parse(chatFormat).then(parsed),
  chatStream: chat.completions.stream(chatFormat).finalChatCompletion().then(parsed),
  chatToolStream: chat.completions.stream(chatTool).finalChatCompletion().then(called),
  response: responses.parse(textFormat).then((response) => response.output_parsed),
  responseStream: responses.stream(textFormat).finalResponse().then((response) => response.output_parsed),
  responseToolStream: responses.stream(tool).finalResponse().then((response) => response.output[0].parsed_arguments),
  refusal: responses.create({ model, input, previous_response_id: "resp_1" }).catch(({ status, param }) => ({ status, param })),
};
const answers = await Promise.all(Object.entries(asked).map(async ([name, answer]) => [name, await answer]));
console.log(JSON.stringify(Object.fromEntries(answers)));
