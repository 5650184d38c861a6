"""BFCL's tool-calling cases, and whether an answer's calls are the gold ones.

The file holds one `{id, kind, messages, tools, gold}` a line. `gold` lists the calls, and each argument there lists
its allowed values, of which "" means that it may be left out.
"""

import gzip
import json
import re
from collections import defaultdict
from collections.abc import Iterable
from itertools import permutations
from pathlib import Path
from random import Random
from typing import Any

from loadtests.gold.saved import Json, Request

_MAX_TOKENS = 320
_IGNORED_IN_STRINGS = re.compile(r"[ ,./\-_*^]")


def read_cases(path: Path, each_kind: int) -> list[Json]:
    """A seeded draw. The kinds take turns, so a run that stops early has as many of each."""
    kinds = defaultdict(list)
    for case in map(json.loads, gzip.decompress(path.read_bytes()).splitlines()):
        kinds[case["kind"]].append(case)
    for cases in kinds.values():
        Random(0).shuffle(cases)
    return [case for turn in list(zip(*kinds.values(), strict=False))[:each_kind] for case in turn]


def requests_for(cases: Iterable[Json]) -> list[Request]:
    return [
        Request(
            [case["id"]],
            "/v1/chat/completions",
            {"messages": case["messages"], "tools": case["tools"], "max_tokens": _MAX_TOKENS},
            _read_reply,
        )
        for case in cases
    ]


def _read_reply(reply: Json) -> list[Json]:
    (choice,) = reply["choices"]
    calls = [call["function"] for call in choice["message"].get("tool_calls") or []]
    answer = {"calls": calls, "content": choice["message"].get("content"), "finish_reason": choice["finish_reason"]}
    return [answer | {"prompt_tokens": reply["usage"]["prompt_tokens"]}]


def is_right(case: Json, answer: Json) -> bool:
    """The calls may come in any order."""
    try:
        calls = [(call["name"], json.loads(call["arguments"])) for call in answer["calls"]]
    except ValueError:
        return False
    return len(calls) == len(case["gold"]) and any(
        all(
            name == gold["name"] and _object_fits(arguments, gold["arguments"])
            for (name, arguments), gold in zip(order, case["gold"], strict=True)
        )
        for order in permutations(calls)
    )


def _object_fits(given: Any, allowed: Json) -> bool:
    if not isinstance(given, dict) or given.keys() - allowed.keys():
        return False
    return all(
        any(_fits(given[name], value) for value in values) if name in given else "" in values
        for name, values in allowed.items()
    )


def _fits(given: Any, gold: Any) -> bool:
    if isinstance(gold, dict):
        return _object_fits(given, {name: each if isinstance(each, list) else [each] for name, each in gold.items()})
    if isinstance(gold, list):
        return isinstance(given, list) and len(given) == len(gold) and all(map(_fits, given, gold))
    if isinstance(gold, str):
        return isinstance(given, str) and _plain(given) == _plain(gold)
    return bool(given == gold) and isinstance(given, bool) == isinstance(gold, bool)


def _plain(text: str) -> str:
    return _IGNORED_IN_STRINGS.sub("", text).lower().replace("'", '"')
