// The request's form: its examples, its editor and the body that it stands for.

import { byId, element } from "./dom.js";
import { EXAMPLES } from "./examples.js";
import { imageParts } from "./images.js";
import { KINDS } from "./kinds.js";
import { forkExample, lastOptions, lastShown, save, startOwnWork, works } from "./work.js";

const OPTIONS = ["temperature", "limit", "close", "score"];

const source = byId("source");
const radios = () => byId("request").elements.kind;
let shown;

export const currentKind = () => shown.kind;

/** `onSwitch` runs whenever another constraint takes the editor's place. */
export function setUpForm(onSwitch) {
  for (const [kind, { name }] of Object.entries(KINDS)) {
    byId("kinds").append(element("label", {}, element("input", { type: "radio", name: "kind", value: kind }), name));
    const options = EXAMPLES.filter((each) => each.kind === kind).map((each) => new Option(each.name));
    byId("example").append(element("optgroup", { label: name }, ...options));
  }
  const own = byId("example").appendChild(new Option("Your own", ""));
  const named = (name) => [...works, ...EXAMPLES].findLast((each) => each.name === name);

  function listWorks() {
    const listed = [...byId("example").options].map((option) => option.value);
    own.before(...works.filter(({ name }) => !listed.includes(name)).map(({ name }) => new Option(name)));
    byId("example").value = shown.name;
  }

  function show(next) {
    shown = next;
    radios().value = shown.kind;
    source.value = shown.source;
    byId("prompt").value = shown.prompt;
    byId("score").checked = Boolean(shown.scores);
    byId("score").disabled = shown.kind !== "schema";
    byId("source-label").textContent = KINDS[shown.kind].label;
    byId("source-hint").textContent = KINDS[shown.kind].hint;
    listWorks();
    keep();
    onSwitch();
  }

  function keepEdit() {
    if (!works.includes(shown)) shown = shown.name ? forkExample(shown) : startOwnWork(shown);
    Object.assign(shown, { source: source.value, prompt: byId("prompt").value, scores: byId("score").checked });
    listWorks();
    keep();
  }

  const blank = () => ({ name: "", kind: shown.kind, source: "", prompt: byId("prompt").value });
  byId("example").addEventListener("change", ({ target }) => show(named(target.value) ?? blank()));
  byId("kinds").addEventListener("change", ({ target }) => {
    const isOfKind = (each) => each.kind === target.value;
    show(works.findLast(isOfKind) ?? EXAMPLES.find(isOfKind));
  });
  // A constraint that replaces the whole text, as a pasted one does, is no edit of what stood there.
  source.addEventListener("beforeinput", () => {
    if (shown.name && source.selectionEnd - source.selectionStart === source.value.length) shown = startOwnWork(shown);
  });
  for (const id of ["source", "prompt"]) byId(id).addEventListener("input", keepEdit);
  for (const id of ["model", ...OPTIONS]) byId(id).addEventListener("input", keep);
  byId("score").addEventListener("change", () => works.includes(shown) && keepEdit());

  show(named(lastShown) ?? EXAMPLES[0]);
  for (const id of OPTIONS.filter((each) => each in lastOptions)) byId(id)[propertyOf(id)] = lastOptions[id];
  keep();
}

const propertyOf = (id) => (byId(id).type === "checkbox" ? "checked" : "value");

/** Until the server has listed its models, this is the one that was chosen before the page was loaded. */
export const chosenModel = () => byId("model").value || lastOptions.model;

function keep() {
  const options = Object.fromEntries(OPTIONS.map((id) => [id, byId(id)[propertyOf(id)]]));
  save(shown, { ...options, model: chosenModel() });
}

/** A space stands for a pasted byte-order mark in JSON, which keeps every place where it is. */
export const sourceText = () => source.value.replace(/^\ufeff(?=\s*\{)/, " ");

export function requestBody() {
  const number = (id) => (byId(id).value === "" ? undefined : byId(id).valueAsNumber);
  const [images, text] = [imageParts(), byId("prompt").value];
  return {
    model: byId("model").value || undefined,
    messages: [{ role: "user", content: images.length ? [...images, { type: "text", text }] : text }],
    temperature: number("temperature"),
    max_tokens: number("limit"),
    ...KINDS[shown.kind].fields(sourceText()),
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

/** `link` leads to the cause. Without one, the message's own line does. */
export function showSourceError(message, link) {
  source.ariaInvalid = String(Boolean(message));
  byId("source-error").textContent = message;
  if (link) return byId("source-error").append(" ", link);
  const [, line, column = 1] = /\bline (\d+)(?:,? column (\d+))?/.exec(message) ?? [];
  // In a template or a policy, any other line is one of a pattern inside it.
  const isEditorLine = ["regex", "grammar"].includes(shown.kind) || /\(char \d+\)/.test(message);
  if (!line || !isEditorLine) return;
  const lines = source.value.split("\n");
  const before = [...lines.slice(0, line - 1), [...(lines[line - 1] ?? "")].slice(0, column - 1).join("")].join("\n");
  byId("source-error").append(" ", linkToPlace(`Go to line ${line}`, [before.length, before.length + 1]));
}

/** On a narrow screen the report is far below, so its first likely mistake is also shown under the editor. */
export function showSourceWarning(message, place) {
  byId("source-warning").textContent = message;
  if (!place) return;
  const line = source.value.slice(0, place[0]).split("\n").length;
  byId("source-warning").append(" ", linkToPlace(`See line ${line}`, place));
}
