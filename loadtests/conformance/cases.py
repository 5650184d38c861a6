"""Reads the public test data: MaskBench files of JSONSchemaBench, and the JSON Schema Test Suite."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_SUITE_DRAFTS = {
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}


class Case(NamedTuple):
    """Each instance is its JSON text, and whether it is valid."""

    name: str
    schema: Any
    instances: list[tuple[str, bool]]


def bench_cases(path: Path) -> Iterator[Case]:
    with gzip.open(path) as lines:
        for line in lines:
            record = json.loads(line)
            yield _case(record["name"], record["schema"], record["tests"])


def suite_cases(directory: Path) -> Iterator[Case]:
    """The optional tests are included."""
    for draft, uri in _SUITE_DRAFTS.items():
        for path in sorted((directory / draft).rglob("*.json")):
            for group in json.loads(path.read_bytes()):
                schema = {"$schema": uri} | group["schema"] if isinstance(group["schema"], dict) else group["schema"]
                yield _case(f"{path.relative_to(directory)}: {group['description']}", schema, group["tests"])


def _case(name: str, schema: Any, tests: list[dict[str, Any]]) -> Case:
    return Case(name, schema, [(json.dumps(test["data"], ensure_ascii=False), test["valid"]) for test in tests])
