// Marks in the input the place that each verbatim value came from.

import { byId, element } from "./dom.js";

export function showSpans(spans, input) {
  const characters = [...input]; // The server counts code points.
  const places = Object.entries(spans);
  const edges = new Set([0, characters.length, ...places.flatMap(([, { start, end }]) => [start, end])]);
  const sorted = [...edges].sort((a, b) => a - b);
  const pieces = sorted.slice(1).flatMap((end, at) => {
    const text = characters.slice(sorted[at], end).join("");
    const covering = places.filter(([, span]) => span.start < end && end <= span.end);
    const labels = covering.filter(([, span]) => span.end === end).map(([pointer]) => pointer || "the whole answer");
    const labelled = labels.map((label) => element("sup", { className: "code" }, label));
    return covering.length ? [element("mark", {}, text), ...labelled] : [text];
  });
  byId("marked-input").replaceChildren(...pieces);
  byId("spans").hidden = !places.length;
}
