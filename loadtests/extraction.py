"""Extracts slots with and without `x-verbatim`, and times the index of a long source.

    python -m loadtests.extraction slots.jsonl --model HuggingFaceTB/SmolLM2-135M-Instruct --cases 100

It runs with every field as a required string or null, and as an optional string. Times are processor time, the
server's in all of its processes.
"""

import argparse
import json
import tempfile
import time
import tracemalloc
import uuid
from collections import Counter
from pathlib import Path
from random import Random
from statistics import fmean

import httpx

from loadtests.slots import Json, Task, micro_f1, read_tasks
from strictserve_grammar import Compiler, MatcherInputs
from tests.support import servers

_PASSES = "strictserve_forward_passes_total"
_SOURCE_LENGTHS = (100_000, 1_000_000)
_PREFILL_CHARACTERS = 4000


def schema(task: Task, verbatim: bool, nullable: bool = True) -> Json:
    field = {"type": ["string", "null"] if nullable else "string"} | ({"x-verbatim": True} if verbatim else {})
    required = {"required": task.fields} if nullable else {}
    return {"type": "object", "properties": dict.fromkeys(task.fields, field)} | required


def extract(server: servers.Server, task: Task, verbatim: bool, nullable: bool) -> tuple[list[Json], Counter[str]]:
    """The answers, and what they hold and cost."""
    nulls = dict.fromkeys(task.fields if nullable else ())
    examples = [{"input": each["text"], "value": nulls | each["gold"]} for each in task.examples]
    body: Json = {"schema": schema(task, verbatim, nullable), "instructions": task.instructions, "examples": examples}
    body |= {"max_tokens": 256}
    _post(server, "/v1/extractions", body | {"inputs": ["Hello.", "Good morning."]})  # Compiles, and fills the cache.
    seconds, passes = _processor_seconds(server), server.metric(_PASSES)
    data = _post(server, "/v1/extractions", body | {"inputs": [case["text"] for case in task.cases]})["data"]
    counts = Counter(milliseconds=int(1000 * (_processor_seconds(server) - seconds)), documents=len(data))
    counts["passes"] = int(server.metric(_PASSES) - passes)
    counts["errors"] = sum("error" in entry for entry in data)
    answers = [entry.get("value", {}) for entry in data]
    for answer, case in zip(answers, task.cases, strict=True):
        values = {name: value for name, value in answer.items() if value}
        counts["values"] += len(values)
        counts["invented"] += sum(value not in case["text"] for value in values.values())
        counts["for_null"] += sum(name not in case["gold"] for name in values)
    return answers, counts


def compare(server: servers.Server, tasks: list[Task], nullable: bool, show: int) -> None:
    totals, scores = (Counter[str](), Counter[str]()), []
    print(f"\n| {'Nullable' if nullable else 'Optional'} fields | F1 without | F1 with |\n|---|---|---|")
    for task in tasks:
        answers, counts = zip(*(extract(server, task, each, nullable) for each in (False, True)), strict=True)
        golds = [case["gold"] for case in task.cases]
        scores.append([100 * micro_f1(zip(each, golds, strict=True)) for each in answers])
        print(f"| {task.name} | {scores[-1][0]:.1f} | {scores[-1][1]:.1f} |", flush=True)
        for total, more in zip(totals, counts, strict=True):
            total.update(more)
        for case, *pair in list(zip(task.cases, *answers, strict=True))[:show]:
            print(case["text"], *({name: value for name, value in each.items() if value} for each in pair), sep="\n  ")
    print("| Mean | {:.1f} | {:.1f} |".format(*map(fmean, zip(*scores, strict=True))))
    for title, name in (
        ("Values", "values"),
        ("Values not in the input", "invented"),
        ("Values where there is none", "for_null"),
        ("Errors", "errors"),
        ("Forward passes", "passes"),
    ):
        print(f"| {title} | {totals[0][name]} | {totals[1][name]} |")
    rates = [1000 * total["documents"] / total["milliseconds"] for total in totals]
    print(f"| Documents a processor second | {rates[0]:.2f} | {rates[1]:.2f} ({rates[1] / rates[0]:.2f}x) |")


def prefill_seconds(server: servers.Server, text: str) -> float:
    """For each character. A longer text would cost more for each, so this favours the prefill."""
    started = _processor_seconds(server)
    _post(server, "/v1/completions", {"prompt": text, "max_tokens": 1, "cache_salt": uuid.uuid4().hex})
    return (_processor_seconds(server) - started) / len(text)


def time_index(model: str, task: Task, sentences: list[str], prefill: float | None) -> None:
    compiler = Compiler.from_pretrained(model)
    plain = schema(task, verbatim=True)
    patterned = plain | {"allOf": [{"properties": {task.fields[0]: {"pattern": r"\w", "maxLength": 80}}}]}
    case = max(task.cases, key=lambda case: len(case["gold"]))
    tokens = compiler.vocabulary.encode(
        json.dumps(dict.fromkeys(task.fields) | case["gold"], ensure_ascii=False).encode()
    )

    def run(stated: Json, source: str) -> tuple[float, float]:
        grammar, started = compiler.json_schema(stated, spelling="any"), time.process_time()
        matcher = grammar.matcher(inputs=MatcherInputs(sources=(f"{case['text']} {source}",), max_retracted=256))
        indexed = time.process_time()
        for token in tokens:
            matcher.mask()
            assert matcher.advance(token)
        return indexed - started, time.process_time() - indexed

    print(f"\n| Source | Index | {len(tokens)} masks | Of the prefill | Peak memory |\n|---|---|---|---|---|")
    for name, stated in (("", plain), (", with a pattern", patterned)):
        run(stated, "")
        for length in _SOURCE_LENGTHS:
            index, masks = run(stated, _text(sentences, length))
            tracemalloc.start()
            run(stated, _text(sentences, length))
            peak = tracemalloc.get_traced_memory()[1] >> 20
            tracemalloc.stop()
            # The front end builds an index too, to refuse a source that fits nothing.
            share = f"{(2 * index + masks) / (prefill * length):.2%}" if prefill else ""
            times = f"{1000 * index:.0f} ms | {1000 * masks:.0f} ms"
            print(f"| {length:,} characters{name} | {times} | {share} | {peak} MiB |")


def _text(sentences: list[str], length: int) -> str:
    """Another each time, so that no cache has it."""
    return " ".join(Random().choices(sentences, k=length // 10))[:length]


def _post(server: servers.Server, path: str, body: Json) -> Json:
    reply: Json = httpx.post(server.url + path, json=body, timeout=3600, verify=servers.TLS).raise_for_status().json()
    return reply


def _processor_seconds(server: servers.Server) -> float:
    return sum(sum(process.cpu_times()[:2]) for process in server.processes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("slots", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument("--cases", type=int, default=100, help="of each task. 0 times the index alone, with no server")
    parser.add_argument("--show", type=int, default=0, metavar="N", help="print the first answers of each task")
    options = parser.parse_args()
    tasks, prefill = read_tasks(options.slots), None
    sentences = [case["text"] for task in tasks for case in task.cases]
    if options.cases:
        servers.unwind_on_sigterm()
        command = servers.strictserve_command(options.model, *servers.SMALL_MEMORY)
        with tempfile.TemporaryDirectory() as folder, servers.launch(command, Path(folder) / "log") as server:
            server.wait_until_up()
            for nullable in (True, False):
                compare(server, read_tasks(options.slots, options.cases), nullable, options.show)
            prefill = prefill_seconds(server, _text(sentences, _PREFILL_CHARACTERS))
    time_index(options.model, tasks[0], sentences, prefill)


if __name__ == "__main__":
    main()
