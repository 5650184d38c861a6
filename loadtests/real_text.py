"""Workloads whose text no template made. The data is public, and is read from a folder that the caller names."""

import argparse
import gzip
import json
import random
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jsonschema

from loadtests.workloads import Case, Json, Workload, record

FILES = {"products": "products.jsonl.gz", "bfcl": "bfcl.jsonl.gz"}

_EXAMPLES = 3


def add_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--data", type=Path, metavar="FOLDER", help=f"holds {' and '.join(FILES.values())}")


def from_options(parser: argparse.ArgumentParser, options: argparse.Namespace) -> dict[str, Workload]:
    """The workloads in `--data`. It ends the program if `--workloads` names one that cannot be read."""
    if not options.data and (wanted := [name for name in options.workloads or () if name in FILES]):
        parser.error(f"the workload {wanted[0]} needs --data, a folder that holds {FILES[wanted[0]]}")
    try:
        return read_workloads(options.data) if options.data else {}
    except OSError as error:
        parser.error(f"cannot read --data: {error}")


def read_workloads(folder: Path) -> dict[str, Workload]:
    readers = {"products": _products, "bfcl": _tool_calls}
    workloads = {}
    for name, file in FILES.items():
        with gzip.open(folder / file, "rt", encoding="utf-8") as lines:
            workloads[name] = in_laps([case for line in lines for case in readers[name](json.loads(line))])
    return workloads


def in_laps(cases: list[Case]) -> Workload:
    """Goes round the cases. Each lap has a salt of its own, so that no cache or draft knows a case that comes again."""
    shuffled = random.Random(0).sample(cases, len(cases))

    def case(number: int) -> Case:
        lap, place = divmod(number, len(shuffled))
        return replace(shuffled[place], cache_salt=f"lap {lap}")

    return case


def _products(kind: Json) -> Iterator[Case]:
    """A product's title to its attributes, most of which are null."""

    def attributes(row: Json) -> Json:
        return {field: row["gold"].get(field, [None])[0] for field in kind["fields"]}

    schema = record(**{field: {"type": ["string", "null"]} for field in kind["fields"]})
    examples = (
        f"{row['text']}\n{json.dumps(attributes(row), ensure_ascii=False)}" for row in kind["labelled"][:_EXAMPLES]
    )
    task = "Copy the product's attributes from its title into JSON, with null for those that the title does not give."
    instructions = "\n\n".join([f"{task} For example:", *examples])
    for row in [*kind["labelled"][_EXAMPLES:], *kind["cases"]]:
        yield Case(instructions, row["text"], schema, 300, attributes(row))


def _tool_calls(row: Json) -> Iterator[Case]:
    """Cases that expect no call are left out, and so are the few whose gold arguments break their own schema."""
    schemas = {tool["function"]["name"]: tool["function"]["parameters"] for tool in row["tools"]}
    calls = [
        {"name": call["name"], "arguments": _first_choices(call["arguments"], schemas[call["name"]])}
        for call in row["gold"] or ()
    ]
    if calls and all(
        jsonschema.Draft202012Validator(schemas[call["name"]]).is_valid(call["arguments"]) for call in calls
    ):
        yield Case("", row["messages"][-1]["content"], None, 400, {"calls": calls}, tools=tuple(row["tools"]))


def _first_choices(gold: Any, schema: Json) -> Any:
    """The gold lists the allowed values of each key, where an empty string means that it may be left out."""
    if isinstance(gold, list):
        return [_first_choices(item, schema.get("items", {})) for item in gold]
    if not isinstance(gold, dict):
        return gold
    properties = schema.get("properties") or {name: {} for name in gold}
    chosen = {name: values[0] for name, values in gold.items() if values and values[0] != ""}
    return {name: _first_choices(chosen[name], field) for name, field in properties.items() if name in chosen}
