// Connects the form to the server, and the server's replies to their places on the page.

import { Answer, clearAnswer } from "./answer.js";
import { BASE_URL, checkSchema, listModels, streamChat } from "./api.js";
import { byId, element } from "./dom.js";
import {
  chosenModel,
  currentKind,
  linkToPlace,
  requestBody,
  setUpForm,
  showSourceError,
  showSourceWarning,
  sourceText,
} from "./form.js";
import { setUpImages } from "./images.js";
import { asValue, schemaIn } from "./kinds.js";
import { showNoReport, showReport } from "./report.js";
import { asCurl, asPythonProgram, copy } from "./snippets.js";
import { setUpTokenDetails } from "./tokens.js";

const TYPING_PAUSE_MS = 400;
const LIKELY_MISTAKES = ["typo", "ignored", "never_written"];
const CONSTRAINT_PARAM = /^(schema|response_format|structured_outputs)\b/;

const key = () => byId("key").value.trim();

/** Makes a function that starts the task after a delay, and aborts the one that it started before. */
function latestOnly(task) {
  let controller;
  return (delay = 0) => {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    setTimeout(() => signal.aborted || task(signal), delay);
  };
}

function showConnection(error) {
  byId("connection").textContent = error?.message ?? "";
  byId("key").ariaInvalid = String(error?.code === "invalid_api_key");
}

const connect = latestOnly(async (signal) => {
  try {
    const chosen = chosenModel();
    const names = await listModels(key(), signal);
    byId("model").replaceChildren(...names.map((name) => new Option(name, name, false, name === chosen)));
    byId("model").disabled = false;
    showConnection(null);
  } catch (error) {
    if (!signal.aborted) showConnection(error);
  }
});

let hasCheckFailed = false;
// Why the schema check refused the editor's text, with a link to the place. A run's own error has no such link.
let refusal = null;

function showRefusal(message, link) {
  refusal = [message, link];
  showSourceError(message, link);
}

function clearSourceNotes() {
  refusal = null;
  showSourceError("");
  showSourceWarning("");
}

const check = latestOnly(async (signal) => {
  hasCheckFailed = false;
  byId("report").hidden = currentKind() !== "schema";
  if (byId("report").hidden) return;
  if (!sourceText().trim()) return showNoReport("Paste a schema to see its report.");
  byId("report-body").ariaBusy = "true";
  const { placeOf } = schemaIn(sourceText());
  function linkTo(pointer) {
    const [name, place] = [pointer || "the root", placeOf(pointer)];
    return place ? linkToPlace(name, place) : element("code", {}, name);
  }
  try {
    const report = await checkSchema(asValue(sourceText()), key(), signal);
    showReport(report, linkTo);
    const cause = report.enforcement === "refused" && report.findings.find((each) => each.severity === "error");
    const mistake = report.findings.find((each) => LIKELY_MISTAKES.includes(each.code));
    if (cause) showRefusal(cause.message, linkTo(cause.pointer));
    else if (mistake) showSourceWarning(`${mistake.message} ${mistake.fix}`, placeOf(mistake.pointer));
  } catch (error) {
    if (signal.aborted) return;
    const isInSource = CONSTRAINT_PARAM.test(error.param);
    hasCheckFailed = !isInSource;
    if (isInSource) showRefusal(error.message);
    showNoReport(isInSource ? "The schema cannot be read. The cause is under the editor." : error.message);
  }
});

let running = null;
let latestAnswer = null;

async function run() {
  stop();
  const { signal } = (running = new AbortController());
  const body = requestBody();
  const answer = (latestAnswer = new Answer(Boolean(body.score_fields), byId("prompt").value));
  signal.addEventListener("abort", () => answer.end("Stopped"));
  byId("answer-error").textContent = "";
  byId("run").textContent = "Stop";
  byId("result").scrollIntoView({ block: "nearest" });
  try {
    for await (const choice of streamChat(body, key(), signal)) answer.add(choice);
    if (byId("connection").textContent || hasCheckFailed) recheck();
  } catch (error) {
    if (signal.aborted) return;
    answer.end("Failed", "error");
    showFailure(error);
  }
  running = null;
  stop();
}

function stop() {
  running?.abort();
  running = null;
  byId("run").textContent = "Run";
}

function showFailure(error) {
  if (error.code === "invalid_api_key") {
    showConnection(error);
    byId("key").focus();
  } else if (CONSTRAINT_PARAM.test(error.param)) {
    showSourceError(...(refusal ?? [error.message]));
    byId("answer-note").textContent = "The constraint was refused. The cause is under the editor.";
    byId("source-error").scrollIntoView({ block: "nearest" });
  } else {
    byId("answer-error").textContent = error.message;
  }
}

function recheck(delay) {
  connect(delay);
  check(delay);
}

function hideSnippet() {
  byId("snippet").hidden = true;
  byId("copied").textContent = "";
}

setUpImages();
setUpTokenDetails();
setUpForm(() => {
  stop();
  latestAnswer = null;
  clearAnswer();
  hideSnippet();
  clearSourceNotes();
  byId("answer-error").textContent = "";
  check();
});
connect();

byId("key").addEventListener("input", () => recheck(TYPING_PAUSE_MS));
byId("key").addEventListener("keydown", (event) => {
  if (event.key === "Enter" && !event.ctrlKey && !event.metaKey) byId("request").requestSubmit();
});
byId("source").addEventListener("input", () => {
  latestAnswer?.markOutdated();
  clearSourceNotes();
  check(TYPING_PAUSE_MS);
});
document.addEventListener("input", hideSnippet);

byId("request").addEventListener("submit", (event) => {
  event.preventDefault();
  if (!refusal) showSourceError("");
  run();
});
byId("run").addEventListener("click", (event) => {
  const isRepeat = event.detail > 1; // The second click of a double click would undo the first.
  if (running || isRepeat) event.preventDefault();
  if (running && !isRepeat) stop();
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") stop();
  if (event.key === "Enter" && (event.ctrlKey || event.metaKey)) {
    event.preventDefault();
    byId("request").requestSubmit();
  }
});

for (const [id, write] of [["copy-curl", asCurl], ["copy-python", asPythonProgram]]) {
  byId(id).addEventListener("click", async () => {
    const isCopied = await copy(write(BASE_URL, requestBody()), byId("snippet"));
    byId("copied").textContent = isCopied ? "Copied" : "Selected. Copy it with Ctrl+C.";
  });
}
