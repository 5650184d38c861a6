"""Generates documents, and damages them in the ways that models do. What is left intact is known for each."""

import copy
import json
import random
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

import jsonschema

Json = dict[str, Any]
Path = tuple[str | int, ...]

_NAMES = ["Ada Okafor", "Zoë O'Neill", "李明", 'Sam "Ace" Roy', "Lee, Jr.", "C:\\temp {x}", "True Jones", "a\nb"]
_WORDS = ["bolt", "nut", "washer", "hinge", "valve", "clamp"]


def _object(optional: tuple[str, ...] = (), **properties: Json) -> Json:
    required = [name for name in properties if name not in optional]
    return {"type": "object", "properties": properties, "required": required, "additionalProperties": False}


def _list(items: Json, **more: Any) -> Json:
    return {"type": "array", "items": items, "maxItems": 4, **more}


_TEXT = {"type": "string", "maxLength": 24}
_COUNT = {"type": "integer", "minimum": 1, "maximum": 99}
_FLAG = {"type": "boolean"}
_PRICE = {"type": "number", "minimum": 0, "maximum": 999, "multipleOf": 0.01}
_DATE = {"type": "string", "format": "date"}

SCHEMAS = [
    _object(name=_TEXT, age=_COUNT, role={"enum": ["admin", "editor", "viewer"]}, active=_FLAG, joined=_DATE),
    _object(
        ("note",),
        id={"type": "string", "pattern": "^[A-Z]{2}-[0-9]{3}$"},
        buyer=_object(name=_TEXT, member=_FLAG),
        lines=_list(_object(part=_TEXT, count=_COUNT, price=_PRICE), minItems=1),
        note=_TEXT,
    ),
    _object(
        title=_TEXT,
        tags=_list({"enum": _WORDS}, uniqueItems=True, minItems=1),
        scores=_list(_COUNT, minItems=1),
        due={"anyOf": [_DATE, {"type": "null"}]},
    ),
    _object(
        total=_PRICE,
        payment={
            "oneOf": [
                _object(kind={"const": "card"}, holder=_TEXT, months=_COUNT),
                _object(kind={"const": "transfer"}, bank=_TEXT, urgent=_FLAG),
            ]
        },
    ),
]


@dataclass(frozen=True)
class Case:
    schema: Json
    draft: str
    finish_reason: str
    damage: str
    intact: dict[Path, Any]
    mendable: dict[Path, Any]
    """Values that are damaged but have one reading."""


def valid_cases(count: int, seed: int) -> Iterator[Case]:
    chance = random.Random(seed)
    for number in range(count):
        schema = SCHEMAS[number % len(SCHEMAS)]
        value = _invent(schema, chance)
        yield Case(schema, json.dumps(value, indent=chance.choice([None, 2])), "stop", "none", leaves(value), {})


def damaged_cases(count: int, seed: int) -> Iterator[Case]:
    """Each has one kind of damage in turn, and half of those whose values are damaged have their text damaged too."""
    chance, kinds = random.Random(seed), [*_TO_VALUES, *_TO_TEXT, "cut"]
    for number in range(count):
        kind, schema = kinds[number % len(kinds)], chance.choice(SCHEMAS)
        answer = _invent(schema, chance)
        draft, intact, mendable = copy.deepcopy(answer), leaves(answer), {}
        if kind == "cut":
            yield _cut(schema, answer, chance)
            continue
        if kind in _TO_VALUES and (path := _TO_VALUES[kind](draft, chance)):
            known = intact.pop(path)
            mendable = {path: known} if kind in ("quoted value", "letter case") else {}
        spoil = _TO_TEXT.get(kind) or (chance.choice([*_TO_TEXT.values()]) if chance.random() < 0.5 else json.dumps)
        yield Case(schema, spoil(draft), "stop", kind, intact, mendable)


def leaves(value: Any, path: Path = ()) -> dict[Path, Any]:
    if not isinstance(value, dict | list):
        return {path: value}
    parts = value.items() if isinstance(value, dict) else enumerate(value)
    return {place: leaf for step, part in parts for place, leaf in leaves(part, (*path, step)).items()}


