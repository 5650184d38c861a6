"""Times scoring, extraction and a forced tool call beside stock vLLM, one request at a time, in interleaved rounds.

Unknown flags go to both engines.
"""

import argparse
import json
import statistics
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

import httpx
import jsonschema

from loadtests import workloads
from loadtests.contenders import SETTLE_SECONDS, shared_engine_flags, start_ours, start_stock
from loadtests.driver import Target, whole_request_body
from loadtests.report import table
from loadtests.workloads import Case, Json
from tests.support.servers import unwind_on_sigterm

_CONTEXT_TOKENS = 1000
_INPUTS = 10
# Stock vLLM refuses a named tool without a parser.
_STOCK_TOOL_FLAGS = ("--enable-auto-tool-choice", "--tool-call-parser", "hermes")

# Title, the slower step, the faster step, the target, and whether that is a ceiling.
_RATIOS = (
    ("4 fields on a long context, in prefills", "score 4, long", "prefill", 1.4, True),
    ("20 fields on a long context, in prefills", "score 20, long", "prefill", 2, True),
    ("20 fields on a short prompt: sooner than stock's JSON mode", "stock 20, short", "score 20, short", 8, False),
    ("10 inputs: sooner than ten calls to stock", "stock, ten calls", "extraction", 6, False),
    ("A forced call with 4 closed arguments: sooner than stock", "stock tool call", "tool call", 2.5, False),
)


class Client:
    """Each method waits for whole answers, and fails unless they are valid."""

    def __init__(self, target: Target) -> None:
        self._model = target.model
        self._http = httpx.Client(base_url=target.base_url, timeout=900)

    def chat(self, case: Case, **fields: Any) -> Json:
        reply = self._post("/chat/completions", whole_request_body(self._model, case) | fields)
        if case.schema:
            jsonschema.validate(json.loads(reply["choices"][0]["message"]["content"]), case.schema)
        return reply

    def call_tool(self, case: Case) -> None:
        assert case.schema
        body = whole_request_body(self._model, case)
        del body["response_format"]
        body["tools"] = [{"type": "function", "function": {"name": "route", "strict": True, "parameters": case.schema}}]
        body["tool_choice"] = {"type": "function", "function": {"name": "route"}}
        (call,) = self._post("/chat/completions", body)["choices"][0]["message"]["tool_calls"]
        jsonschema.validate(json.loads(call["function"]["arguments"]), case.schema)

    def extract(self, cases: list[Case]) -> None:
        schema, texts = cases[0].schema, [case.text for case in cases]
        assert schema
        body = {"instructions": cases[0].instructions, "schema": schema, "inputs": texts, "schema_in_prompt": False}
        for result in self._post("/extractions", body)["data"]:
            jsonschema.validate(result["value"], schema)

    def _post(self, path: str, body: Json) -> Json:
        response = self._http.post(path, json=body)
        if not response.is_success:
            raise RuntimeError(f"{response.url} answered {response.status_code}: {response.text}")
        reply: Json = response.json()
        return reply


def _long_note(ours: Client) -> Case:
    """Tickets, then single words up to the exact length."""
    note = Case("Read the notes.", " ".join(workloads.flat(number).text for number in range(20)), None, 1)
    missing = _CONTEXT_TOKENS - ours.chat(note)["usage"]["prompt_tokens"]
    return replace(note, text=note.text + " and" * missing)


def _steps(ours: Client, stock: Client, note: Case, numbers: Iterator[int]) -> dict[str, Callable[[], object]]:
    def cold(fields: int) -> None:
        """With a salt of its own, nothing of the context is cached."""
        case = replace(note, schema=workloads.survey(0, fields).schema, max_tokens=400) if fields else note
        usage = ours.chat(case, cache_salt=uuid.uuid4().hex, score_fields=bool(fields))["usage"]
        assert (usage["prompt_tokens"], usage["prompt_tokens_details"]["cached_tokens"]) == (_CONTEXT_TOKENS, 0)

    survey, routing = workloads.survey(next(numbers)), workloads.routing(next(numbers))
    tickets = [workloads.flat(next(numbers)) for _ in range(_INPUTS)]
    return {
        "prefill": lambda: cold(0),
        "score 4, long": lambda: cold(4),
        "score 20, long": lambda: cold(20),
        "score 20, short": lambda: ours.chat(survey, score_fields=True),
        "stock 20, short": lambda: stock.chat(survey),
        "extraction": lambda: ours.extract(tickets),
        "stock, ten calls": lambda: [stock.chat(context) for context in tickets],
        "tool call": lambda: ours.call_tool(routing),
        "stock tool call": lambda: stock.call_tool(routing),
    }


def _measure(ours: Client, stock: Client, rounds: int) -> dict[str, list[float]]:
    note, numbers = _long_note(ours), count(1000)
    seconds = defaultdict(list)
    for round_number in range(rounds + 1):
        for name, step in _steps(ours, stock, note, numbers).items():
            time.sleep(SETTLE_SECONDS)
            started = time.perf_counter()
            step()
            if round_number:  # The first round compiles the schemas and caches the instructions.
                seconds[name].append(time.perf_counter() - started)
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--out", type=Path, default=Path("results"), help="folder for the logs")
    options, engine_flags = parser.parse_known_args()
    unwind_on_sigterm()
    options.out.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        flags = shared_engine_flags(engine_flags)
        ours = start_ours(stack, options.model, flags, options.out)
        stock = start_stock(stack, options.model, [*flags, *_STOCK_TOOL_FLAGS], options.out)
        seconds = _measure(Client(ours.target), Client(stock.target), options.rounds)
    rows = []
    for title, slower, faster, target, is_ceiling in _RATIOS:
        more, less = statistics.median(seconds[slower]), statistics.median(seconds[faster])
        verdict = "met" if (more / less < target if is_ceiling else more / less >= target) else "MISSED"
        goal = f"{'under ' if is_ceiling else ''}{target:g}x, {verdict}"
        rows.append([title, f"{more:.2f} / {less:.2f}", f"{more / less:.2f}x", goal])
    print(table(["Ratio", "Median seconds", "Measured", "Target"], rows))


if __name__ == "__main__":
    main()
