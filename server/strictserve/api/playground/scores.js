// Shows each scored field's probabilities as bars.

import { byId, element, percent } from "./dom.js";
import { asJson } from "./json.js";

const SHOWN_AT_FIRST = 5;

export function showScores(fieldScores) {
  byId("score-list").replaceChildren(...Object.entries(fieldScores).map(field));
  byId("scores").hidden = false;
}

function field([pointer, candidates]) {
  const name = pointer || "the whole answer";
  const group = element("div", { role: "group", ariaLabel: name }, element("h4", { className: "code" }, name));
  group.append(...candidates.slice(0, SHOWN_AT_FIRST).map(bar));
  const others = candidates.slice(SHOWN_AT_FIRST);
  if (others.length) {
    const details = element("details", {}, element("summary", {}, `${others.length} more`));
    details.addEventListener("toggle", () => details.append(...others.map(bar)), { once: true });
    group.append(details);
  }
  return group;
}

function bar({ value, probability }) {
  const text = asJson(value);
  const fill = element("div", {});
  fill.style.width = percent(probability, 2);
  const meter = { role: "meter", ariaLabel: text, ariaValueNow: (100 * probability).toFixed(1), className: "track" };
  const figure = element("span", {}, percent(probability, 1));
  return element("div", { className: "bar" }, element("code", {}, text), element("div", meter, fill), figure);
}
