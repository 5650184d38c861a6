// Shows what /v1/schemas/check says of the schema in the editor.

import { byId, element, percent, setBadge } from "./dom.js";

const MAX_LISTED = 12;
const VERDICTS = {
  exact: ["Enforced exactly", "good"],
  narrowed: ["Enforced, but narrowed", "warning"],
  refused: ["Refused", "error"],
};

/** `linkTo` makes a node that leads to a pointer's place in the editor. */
export function showReport(report, linkTo) {
  const figures = [
    ["to compile", report.compile_ms, (ms) => `${ms.toFixed(ms < 10 ? 1 : 0)} ms`],
    ["of memory", report.memory_bytes, size],
    ["shortest answer", report.min_tokens, (count) => `${count} ${count === 1 ? "token" : "tokens"}`],
    ["forced", report.forced_share, percent],
    [report.shapes === 1 ? "shape" : "shapes", report.shapes, large],
  ].filter(([, value]) => value !== null);
  const figure = ([name, value, write]) => element("div", {}, element("dt", {}, name), element("dd", {}, write(value)));
  const scored = report.scored_fields.map((field) => field.pointer || "the whole answer");
  show(
    VERDICTS[report.enforcement],
    figures.length > 0 && element("dl", { className: "figures" }, ...figures.map(figure)),
    listed("Can be scored", scored),
    listed("Optional", report.optional_fields),
    element("ul", { className: "findings" }, ...report.findings.map((each) => finding(each, linkTo))),
  );
}

export function showNoReport(reason) {
  show(["Not checked"], element("p", { className: "hint" }, reason));
}

function show(verdict, ...parts) {
  setBadge(byId("enforcement"), ...verdict);
  byId("report-body").replaceChildren(...parts.filter(Boolean));
  byId("report-body").ariaBusy = "false";
}

function listed(name, pointers) {
  if (!pointers.length) return null;
  const more = pointers.length > MAX_LISTED ? ` and ${pointers.length - MAX_LISTED} more` : "";
  const shown = element("code", {}, pointers.slice(0, MAX_LISTED).join(", "));
  return element("p", { className: "hint" }, `${name}: `, shown, more);
}

function finding({ severity, pointer, message, fix }, linkTo) {
  const badge = setBadge(element("span", { className: "badge" }), severity, severity);
  const advice = element("p", { className: "hint" }, ...withKeywords(fix));
  return element("li", {}, badge, linkTo(pointer), element("p", {}, ...withKeywords(message)), advice);
}

const withKeywords = (text) => text.split(/`([\w$]+)`/).map((part, at) => (at % 2 ? element("code", {}, part) : part));

const large = (count) => (count < 1e9 ? count.toLocaleString("en") : count.toExponential(1));
const size = (bytes) => (bytes < 2 ** 20 ? `${Math.ceil(bytes / 2 ** 10)} KiB` : `${(bytes / 2 ** 20).toFixed(1)} MiB`);
