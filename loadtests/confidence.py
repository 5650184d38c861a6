"""Measures confidence and calibration on held-out rows: Banking77 for a closed field, and slots for open ones.

Each row is scored once and kept on disk, so the splits need no server, and a second run starts none for them.
"""

import argparse
import asyncio
import csv
import json
import math
import time
import uuid
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from statistics import fmean
from typing import Any

import httpx
import numpy as np
from scipy.stats import mannwhitneyu

from loadtests.report import table
from loadtests.slots import read_tasks
from strictserve.core.calibration import Calibration, Task
from strictserve.core.pointers import scalars
from strictserve.core.settings import DEFAULT_MODEL
from strictserve.features.calibration.bias import BLANK_INPUTS
from strictserve.features.calibration.calibrator import Sample, calibrate
from strictserve.features.calibration.labels import Judged, judge
from strictserve.features.calibration.report import accuracy, calibration_error
from strictserve.features.scoring.values import as_text
from tests.support.servers import SMALL_MEMORY, Server, launch, strictserve_command, unwind_on_sigterm

Json = dict[str, Any]

_INSTRUCTIONS = "Classify the bank customer's message by its intent."
_BATCH = 20
_TIMED_ROWS = 8


@dataclass(frozen=True)
class Dataset:
    name: str
    fields: Json
    """Of an extraction."""
    inputs: list[str]
    labels: list[Json]


