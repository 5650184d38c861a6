// JSON that survives a round trip. JSON.parse rounds large numbers and moves keys such as "2" to the front, and either
// would change the constraint.

/** A number, kept as it was written. */
export class Numeral {
  constructor(text) {
    this.text = text;
  }
}

const WIDTH = 72;
const TOKEN = /"[^"\\]*(?:\\.[^"\\]*)*"|[{}[\]]|[^\s"{}[\],:]+/g;
const UNSEEN = /[\u007f-\u009f\u200b-\u200f\u2028-\u202e\u2066-\u2069\ufeff]/g;

/**
 * Objects become Maps. For each pointer, `places` gives the start and end of its key in the text, or of its first token
 * if it has no key, and `values` gives its value with that value's start and end. Null if the text is not JSON.
 */
export function parse(text) {
  const places = new Map();
  const values = new Map();
  const tokens = text.matchAll(TOKEN);
  let last;
  const next = () => (last = tokens.next().value);

  function read(token, pointer, name = token) {
    places.set(pointer, [name.index, name.index + name[0].length]);
    const value = readValue(token, pointer);
    values.set(pointer, { value, start: token.index, end: last.index + last[0].length });
    return value;
  }

  function readValue(token, pointer) {
    if (token[0] === "{") {
      const members = new Map();
      for (let key = next(); key[0] !== "}"; key = next()) {
        const step = JSON.parse(key[0]);
        members.set(step, read(next(), `${pointer}/${step.replaceAll("~", "~0").replaceAll("/", "~1")}`, key));
      }
      return members;
    }
    if (token[0] === "[") {
      const items = [];
      for (let item = next(); item[0] !== "]"; item = next()) items.push(read(item, `${pointer}/${items.length}`));
      return items;
    }
    return /^[-\d]/.test(token[0]) ? new Numeral(token[0]) : JSON.parse(token[0]);
  }

  try {
    JSON.parse(text);
    return { value: read(next(), ""), places, values };
  } catch {
    return null;
  }
}

/** A string for JSON and Python alike. What a terminal would hide or obey is escaped. */
export function quote(text) {
  return JSON.stringify(text).replace(UNSEEN, (unseen) => `\\u${unseen.charCodeAt(0).toString(16).padStart(4, "0")}`);
}

export const asJson = (value) => write(value, { step: "  ", words: {} }, "");

export const asPython = (value, margin) =>
  write(value, { step: "    ", words: { true: "True", false: "False", null: "None" } }, margin);

function write(value, style, margin) {
  if (value instanceof Numeral) return value.text;
  if (typeof value === "string") return quote(value);
  if (value === null || typeof value !== "object") return style.words[value] ?? String(value);

  const inner = margin + style.step;
  const [open, close] = Array.isArray(value) ? "[]" : "{}";
  const parts = Array.isArray(value)
    ? value.map((item) => write(item, style, inner))
    : [...(value instanceof Map ? value : Object.entries(value))]
        .filter(([, member]) => member !== undefined)
        .map(([key, member]) => `${quote(key)}: ${write(member, style, inner)}`);
  const line = open + parts.join(", ") + close;
  if (!parts.length || (margin.length + line.length <= WIDTH && !line.includes("\n"))) return line;
  return `${open}\n${inner}${parts.join(`,\n${inner}`)}\n${margin}${close}`;
}
