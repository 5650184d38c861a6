"""Slot-filling tasks with gold values, and micro F1 on them.

A file holds one `{name, fields, examples, cases}` a line, where an example and a case are `{text, gold}`.
"""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Task:
    name: str
    fields: list[str]
    examples: list[Json]
    cases: list[Json]

    @property
    def instructions(self) -> str:
        return f"Copy from the text into JSON those of these fields that it states: {', '.join(self.fields)}."

    def schema(self, **keywords: Any) -> Json:
        """Every field is an optional string, with these keywords."""
        properties = {name: {"type": "string", **keywords} for name in self.fields}
        return {"type": "object", "properties": properties, "additionalProperties": False}

    def messages(self, text: str) -> list[Json]:
        turns = [{"role": "system", "content": self.instructions}]
        for example in self.examples:
            answer = json.dumps(example["gold"], ensure_ascii=False)
            turns += [{"role": "user", "content": example["text"]}, {"role": "assistant", "content": answer}]
        return [*turns, {"role": "user", "content": text}]


def read_tasks(path: Path, cases: int | None = None) -> list[Task]:
    """With the first so many cases of each."""
    rows = map(json.loads, path.read_text(encoding="utf-8").splitlines())
    return [Task(row["name"], row["fields"], row["examples"], row["cases"][:cases]) for row in rows]


def micro_f1(pairs: Iterable[tuple[Json | None, Json]]) -> float:
    """Of answers beside their gold values. A slot is right if its text is, whatever its case. None is no answer."""
    slots = [(_slots(answer or {}), _slots(gold)) for answer, gold in pairs]
    total = sum(len(found) + len(gold) for found, gold in slots)
    return 2 * sum(len(found & gold) for found, gold in slots) / total if total else 1.0


def _slots(values: Json) -> set[tuple[str, str]]:
    return {(name, str(value).strip().casefold()) for name, value in values.items() if value not in (None, "")}
