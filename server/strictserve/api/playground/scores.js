// Shows each scored field's probabilities as bars.

import { byId, element, percent } from "./dom.js";
import { asJson } from "./json.js";

const SHOWN_AT_FIRST = 5;

export function showScores(fieldScores, values) {
  const fields = Object.entries(fieldScores).map(([at, candidates]) => field(at, candidates, values.chosen(at, candidates)));
  byId("score-list").replaceChildren(...fields);
  byId("scores").hidden = false;
}

function field(pointer, candidates, chosen) {
  const name = pointer || "the whole answer";
  const group = element("div", { role: "group", ariaLabel: name }, element("h4", { className: "code" }, name));
  const isShown = (candidate, rank) => rank < SHOWN_AT_FIRST || candidate === chosen;
  const bars = (listed) => listed.map((candidate) => bar(candidate, candidate === chosen));
  group.append(...bars(candidates.filter(isShown)));
  const others = candidates.filter((candidate, rank) => !isShown(candidate, rank));
  if (others.length) {
    const details = element("details", {}, element("summary", {}, `${others.length} more`));
    details.addEventListener("toggle", () => details.append(...bars(others)), { once: true });
    group.append(details);
  }
  if (chosen && chosen.probability < candidates[0].probability) {
    group.append(element("p", { className: "hint" }, "The answer is the likeliest combination that the schema allows."));
  }
  return group;
}

function bar({ value, probability }, isChosen) {
  const text = asJson(value);
  const fill = element("div", {});
  fill.style.width = percent(probability, 2);
  const meter = { role: "meter", ariaLabel: text, ariaValueNow: (100 * probability).toFixed(1), className: "track" };
  const figure = element("span", {}, percent(probability, 1));
  const row = { className: "bar", ariaCurrent: isChosen ? "true" : null };
  return element("div", row, element("code", {}, text), element("div", meter, fill), figure);
}
