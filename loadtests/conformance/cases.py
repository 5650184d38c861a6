"""Reads the public test data: MaskBench files of JSONSchemaBench, and the JSON Schema Test Suite."""

import gzip
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from strictserve_grammar import Vocabulary

_SUITE_DRAFTS = {
    "draft7": "http://json-schema.org/draft-07/schema#",
    "draft2020-12": "https://json-schema.org/draft/2020-12/schema",
}


class Case(NamedTuple):
    """Each instance is a value, and whether it is valid."""

    name: str
    schema: Any
    instances: list[tuple[Any, bool]]

    def tokenize(self, vocabulary: Vocabulary, layout: dict[str, Any]) -> list[tuple[list[int], bool]]:
        """`layout` holds arguments of `json.dumps`."""
        layout = {"ensure_ascii": False, **layout}
        texts = ((json.dumps(value, **layout), valid) for value, valid in self.instances)
        end = vocabulary.end_tokens[0]
        return [([*vocabulary.encode(text.encode(errors="surrogatepass")), end], valid) for text, valid in texts]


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


def spread(cases: list[Case], count: int | None) -> list[Case]:
    if count is None or count >= len(cases):
        return cases
    return [cases[position * len(cases) // count] for position in range(count)]


def _case(name: str, schema: Any, tests: list[dict[str, Any]]) -> Case:
    return Case(name, schema, [(test["data"], test["valid"]) for test in tests])
