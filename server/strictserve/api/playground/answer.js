// Shows one answer as it streams.

import { byId, element, percent, setBadge } from "./dom.js";
import { quote } from "./json.js";
import { showScores } from "./scores.js";

const JUMPS_FORWARD = document.documentElement.dataset.jumpForward === "on";
const UNKNOWN = "–";

export class Answer {
  #counts = { forced: 0, sampled: 0 };
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #unshown = [];
  #started = performance.now();
  #isScored;

  constructor(isScored) {
    this.#isScored = isScored;
    clearAnswer();
    byId("answer").ariaBusy = "true";
    setBadge(byId("status"), "Running");
    if (isScored) {
      byId("forced-name").textContent = "forced or scored";
      byId("saved-name").textContent = "decoding passes saved";
    }
  }

  get #tokens() {
    return this.#counts.forced + this.#counts.sampled;
  }

  add(choice) {
    const box = byId("answer");
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 4;
    for (const token of choice.logprobs?.content ?? []) this.#addToken(token);
    if (!this.#tokens && choice.delta.content) box.append(choice.delta.content);
    if (isAtEnd) box.scrollTop = box.scrollHeight;
    this.#showCounts();
    if (choice.slots) showPairs("slots", Object.entries(choice.slots));
    if (choice.changes) showPairs("changes", choice.changes.map(describeChange));
    if (choice.field_scores) showScores(choice.field_scores);
    if (choice.finish_reason) this.#finish(choice);
  }

  end(status, tone) {
    byId("answer").ariaBusy = "false";
    setBadge(byId("status"), status, tone);
  }

  /** A character may span tokens. They are shown as one piece, which is forced only if they all are. */
  #addToken(token) {
    this.#counts[isForced(token) ? "forced" : "sampled"] += 1;
    this.#unshown.push(token);
    const text = token.bytes ? this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true }) : token.token;
    if (!text) return;
    const tokens = this.#unshown.splice(0);
    const [tag, kind] = tokens.every(isForced) ? ["span", "forced"] : ["strong", "sampled"];
    byId("answer").append(element(tag, { className: `token ${kind}`, title: tokens.map(describe).join("\n") }, text));
  }

  #showCounts() {
    byId("seconds").textContent = ((performance.now() - this.#started) / 1000).toFixed(1);
    if (!this.#tokens) return;
    byId("forced").textContent = this.#counts.forced;
    byId("sampled").textContent = this.#counts.sampled;
    byId("saved").textContent = `${JUMPS_FORWARD ? this.#counts.forced : 0} of ${this.#tokens}`;
  }

  #finish(choice) {
    const isCut = choice.finish_reason === "length";
    if (choice.finish_reason !== "stop") this.end("Cut off", "warning");
    else if (choice.closed_early) this.end("Valid, closed early", "warning");
    else this.end(choice.repaired ? "Valid, repaired" : "Valid", "good");
    const notes = [
      isCut && "The token limit cut the answer, so it may not be valid. Raise it, or tick “Finish within the limit”.",
      choice.closed_early && "The token limit steered the answer to its end, so a value may have been cut short.",
      this.#isScored && "Scoring takes passes of its own, which are not counted here.",
      !JUMPS_FORWARD && "Jump-forward is off on this server, so a forced token takes a pass too.",
      !this.#tokens && byId("answer").textContent && "This answer has no logprobs, so its tokens are not marked.",
    ];
    byId("answer-note").textContent = notes.filter(Boolean).join(" ");
  }
}

export function clearAnswer() {
  for (const id of ["answer", "answer-note", "status"]) byId(id).replaceChildren();
  for (const id of ["forced", "sampled", "saved", "seconds"]) byId(id).textContent = UNKNOWN;
  byId("answer").ariaBusy = "false";
  byId("forced-name").textContent = "forced";
  byId("saved-name").textContent = "forward passes saved";
  for (const id of ["slots", "changes", "scores"]) byId(id).hidden = true;
}

// Logprob 0 is not enough: a model that is sure of a token can round to it.
const isForced = (token) => token.logprob === 0 && token.top_logprobs.length === 1;

function describe(token) {
  if (isForced(token)) return "Forced: the only candidate";
  const chance = (each) => percent(Math.exp(each.logprob), 1);
  const rival = token.top_logprobs.find((each) => String(each.bytes) !== String(token.bytes));
  return `Sampled at ${chance(token)}${rival ? `, against ${quote(rival.token)} at ${chance(rival)}` : ""}`;
}

const describeChange = ({ action, pointer, was }) => [`${action} ${pointer}`.trim(), was ? `was ${was}` : ""];

function showPairs(id, pairs) {
  const code = { className: "code" };
  const pair = ([name, text]) => [element("dt", code, name), element("dd", code, text)];
  byId(id).querySelector("dl").replaceChildren(...pairs.flatMap(pair));
  byId(id).hidden = !pairs.length;
}
