"""Small tasks that even a 135M model can do, and the habits in which earlier turns show it their answers."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]
STRING = {"type": "string"}
INTEGER = {"type": "integer"}


def record(*required: str, **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(required), "additionalProperties": False}


def _reversed(value: Any) -> Any:
    return {key: _reversed(value[key]) for key in reversed(value)} if isinstance(value, dict) else value


def _a_line_a_key(value: Json) -> str:
    return "{\n" + ",\n".join(f'  "{key}": {json.dumps(value[key], ensure_ascii=False)}' for key in value) + "\n}"


HABITS: dict[str, Callable[[Json], str] | None] = {
    "spaced": lambda value: json.dumps(value, ensure_ascii=False),
    "indented": lambda value: json.dumps(value, ensure_ascii=False, indent=2),
    "a line for each key": _a_line_a_key,
    "compact": lambda value: json.dumps(value, ensure_ascii=False, separators=(",", ":")),
    "reversed keys": lambda value: json.dumps(_reversed(value), ensure_ascii=False),
    "escapes": lambda value: json.dumps(value).replace("/", "\\/"),
    "fenced": lambda value: f"```json\n{json.dumps(value, ensure_ascii=False, indent=4)}\n```",
    "none": None,
}


@dataclass(frozen=True)
class Task:
    instructions: str
    schema: Json
    examples: list[tuple[str, Json]]
    texts: list[str]

    def messages(self, habit: str, text: str) -> list[Json]:
        if (spell := HABITS[habit]) is None:
            return [{"role": "user", "content": f"{text}\n{self.instructions} Answer with JSON only."}]
        turns = [{"role": "system", "content": self.instructions}]
        for shown, value in self.examples:
            turns += [{"role": "user", "content": shown}, {"role": "assistant", "content": spell(value)}]
        return [*turns, {"role": "user", "content": text}]


TASKS = {
    "required": Task(
        'Give the person\'s "name" and "age".',
        record("name", "age", name=STRING, age=INTEGER),
        [("Zoé is 31.", {"name": "Zoé", "age": 31}), ("At 58, André retired.", {"name": "André", "age": 58})],
        ["Chloé turned 12.", "Omar is 44 years old.", "René, 67, won.", "At 19, Lena moved.", "José is 5."],
    ),
    "list": Task(
        'List the text\'s "cities".',
        record("cities", cities={"type": "array", "items": STRING}),
        [("From Orléans to Rome.", {"cities": ["Orléans", "Rome"]}), ("I love Montréal.", {"cities": ["Montréal"]})],
        ["Oslo, Paris and Lima.", "We left Québec for Boston.", "Rain in Cairo.", "Bern or Kyoto?", "Visit Mérida."],
    ),
    "optional": Task(
        'Give the "path" and the "lines", with their "start" and "end".',
        record(lines=record(end=INTEGER, start=INTEGER), path=STRING),
        [
            ("Show src/a.py from 2 to 7.", {"path": "src/a.py", "lines": {"start": 2, "end": 7}}),
            ("Show doc/b.md from line 5.", {"path": "doc/b.md", "lines": {"start": 5}}),
        ],
        [
            *("Show lib/c.js from 3 to 9.", "Show app/d.go from line 8.", "Lines 1 to 4 of etc/hosts."),
            *("Show x/y.c from 10 to 25.", "Open web/e.css at line 6."),
        ],
    ),
    "closed": Task(
        'Give the review\'s "mood", "good" or "bad", and whether it names a "refund", true or false.',
        record("mood", "refund", mood={"enum": ["good", "bad"]}, refund={"type": "boolean"}),
        [("Lovely!", {"mood": "good", "refund": False}), ("Awful, refund me.", {"mood": "bad", "refund": True})],
        ["Great value.", "Broken. I want a refund.", "Dull and slow.", "Best ever.", "Fine, but refund the fee."],
    ),
    "map": Task(
        'Give the "order" as an object of items and their counts.',
        record("order", order={"type": "object", "properties": {}}),
        [("2 cafés and 1 tea", {"order": {"café": 2, "tea": 1}}), ("3 buns", {"order": {"bun": 3}})],
        ["4 eggs and 2 cafés", "5 pears", "1 soup and 6 rolls", "2 crêpes", "7 figs and 3 plums"],
    ),
}


@dataclass(frozen=True)
class TypedValue:
    kind: str
    text: str
    written: str
    meant: Any
    """A number, or the start of a string."""

    @property
    def schema(self) -> Json:
        return {"type": "number"} if self.kind == "total" else {"type": "string", "format": self.kind}

    def is_kept(self, value: Any) -> bool:
        return str(value).startswith(self.meant) if isinstance(self.meant, str) else bool(value == self.meant)


def _typed(kind: str, sentences: list[str], meanings: Json) -> list[TypedValue]:
    return [
        TypedValue(kind, sentences[place % len(sentences)].format(written), written, meant)
        for place, (written, meant) in enumerate(meanings.items())
    ]


_DATES = {
    "3 March 2021": "2021-03-03",
    "28 October 1998": "1998-10-28",
    "June 9, 2015": "2015-06-09",
    "Dec 31, 2007": "2007-12-31",
    "17/08/2020": "2020-08-17",
    "11/23/2016": "2016-11-23",
    "30.01.2024": "2024-01-30",
    "05/06/2018": "2018-0",
    "21st April 1987": "1987-04-21",
    "19-Sep-2011": "2011-09-19",
    "2022-02-14": "2022-02-14",
    "2013/07/26": "2013-07-26",
    "8 février 2009": "2009-02-08",
    "16. Mai 2003": "2003-05-16",
    "Monday, 20 November 2017": "2017-11-20",
    "August 2nd, 1975": "1975-08-02",
    "13/4/25": "2025-04-13",
    "22 de enero de 2012": "2012-01-22",
    "1 Jan 2000": "2000-01-01",
    "September 27 2026": "2026-09-27",
}
_TIMES = {"3:30 PM": "15:30", "9am": "09:00", "7:05 pm": "19:05", "18h45": "18:45", "8:15 a.m.": "08:15"}
_TOTALS = {
    "7,25 EUR": 7.25,
    "$1,480.50": 1480.5,
    "2.399,90 €": 2399.9,
    "48,90 €": 48.9,
    "£12,000": 12000,
    "$6.75": 6.75,
}
TYPED_VALUES = [
    *_typed("date", ["Delivered on {}.", "The lease began {}.", "Invoice date: {}"], _DATES),
    *_typed("time", ["We meet at {}.", "Doors open at {}."], _TIMES),
    *_typed("total", ["Total: {}", "You owe {} in all."], _TOTALS),
]
