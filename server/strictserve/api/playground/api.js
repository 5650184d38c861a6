// Calls to the server. Addresses are relative, so the page also works behind a proxy that adds a path.

import { Numeral, asJson } from "./json.js";

export const BASE_URL = new URL("v1", document.baseURI).href;

export class ApiError extends Error {
  constructor({ message, param, code }) {
    super(message);
    this.param = param ?? "";
    this.code = code;
  }
}

export async function listModels(key, signal) {
  const { data } = await (await call("models", undefined, key, signal)).json();
  return data.map((model) => model.id);
}

export async function checkSchema(schema, key, signal) {
  return (await call("schemas/check", { schema }, key, signal)).json();
}

/** Yields the choice of each chunk, up to the one that says why the answer ended. */
export async function* streamChat(body, key, signal) {
  const send = (fields) => call("chat/completions", { ...body, stream: true, ...fields }, key, signal);
  // A second candidate is what shows that the model had a choice. Where there are no logprobs, the text still comes.
  const response = await send({ logprobs: true, top_logprobs: 2 }).catch((error) => {
    if (error.param?.endsWith("logprobs")) return send({});
    throw error;
  });
  let isFinished = false;
  for await (const line of lines(response, signal)) {
    if (!line.startsWith("data: {")) continue;
    const event = JSON.parse(line.slice("data: ".length), keepScoredNumerals);
    if (event.error) throw new ApiError(event.error);
    for (const choice of event.choices) {
      isFinished ||= Boolean(choice.finish_reason);
      yield choice;
    }
  }
  if (!isFinished) throw new ApiError({ message: "The connection ended before the answer did." });
}

function keepScoredNumerals(key, value, context) {
  return key === "value" && typeof value === "number" && context ? new Numeral(context.source) : value;
}

async function* lines(response, signal) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  let unended = "";
  for (;;) {
    const { value, done } = await reader.read().catch(() => ({ done: true }));
    signal.throwIfAborted();
    if (done) return;
    const parts = (unended + value).split("\n");
    unended = parts.pop();
    yield* parts;
  }
}

async function call(path, body, key, signal) {
  if (/[^ -~]/.test(key)) {
    throw new ApiError({ message: "The API key holds a character that is not plain ASCII.", code: "invalid_api_key" });
  }
  const headers = { "Content-Type": "application/json", ...(key && { Authorization: `Bearer ${key}` }) };
  const request = { method: body ? "POST" : "GET", body: body && asJson(body), headers, signal };
  const response = await fetch(`${BASE_URL}/${path}`, request).catch(() => {
    signal.throwIfAborted();
    throw new ApiError({ message: "The server cannot be reached." });
  });
  if (response.ok) return response;
  const { error } = await response.json().catch(() => ({}));
  if (error?.code === "invalid_api_key" && !key) error.message = "This server needs an API key.";
  throw new ApiError(error?.message ? error : { message: `The server answered with status ${response.status}.` });
}
