"""OA-Mine's product titles, whose attributes are to be copied out.

The file holds one `{name, fields, labelled, cases}` a line, where a row is `{text, gold: {field: [value]}}`.
"""

import gzip
import json
from collections.abc import Container, Iterable
from dataclasses import dataclass
from itertools import zip_longest
from pathlib import Path

from loadtests.gold.saved import Json, Request
from strictserve.validation.verbatim import find

EXAMPLES_SHOWN = 4

_INSTRUCTIONS = "Copy from the product title into JSON the attributes that it states."
_MAX_TOKENS = 200
_BATCH = 5


@dataclass(frozen=True)
class Category:
    name: str
    fields: list[str]
    labelled: list[Json]
    """Each is `{input, value}`."""
    cases: dict[str, Json]
    """The same, by an id."""

    def schema(self, verbatim: bool) -> Json:
        field = {"type": "string", "x-verbatim": True} if verbatim else {"type": "string"}
        return {"type": "object", "properties": dict.fromkeys(self.fields, field), "additionalProperties": False}


def read_categories(path: Path, each_category: int) -> list[Category]:
    categories = []
    for line in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        cases = {f"{line['name']} {at}": _example(row) for at, row in enumerate(line["cases"][:each_category])}
        categories.append(Category(line["name"], line["fields"], list(map(_copyable, line["labelled"])), cases))
    return categories


def _example(row: Json) -> Json:
    return {"input": row["text"], "value": {name: values[0].strip() for name, values in row["gold"].items()}}


def _copyable(row: Json) -> Json:
    """A few labels end inside a word, as "500" of "500mg" does. No example under `x-verbatim` may have those."""
    example = _example(row)
    return example | {"value": {name: each for name, each in example["value"].items() if find(each, [row["text"]])}}


def in_turns(requests: Iterable[list[Request]]) -> list[Request]:
    """The kinds of product take turns, so a run that stops early has about as many of each."""
    return [request for turn in zip_longest(*requests) for request in turn if request]


def extractions(category: Category, answered: Container[str], nearest: bool) -> list[Request]:
    body: Json = {"schema": category.schema(verbatim=True), "instructions": _INSTRUCTIONS, "max_tokens": _MAX_TOKENS}
    if nearest:
        body |= {"examples": category.labelled, "nearest_examples": EXAMPLES_SHOWN}
    else:
        body |= {"examples": category.labelled[:EXAMPLES_SHOWN]}
    ids = [each for each in category.cases if each not in answered]
    batches = [ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH)]
    return [
        Request(
            batch,
            "/v1/extractions",
            body | {"inputs": [category.cases[each]["input"] for each in batch]},
            lambda reply: [entry.get("value") for entry in reply["data"]],
        )
        for batch in batches
    ]


def chats(category: Category, answered: Container[str]) -> list[Request]:
    """For stock vLLM, which shows the model no schema itself: the prompt of an extraction with fixed examples."""
    schema = category.schema(verbatim=False)
    system = f"Answer with JSON that follows this JSON Schema:\n{json.dumps(schema)}\n\n{_INSTRUCTIONS}"
    turns = [{"role": "system", "content": system}]
    for example in category.labelled[:EXAMPLES_SHOWN]:
        answer = json.dumps(example["value"], ensure_ascii=False)
        turns += [{"role": "user", "content": example["input"]}, {"role": "assistant", "content": answer}]
    body: Json = {"max_tokens": _MAX_TOKENS}
    body |= {"response_format": {"type": "json_schema", "json_schema": {"name": "product", "schema": schema}}}
    return [
        Request(
            [case_id],
            "/v1/chat/completions",
            body | {"messages": [*turns, {"role": "user", "content": case["input"]}]},
            _read_chat,
        )
        for case_id, case in category.cases.items()
        if case_id not in answered
    ]


def _read_chat(reply: Json) -> list[Json | None]:
    (choice,) = reply["choices"]
    return [json.loads(choice["message"]["content"], strict=False) if choice["finish_reason"] == "stop" else None]
