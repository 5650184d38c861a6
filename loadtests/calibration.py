"""Compares scoring with generation for accuracy and calibration, on generated documents with known answers."""

import argparse
import json
import math
import re
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import httpx
import numpy as np

from loadtests import workloads
from loadtests.driver import whole_request_body
from loadtests.report import table
from loadtests.workloads import Case, Json

_SURE = 0.8
_BINS = 10
_CONCURRENCY = 16
_VALUE = re.compile(r'(?<=": )(?:"[^"]*"|\w+)')


def _leaves(value: Any, pointer: str = "") -> Iterator[tuple[str, Any]]:
    if not isinstance(value, dict):
        yield pointer, value
        return
    for name, member in value.items():
        yield from _leaves(member, f"{pointer}/{name}")


def _generated_probabilities(choice: Json) -> Iterator[float]:
    """For each value, the product over the tokens that touch it."""
    rows = choice["logprobs"]["content"]
    ends = np.cumsum([len(row["token"]) for row in rows])
    for value in _VALUE.finditer(choice["message"]["content"]):
        first, last = np.searchsorted(ends, [value.start() + 1, value.end()])
        yield math.exp(sum(row["logprob"] for row in rows[first : last + 1]))


def _judge(http: httpx.Client, model: str, scored: bool, case: Case) -> list[tuple[float, bool]]:
    """Each field's stated probability, and whether it is right."""
    body = whole_request_body(model, case) | ({"score_fields": True} if scored else {"logprobs": True})
    (choice,) = http.post("/chat/completions", json=body).raise_for_status().json()["choices"]
    answer, truth = dict(_leaves(json.loads(choice["message"]["content"]))), dict(_leaves(case.truth))
    if scored:
        probabilities = [choice["field_scores"][pointer][0]["probability"] for pointer in answer]
    else:
        probabilities = list(_generated_probabilities(choice))
    return [(p, answer[pointer] == truth[pointer]) for p, pointer in zip(probabilities, answer, strict=True)]


def _row(name: str, judged: list[tuple[float, bool]]) -> list[str]:
    stated, right = np.array(judged).T
    bins = np.minimum((stated * _BINS).astype(int), _BINS - 1)
    error = np.abs(np.bincount(bins, stated - right)).sum() / len(judged)
    sure = stated >= _SURE
    when_sure = f"{right[sure].mean():.1%}" if sure.any() else "-"
    brier = np.mean((stated - right) ** 2)
    return [
        name,
        f"{right.mean():.1%}",
        f"{stated.mean():.1%}",
        f"{error:.3f}",
        f"{brier:.3f}",
        f"{sure.mean():.1%}",
        when_sure,
    ]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--url", default="http://127.0.0.1:8000/v1", help="a running strictserve")
    parser.add_argument("--documents", type=int, default=200, help="half flat and half nested")
    options = parser.parse_args()
    cases = [(workloads.flat, workloads.nested)[number % 2](number) for number in range(options.documents)]
    rows = []
    with httpx.Client(base_url=options.url, timeout=900) as http, ThreadPoolExecutor(_CONCURRENCY) as threads:
        model = http.get("/models").raise_for_status().json()["data"][0]["id"]
        for name, scored in (("Scored", True), ("Generated", False)):
            judged = [field for fields in threads.map(partial(_judge, http, model, scored), cases) for field in fields]
            rows.append(_row(name, judged))
    print(f"{model}: {len(judged)} fields of {len(cases)} documents.\n")
    header = ["Fields", "Right", "Mean probability", "Calibration error", "Brier score"]
    print(table([*header, f"At {_SURE} or more", "Right among those"], rows))


if __name__ == "__main__":
    main()
