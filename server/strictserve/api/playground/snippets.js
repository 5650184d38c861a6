// A request as code to run elsewhere. The key is named by its variable, and is never in the text.

import { asJson, asPython, quote } from "./json.js";

const KEY_VARIABLE = "STRICTSERVE_API_KEY";
const SDK_FIELDS = ["model", "messages", "temperature", "max_tokens", "response_format"];

/** The shell expands nothing in a quoted here-document, and no line of JSON can be its end mark. */
export function asCurl(baseUrl, body) {
  return `curl '${baseUrl.replaceAll("'", "%27")}/chat/completions' \\
  -H "Authorization: Bearer $${KEY_VARIABLE}" \\
  -H 'Content-Type: application/json' \\
  --data-binary @- <<'JSON'
${asJson(body)}
JSON
`;
}

export function asPythonProgram(baseUrl, body) {
  const fields = Object.entries({ ...body, model: body.model ?? null }).filter(([, value]) => value !== undefined);
  const ours = fields.filter(([name]) => !SDK_FIELDS.includes(name));
  const passed = [...fields.filter(([name]) => SDK_FIELDS.includes(name)), ["extra_body", new Map(ours)]];
  const extras = [body.score_fields && "field_scores", body.structured_outputs?.template && "slots"].filter(Boolean);
  if (asJson(body.response_format ?? null).includes('"x-verbatim"')) extras.push("spans");
  return `import os

from openai import OpenAI

client = OpenAI(
    base_url=${quote(baseUrl)},
    api_key=os.environ.get("${KEY_VARIABLE}") or "unused",
)
completion = client.chat.completions.create(
${passed.map(([name, value]) => `    ${name}=${asPython(value, "    ")},\n`).join("")})
choice = completion.choices[0]
print(choice.message.content)
${extras.map((name) => `print(choice.model_extra.get("${name}"))\n`).join("")}`;
}

/** Shows the text in the node, and says whether it reached the clipboard. If not, it is left selected. */
export async function copy(text, node) {
  node.textContent = text;
  node.hidden = false;
  try {
    await navigator.clipboard.writeText(text);
    return true;
  } catch {
    // Over plain HTTP, only localhost has navigator.clipboard.
    getSelection().selectAllChildren(node);
    return document.execCommand("copy");
  }
}
