// Marks the values of a finished answer that were scored, or in which the constraint overruled the model.

import { byId, percent } from "./dom.js";
import { asJson, parse, quote } from "./json.js";

const OUTCOMES = {
  converted: "It was converted to the schema's form.",
  chosen: "That has several readings, and one was chosen.",
  dropped: "It could not be kept, so it became null or was left out.",
  replaced: "It could not be kept, so the value is one that the constraint allowed.",
};

export const describeOverruled = ({ text, outcome }) => `The model wrote ${quote(text)}. ${OUTCOMES[outcome] ?? ""}`;

/** The values in an answer's content, by pointer. Content that is not JSON has none. */
export class Values {
  #found;
  #tokens = [];

  constructor(content) {
    this.#found = parse(content)?.values ?? new Map();
    // A model's thinking is shown before its content.
    let start = -byId("answer").textContent.lastIndexOf(content);
    for (const node of byId("answer").querySelectorAll(".token")) {
      this.#tokens.push({ node, start, end: (start += node.textContent.length) });
    }
  }

  /** The candidate that the answer has. It need not be the likeliest, since the schema may tie fields together. */
  chosen(pointer, candidates) {
    const written = this.#found.has(pointer) && asJson(this.#found.get(pointer).value);
    return candidates.find(({ value }) => asJson(value) === written);
  }

  markScored(pointer, candidates) {
    const chosen = this.chosen(pointer, candidates);
    if (!chosen) return;
    const rival = candidates.find((each) => each !== chosen);
    const against = rival ? `, against ${asJson(rival.value)} at ${percent(rival.probability, 1)}` : "";
    for (const node of this.#tokensOf(pointer)) {
      node.dataset.mark = "scored";
      node.title = `Scored: ${asJson(chosen.value)} at ${percent(chosen.probability, 1)}${against}`;
    }
  }

  markOverruled(pointer, overruled) {
    for (const node of this.#tokensOf(pointer)) {
      node.dataset.mark = "overruled";
      node.title = describeOverruled(overruled);
    }
  }

  /** A string's quotes are left out, because their tokens also hold the punctuation around the value. */
  #tokensOf(pointer) {
    const found = this.#found.get(pointer);
    if (!found) return [];
    const quotes = typeof found.value === "string" && found.value ? 1 : 0;
    const isInside = ({ start, end }) => start < found.end - quotes && end > found.start + quotes;
    return this.#tokens.filter(isInside).map(({ node }) => node);
  }
}
