// The kinds of constraint, and the request fields that state each.

import { parse } from "./json.js";

const WRAPPER_TYPES = ["json_schema", "json_object", "json", "function"];
const WRAPPER_KEYS = ["response_format", "json_schema", "function", "schema", "parameters"];
const SCHEMA_KEYS = ["type", "properties", "items", "enum", "const", "$ref", "$schema", "allOf", "anyOf", "oneOf"];

// What is not JSON goes as a string, so that the server's refusal names the line and column in every browser.
export const asValue = (text) => parse(text)?.value ?? text;

export const KINDS = {
  schema: {
    name: "Schema",
    label: "JSON Schema",
    hint: "A schema, or a whole response_format.",
    fields(text) {
      const { schema, description, unread } = schemaIn(text);
      if (unread) return { response_format: unread };
      return { response_format: { type: "json_schema", json_schema: { name: "answer", description, schema } } };
    },
  },
  regex: {
    name: "Regex",
    label: "Regular expression",
    hint: "It must match the whole answer. Line breaks at its end are left out.",
    fields: (text) => ({ structured_outputs: { regex: text.replace(/\n+$/, "") } }),
  },
  grammar: {
    name: "Grammar",
    label: "GBNF or Lark grammar",
    hint: "GBNF starts at the rule root, and Lark at start.",
    fields: (text) => ({ structured_outputs: { grammar: text } }),
  },
  template: {
    name: "Template",
    label: "Template with slots",
    hint: "The text is fixed. Each {slot} in it takes a regex, a choice or json.",
    fields: (text) => ({ structured_outputs: { template: asValue(text) } }),
  },
  choice: {
    name: "Choice",
    label: "Allowed answers",
    hint: "One on each line.",
    fields: (text) => ({ structured_outputs: { choice: text.split("\n").filter(Boolean) } }),
  },
  shell: {
    name: "Shell",
    label: "Shell policy",
    hint: "The commands that the model may write. The server runs none of them.",
    fields: (text) => ({ structured_outputs: { shell: asValue(text) } }),
  },
};

/**
 * Takes off the wrappers that /v1/schemas/check does. `placeOf` finds a pointer into the schema in the text.
 * A wrapper with no schema in it comes back as `unread`, a response_format for the server to judge.
 */
export function schemaIn(text) {
  const parsed = parse(text);
  let schema = parsed?.value ?? text;
  let description;
  let unread;
  let root = "";
  while (schema instanceof Map) {
    const isTyped = WRAPPER_TYPES.includes(schema.get("type"));
    if (!isTyped && SCHEMA_KEYS.some((key) => schema.has(key))) break;
    const key = [...WRAPPER_KEYS, ...(isTyped ? ["value"] : [])].find((each) => isSchema(schema.get(each)));
    if (!key) {
      const isNamed = typeof schema.get("name") === "string" || (root.endsWith("/json_schema") && schema.size > 0);
      if (isTyped || isNamed) unread = isTyped ? schema : { type: "json_schema", json_schema: schema };
      break;
    }
    description = schema.get("description") ?? description;
    schema = schema.get(key);
    root += `/${key}`;
  }
  return { schema, description, unread, placeOf: (pointer) => parsed?.places.get(root + pointer) };
}

const isSchema = (value) => value instanceof Map || typeof value === "boolean";
