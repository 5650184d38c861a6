// Shows one answer as it streams.

import { byId, element, percent, setBadge } from "./dom.js";
import { quote } from "./json.js";
import { showScores } from "./scores.js";
import { showSpans } from "./spans.js";
import { Values, describeOverruled } from "./values.js";

const JUMPS_FORWARD = document.documentElement.dataset.jumpForward === "on";
const UNKNOWN = "–";
const SILENCE_SECONDS = 20;

export class Answer {
  #counts = { forced: 0, drafted: 0, sampled: 0 };
  #content = "";
  #decoder = new TextDecoder("utf-8", { ignoreBOM: true });
  #unshown = [];
  #started = performance.now();
  #isScored;
  #input;
  #isValid = false;
  #isOutdated = false;
  #silence;

  constructor(isScored, input) {
    this.#input = input;
    this.#isScored = isScored;
    clearAnswer();
    byId("answer").ariaBusy = "true";
    this.#awaitMore();
    if (isScored) {
      byId("forced-name").textContent = "forced or scored";
      byId("saved-name").textContent = "decoding passes saved";
    }
  }

  get #tokens() {
    return this.#counts.forced + this.#counts.drafted + this.#counts.sampled;
  }

  add(choice) {
    this.#awaitMore();
    const box = byId("answer");
    const isAtEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 4;
    for (const token of choice.logprobs?.content ?? []) this.#addToken(token);
    if (!this.#tokens && choice.delta.content) box.append(choice.delta.content);
    this.#content += choice.delta.content ?? "";
    if (isAtEnd) box.scrollTop = box.scrollHeight;
    this.#showCounts();
    if (choice.slots) showPairs("slots", Object.entries(choice.slots));
    if (choice.changes) showPairs("changes", choice.changes.map(describeChange));
    if (choice.spans) showSpans(choice.spans, this.#input);
    if (choice.field_scores || choice.overruled) this.#markValues(choice);
    if (choice.finish_reason) this.#finish(choice);
  }

  /** The constraint in the editor is no longer the one that this answer was held to. */
  markOutdated() {
    this.#isOutdated = true;
    if (this.#isValid) this.end("Constraint edited since");
  }

  end(status, tone) {
    this.#endSilence();
    byId("answer").ariaBusy = "false";
    setBadge(byId("status"), status, tone);
  }

  /** A long prompt or a full queue can be silent for minutes too, so the request is left open. */
  #awaitMore() {
    this.#endSilence();
    setBadge(byId("status"), "Running");
    let seconds = 0;
    this.#silence = setInterval(() => {
      setBadge(byId("status"), `Silent for ${(seconds += SILENCE_SECONDS)} s`, "warning");
      byId("answer-note").textContent = "The server may be busy, or the connection lost. Stop and run again to retry.";
    }, 1000 * SILENCE_SECONDS);
  }

  #endSilence() {
    clearInterval(this.#silence);
    if (this.#silence) byId("answer-note").textContent = "";
    this.#silence = null;
  }

  /** A character may span tokens. They are shown as one piece, which looks like the costliest of them. */
  #addToken(token) {
    this.#counts[kindOf(token)] += 1;
    this.#unshown.push(token);
    const text = token.bytes ? this.#decoder.decode(Uint8Array.from(token.bytes), { stream: true }) : token.token;
    if (!text) return;
    const tokens = this.#unshown.splice(0);
    const kind = ["sampled", "drafted", "forced"].find((each) => tokens.map(kindOf).includes(each));
    const tag = kind === "sampled" ? "strong" : "span";
    byId("answer").append(element(tag, { className: `token ${kind}`, title: tokens.map(describe).join("\n") }, text));
  }

  #markValues({ field_scores: scores, overruled }) {
    const values = new Values(this.#content);
    for (const [pointer, candidates] of Object.entries(scores ?? {})) values.markScored(pointer, candidates);
    if (scores) showScores(scores, values);
    const listed = Object.entries(overruled ?? {});
    for (const [pointer, each] of listed) values.markOverruled(pointer, each);
    showPairs("overruled", listed.map(([pointer, each]) => [pointer || "the whole answer", describeOverruled(each)]));
  }

  #showCounts() {
    byId("seconds").textContent = ((performance.now() - this.#started) / 1000).toFixed(1);
    if (!this.#tokens) return;
    for (const [kind, count] of Object.entries(this.#counts)) byId(kind).textContent = count;
    const saved = this.#counts.drafted + (JUMPS_FORWARD ? this.#counts.forced : 0);
    byId("saved").textContent = `${saved} of ${this.#tokens}`;
  }

  #finish(choice) {
    const isCut = choice.finish_reason === "length";
    if (choice.finish_reason !== "stop") this.end("Cut off", "warning");
    else if (choice.closed_early) this.end("Valid, closed early", "warning");
    else this.end(choice.repaired ? "Valid, repaired" : "Valid", "good");
    this.#isValid = choice.finish_reason === "stop";
    if (this.#isOutdated) this.markOutdated();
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
  for (const id of ["answer", "answer-note", "status", "token-detail"]) byId(id).replaceChildren();
  for (const id of ["forced", "drafted", "sampled", "saved", "seconds"]) byId(id).textContent = UNKNOWN;
  byId("answer").ariaBusy = "false";
  byId("forced-name").textContent = "forced";
  byId("saved-name").textContent = "forward passes saved";
  for (const id of ["overruled", "slots", "changes", "scores", "spans"]) byId(id).hidden = true;
}

// Logprob 0 is not enough: a model that is sure of a token can round to it.
const isForced = (token) => token.logprob === 0 && token.top_logprobs.length === 1;
const kindOf = (token) => (token.drafted ? "drafted" : isForced(token) ? "forced" : "sampled");

function describe(token) {
  if (kindOf(token) === "forced") return "Forced: the only candidate";
  const chance = (each) => percent(Math.exp(each.logprob), 1);
  const rival = token.top_logprobs.find((each) => String(each.bytes) !== String(token.bytes));
  const how = token.drafted ? "Drafted, and then confirmed by the model" : "Sampled";
  return `${how} at ${chance(token)}${rival ? `, against ${quote(rival.token)} at ${chance(rival)}` : ""}`;
}

const describeChange = ({ action, pointer, was }) => [`${action} ${pointer}`.trim(), was ? `was ${was}` : ""];

function showPairs(id, pairs) {
  const code = { className: "code" };
  const pair = ([name, text]) => [element("dt", code, name), element("dd", code, text)];
  byId(id).querySelector("dl").replaceChildren(...pairs.flatMap(pair));
  byId(id).hidden = !pairs.length;
}
