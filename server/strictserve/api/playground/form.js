// The request's form: its examples, its editor and the body that it stands for.

import { byId, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { KINDS } from "./kinds.js";

const source = byId("source");
const radios = () => byId("request").elements.kind;
// What was last in the form under each kind, so that looking at another loses nothing.
const drafts = new Map();
let shownKind;

export const currentKind = () => shownKind;

/** `onSwitch` runs whenever another constraint takes the editor's place. */
export function setUpForm(onSwitch) {
  for (const [kind, { name }] of Object.entries(KINDS)) {
    byId("kinds").append(element("label", {}, element("input", { type: "radio", name: "kind", value: kind }), name));
    const options = EXAMPLES.filter((each) => each.kind === kind).map((each) => new Option(each.name));
    byId("example").append(element("optgroup", { label: name }, ...options));
  }
  byId("example").append(new Option("Your own", ""));

  function show(draft) {
    if (shownKind) keepDraft();
    shownKind = radios().value = draft.kind;
    source.value = draft.source;
    byId("prompt").value = draft.prompt;
    byId("example").value = draft.name;
    byId("score").checked = Boolean(draft.scores);
    byId("score").disabled = draft.kind !== "schema";
    byId("source-label").textContent = KINDS[draft.kind].label;
    byId("source-hint").textContent = KINDS[draft.kind].hint;
    onSwitch();
  }

  const blank = () => ({ name: "", kind: shownKind, source: "", prompt: byId("prompt").value });
  byId("example").addEventListener("change", ({ target }) => {
    show(EXAMPLES.find((each) => each.name === target.value) ?? drafts.get(shownKind) ?? blank());
  });
  byId("kinds").addEventListener("change", ({ target }) => {
    show(drafts.get(target.value) ?? EXAMPLES.find((each) => each.kind === target.value));
  });
  for (const id of ["source", "prompt"]) byId(id).addEventListener("input", () => (byId("example").value = ""));
  show(EXAMPLES[0]);
}

function keepDraft() {
  const draft = { name: "", kind: shownKind, source: source.value, prompt: byId("prompt").value };
  const isExample = EXAMPLES.some((each) => each.source === draft.source && each.prompt === draft.prompt);
  if (draft.source && !isExample) drafts.set(shownKind, { ...draft, scores: byId("score").checked });
}

/** A space stands for a pasted byte-order mark in JSON, which keeps every place where it is. */
export const sourceText = () => source.value.replace(/^\ufeff(?=\s*\{)/, " ");

export function requestBody() {
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  return {
    model: byId("model").value || undefined,
    messages: [{ role: "user", content: byId("prompt").value }],
    temperature: number("temperature"),
    max_tokens: number("limit"),
    ...KINDS[shownKind].fields(sourceText()),
    close_on_limit: byId("close").checked,
    score_fields: byId("score").checked || undefined,
  };
}

/** A button that selects a stretch of the editor's text. */
export function linkToPlace(text, [start, end]) {
  function onclick() {
    // Browsers scroll to a caret when the editor takes the focus, but not to a selection.
    source.blur();
    source.setSelectionRange(start, start);
    source.focus();
    source.setSelectionRange(start, end);
  }
  return element("button", { type: "button", className: "link code", title: "Show it in the editor", onclick }, text);
}

export function showSourceError(message) {
  source.ariaInvalid = String(Boolean(message));
  byId("source-error").textContent = message;
  const [, line, column = 1] = /\bline (\d+)(?:,? column (\d+))?/.exec(message) ?? [];
  // In a template or a policy, any other line is one of a pattern inside it.
  const isEditorLine = ["regex", "grammar"].includes(shownKind) || /\(char \d+\)/.test(message);
  if (!line || !isEditorLine) return;
  const lines = source.value.split("\n");
  const before = [...lines.slice(0, line - 1), [...(lines[line - 1] ?? "")].slice(0, column - 1).join("")].join("\n");
  byId("source-error").append(" ", linkToPlace(`Go to line ${line}`, [before.length, before.length + 1]));
}