class Client:
    """Starts its server when it is first asked."""

    def __init__(self, model: str, folder: Path, stack: ExitStack) -> None:
        self._model, self._folder, self._stack = model, folder, stack

    @cached_property
    def server(self) -> Server:
        command = strictserve_command(self._model, "--dtype", "float32", *SMALL_MEMORY)
        server = self._stack.enter_context(launch(command, self._folder / "server.log"))
        server.wait_until_up()
        return server

    @cached_property
    def _http(self) -> httpx.Client:
        return self._stack.enter_context(httpx.Client(base_url=f"{self.server.url}/v1", timeout=900))

    def post(self, path: str, **body: Any) -> Any:
        return self._http.post(path, json=body).raise_for_status().json()

    def entries(self, data: Dataset) -> list[Json]:
        path = self._folder / f"{Path(self._model).name}-{data.name}.jsonl"
        entries = [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []
        while batch := data.inputs[len(entries) : len(entries) + _BATCH]:
            entries += self.post("/extractions", **data.fields, inputs=batch)["data"]
            path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
        return entries[: len(data.inputs)]

    def blanks(self, data: Dataset) -> dict[str, Json]:
        entries = self.entries(replace(data, name=f"{data.name}-blank", inputs=list(BLANK_INPUTS)))
        return dict(zip(BLANK_INPUTS, entries, strict=True))

    def seconds(self, work: Callable[[], object]) -> np.ndarray:
        """The server's processor time, and the clock's."""

        def now() -> np.ndarray:
            return np.array([sum(sum(each.cpu_times()[:4]) for each in self.server.processes()), time.monotonic()])

        start = now()
        work()
        return now() - start


def banking(folder: Path, intents: int, most: int | None) -> Dataset:
    with (folder / "banking77.csv").open(encoding="utf-8") as file:
        rows = list(csv.DictReader(file))
    names = list(dict.fromkeys(row["category"] for row in rows))[:intents]
    rows = [row for row in rows if row["category"] in names][:most]
    schema = {"type": "object", "properties": {"intent": {"enum": names}}, "required": ["intent"]}
    fields = {"schema": schema, "instructions": _INSTRUCTIONS, "score_fields": True}
    labels = [{"intent": row["category"]} for row in rows]
    return Dataset(f"banking-{len(names)}", fields, [row["text"] for row in rows], labels)


def slots(folder: Path, cases: int) -> Iterator[Dataset]:
    for task in read_tasks(folder / "slots.jsonl", cases):
        examples = [{"input": each["text"], "value": each["gold"]} for each in task.examples]
        fields: Json = {"schema": task.schema(), "instructions": task.instructions, "examples": examples}
        fields |= {"confidence": True, "max_tokens": 80, "close_on_limit": True}
        yield Dataset(task.name, fields, [each["text"] for each in task.cases], [each["gold"] for each in task.cases])


def under(calibration: Calibration | None, entry: Json) -> Json:
    """The entry as the server gives it under a calibration, for one closed field or for open ones alone."""
    if "field_scores" in entry:
        logprobs = {as_text(each["value"]): math.log(each["probability"]) for each in entry["field_scores"]["/intent"]}
        logprobs = calibration.logprobs("/intent", logprobs) if calibration else logprobs
        best = max(logprobs, key=logprobs.__getitem__)
        return entry | {"value": {"intent": json.loads(best)}, "confidence": {"/intent": math.exp(logprobs[best])}}
    if calibration is None:
        return entry
    values = scalars(entry["value"])
    return entry | {
        "confidence": {at: calibration.confidence(at, each, entry["confidence"][at]) for at, each in values}
    }


def fit(
    entries: Sequence[Json], labels: Sequence[Json | None], blanks: Mapping[str, Json], **options: Any
) -> Calibration:
    """`blanks` has the entry of each input with no content, and `options` are those of a `Sample`."""

    async def ask(inputs: Sequence[int | str], calibration: Calibration) -> list[Json]:
        return [under(calibration, blanks[each] if isinstance(each, str) else entries[each]) for each in inputs]

    sample = Sample(Task.of("", {}, [], {}, True), "{}", labels, "field_scores" in entries[0], **options)
    return asyncio.run(calibrate(sample, ask))[0]


def on_splits(
    sets: Sequence[tuple[Dataset, list[Json]]], blanks: Mapping[str, Json], splits: int, precision: float
) -> list[list[str]]:
    """Half of each set makes the calibrations, and the other half judges them."""
    figures: defaultdict[str, list[float]] = defaultdict(list)
    pooled: defaultdict[str, list[Judged]] = defaultdict(list)
    for split in range(splits):
        judged: defaultdict[str, list[Judged]] = defaultdict(list)
        for data, entries in sets:
            made, held_out = np.array_split(np.random.default_rng(split).permutation(len(entries)), 2)
            sample = [entries[row] for row in made]
            labelled = fit(sample, [data.labels[row] for row in made], blanks, precision=precision)
            unlabelled = {"unlabelled": fit(sample, [None] * len(made), blanks)} if labelled.score_fields else {}
            for name, calibration in {"none": None, **unlabelled, "labelled": labelled}.items():
                rows = [list(judge(under(calibration, entries[row]), data.labels[row])) for row in held_out]
                judged[name] += [each for row in rows for each in row]
            answers = [(under(labelled, entries[row]), data.labels[row]) for row in held_out]
            accepted = [pair for pair in answers if not labelled.review(pair[0]["confidence"])]
            right = sum(entry["value"] == label for entry, label in accepted)
            figures[f"Splits with a threshold for {precision}"].append(labelled.threshold is not None)
            figures["Rows accepted"].append(len(accepted) / len(held_out))
            figures[f"Splits that miss it, at a risk of {labelled.risk}"].append(right < precision * len(accepted))
        for name, values in judged.items():
            figures[f"Accuracy, calibration: {name}"].append(accuracy(values))
            figures[f"Calibration error, calibration: {name}"].append(calibration_error(values))
            pooled[name] += values
    # Chance alone gives a small half a large error, so the halves are also binned together.
    figures |= {f"Calibration error pooled, calibration: {name}": [calibration_error(pooled[name])] for name in pooled}
    return [[name, f"{fmean(values):.3f}"] for name, values in sorted(figures.items())]


def detection(sets: Sequence[tuple[Dataset, list[Json]]]) -> list[str]:
    values = [
        each for data, entries in sets for pair in zip(entries, data.labels, strict=True) for each in judge(*pair)
    ]
    right, wrong = ([each.confidence for each in values if each.is_right == kind] for kind in (True, False))
    area = mannwhitneyu(right, wrong).statistic / len(right) / len(wrong)
    return [f"Area under the ROC curve, {len(values)} values, no calibration", f"{area:.3f}"]


def time_ratios(client: Client, intents: Dataset, open_fields: Dataset, rounds: int) -> Iterator[list[str]]:
    def extract(data: Dataset, inputs: list[str], salt: str, **more: Any) -> None:
        client.post("/extractions", **data.fields | more, inputs=inputs, cache_salt=salt)

    def one_by_one(inputs: list[str], salt: str, as_decisions: bool) -> None:
        choices = [{"value": name} for name in intents.fields["schema"]["properties"]["intent"]["enum"]]
        question = {"type": "choice", "instructions": _INSTRUCTIONS, "choices": choices}
        for text in inputs:
            if as_decisions:
                client.post("/decisions", input=text, questions=[question], cache_salt=salt)
            else:
                extract(intents, [text], salt)

    calibration = client.post("/calibrations", **intents.fields, inputs=intents.inputs[-2:])["calibration"]
    pairs: dict[str, Any] = {
        "With a calibration": (intents, partial(extract, intents), "calibration", None, calibration),
        "With confidence": (open_fields, partial(extract, open_fields), "confidence", False, True),
        "Decisions over score_fields": (intents, one_by_one, "as_decisions", False, True),
    }
    for name, (data, send, option, *settings) in pairs.items():
        totals, salts = np.zeros((2, 2)), [uuid.uuid4().hex for _ in settings]
        runs = [partial(send, salt=salt, **{option: each}) for salt, each in zip(salts, settings, strict=True)]
        for run in runs:
            run(data.inputs[-1:])  # Both start with their instructions in the prefix cache.
        for turn in range(rounds):
            for side in (turn % 2, 1 - turn % 2):
                totals[side] += client.seconds(partial(runs[side], data.inputs[turn * _TIMED_ROWS :][:_TIMED_ROWS]))
        yield [name, *(f"{ratio:.2f}x" for ratio in totals[1] / totals[0])]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a folder with banking77.csv and slots.jsonl")
    parser.add_argument("--model", default=DEFAULT_MODEL)
    parser.add_argument("--scores", type=Path, default=Path("build/confidence"), help="where the answers are kept")
    parser.add_argument("--parts", nargs="+", default=["banking", "slots", "times"], help="(default: %(default)s)")
    parser.add_argument("--intents", type=int, default=77, help="the first so many")
    parser.add_argument("--rows", type=int, help="of Banking77: the first so many (default: all)")
    parser.add_argument("--cases", type=int, default=100, help="of each slot task")
    parser.add_argument("--splits", type=int, default=200)
    parser.add_argument("--precision", type=float, default=0.4)
    parser.add_argument("--rounds", type=int, default=2, help=f"of {_TIMED_ROWS} timed rows")
    options = parser.parse_args()
    options.scores.mkdir(parents=True, exist_ok=True)
    intents = banking(options.data, options.intents, options.rows)
    data = {"banking": [intents], "slots": list(slots(options.data, options.cases))}
    unwind_on_sigterm()
    with ExitStack() as stack:
        client = Client(options.model, options.scores, stack)
        parts = {name: [(each, client.entries(each)) for each in data[name]] for name in data if name in options.parts}
        blanks = client.blanks(intents) if "banking" in parts else {}
        if "times" in options.parts:
            ratios = list(time_ratios(client, intents, data["slots"][0], options.rounds))
            print(table([options.model, "Processor time", "Clock"], ratios), end="\n\n", flush=True)
    for name, sets in parts.items():
        rows = on_splits(sets, blanks, options.splits, options.precision) + (
            [detection(sets)] if name == "slots" else []
        )
        print(table([f"{options.model}, {name}", f"Mean of {options.splits} splits"], rows), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