def _invent(schema: Json, chance: random.Random) -> Any:
    if branches := schema.get("oneOf") or schema.get("anyOf"):
        return _invent(chance.choice(branches), chance)
    if "type" not in schema:
        return chance.choice(schema.get("enum") or [schema["const"]])
    if schema["type"] == "object":
        return {name: _invent(member, chance) for name, member in schema["properties"].items()}
    if schema.get("uniqueItems"):
        return chance.sample(_WORDS, chance.randint(1, 3))
    if schema["type"] == "array":
        return [_invent(schema["items"], chance) for _ in range(chance.randint(1, 3))]
    if "format" in schema:
        return f"20{chance.randint(10, 30)}-0{chance.randint(1, 9)}-{chance.randint(10, 28)}"
    if "pattern" in schema:
        return f"{chance.choice(['AB', 'XK'])}-{chance.randint(100, 999)}"
    by_type: Json = {"string": chance.choice(_NAMES + _WORDS), "integer": chance.randint(1, 99), "null": None}
    return (by_type | {"boolean": chance.random() < 0.5, "number": chance.randint(1, 99900) / 100})[schema["type"]]


def _holder(draft: Any, path: Path) -> Any:
    for step in path[:-1]:
        draft = draft[step]
    return draft


def _replacing(suits: Callable[[Path, Any], bool], damaged: Callable[[Any], Any]) -> Callable[..., Path | None]:
    def damage(draft: Json, chance: random.Random) -> Path | None:
        if not (paths := [path for path, value in leaves(draft).items() if suits(path, value)]):
            return _add_key(draft, chance)
        holder = _holder(draft, path := chance.choice(paths))
        holder[path[-1]] = damaged(holder[path[-1]])
        return path

    return damage


def _drop_key(draft: Json, chance: random.Random) -> Path | None:
    path = chance.choice([path for path in leaves(draft) if isinstance(path[-1], str) and path != ("note",)])
    del _holder(draft, path)[path[-1]]
    return path


def _add_key(draft: Json, chance: random.Random) -> Path | None:
    path = chance.choice([path for path in leaves(draft) if isinstance(path[-1], str)])
    _holder(draft, path)["confidence"] = 0.9
    return None


def _cut(schema: Json, answer: Json, chance: random.Random) -> Case:
    """A value is intact if the cut comes after the character that follows it."""
    text = json.dumps(answer)
    length, intact, position = chance.randint(len(text) // 3, len(text) - 1), {}, 0
    for path, value in leaves(answer).items():
        spelled = (f'"{path[-1]}": ' if isinstance(path[-1], str) else "") + json.dumps(value)
        if (position := text.index(spelled, position) + len(spelled)) < length:
            intact[path] = value
    return Case(schema, text[:length], "length", "cut", intact, {})


def _indented(value: Json) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


_TO_VALUES: dict[str, Callable[[Json, random.Random], Path | None]] = {
    "quoted value": _replacing(lambda _, value: isinstance(value, int | float), json.dumps),
    "letter case": _replacing(lambda path, _: bool({"role", "tags", "kind"} & {*path}), str.upper),
    "extra key": _add_key,
    "missing key": _drop_key,
    "wrong type": _replacing(lambda _, value: value is not None, lambda _: {"unknown": True}),
    "out of range": _replacing(lambda _, value: type(value) in (int, float), lambda value: -1 - value),
    "wrong text": _replacing(lambda path, _: bool({"role", "tags", "id", "joined"} & {*path}), lambda _: "pending"),
}
_TO_TEXT: dict[str, Callable[[Json], str]] = {
    "fence": lambda value: f"```json\n{_indented(value)}\n```",
    "prose": lambda value: f"Sure! Here's the record [1], in {{braces}}:\n{json.dumps(value)}\nAnything else?",
    "Python": repr,
    "trailing commas": lambda value: re.sub(r"(\n *[}\]])", r",\1", _indented(value)),
    "bare keys, comments": lambda value: re.sub(r'\n( *)"(\w+)":', r" // next\n\1\2:", _indented(value)),
}


def judge(case: Case, answer: str | None) -> Counter[str]:
    counts = Counter(drafts=1, intact=len(case.intact), mendable=len(case.mendable))
    try:
        value = json.loads(answer or "")
        # As decimals, since in binary 19.99 is no multiple of 0.01.
        exact = [json.loads(text, parse_float=Decimal) for text in (answer or "", json.dumps(case.schema))]
        jsonschema.validate(*exact, format_checker=jsonschema.FormatChecker())
    except (ValueError, jsonschema.ValidationError):
        return counts
    found = {path: json.dumps(leaf) for path, leaf in leaves(value).items()}
    for name, known in (("kept", case.intact), ("mended", case.mendable)):
        counts[name] = sum(found.get(path) == json.dumps(leaf) for path, leaf in known.items())
    return counts + Counter(valid=1)
