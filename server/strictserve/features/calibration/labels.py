"""Compares answers with their labels. A label is the right answer, in which a missing key counts as null."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from typing import Any

from strictserve.core.errors import ApiError
from strictserve.core.pointers import field_of, is_within, scalars, stripped, value_at
from strictserve.features.scoring.values import as_text, comparable

Entry = Mapping[str, Any]
"""One input's result, as an extraction gives it."""

_MAX_NAMED_FAULTS = 100


@dataclass(frozen=True)
class Judged:
    """One value of an answer."""

    pointer: str
    value: Any
    label: Any
    is_right: bool
    confidence: float
    is_scored: bool


def label_key(value: Any) -> str:
    """The same for a label and each answer that matches it. The spaces around a string do not count."""
    return comparable(stripped(value))


def scores_by_field(entries: Sequence[Entry]) -> dict[str, dict[int, list[dict[str, Any]]]]:
    """Each scored field's candidates, by row. An answer that was merged from parts may lack a field."""
    fields: dict[str, dict[int, list[dict[str, Any]]]] = {}
    for row, entry in enumerate(entries):
        for pointer, scores in entry.get("field_scores", {}).items():
            fields.setdefault(pointer, {})[row] = scores
    return fields


def require_possible(labels: Sequence[Any], entry: Entry) -> None:
    """Refuses all labels that no answer like this one could match. Their errors would pass for the model's."""
    fields = {
        pointer: {label_key(each["value"]): as_text(each["value"]) for each in scores}
        for pointer, scores in entry.get("field_scores", {}).items()
    }

    def faults(label: Any) -> Iterator[str]:
        if isinstance(entry["value"], dict) and not isinstance(label, dict):
            yield f"is {as_text(label)}, but a label is a whole answer, and this one is an object."
        for pointer, candidates in fields.items():
            if (value := value_at(label, pointer)) is not None and label_key(value) not in candidates:
                close = get_close_matches(as_text(value), candidates.values(), n=1)
                hint = f" Did you mean {close[0]}?" if close else ""
                where = f" at {pointer}" if pointer else ""
                yield f"has {as_text(value)}{where}, which the schema does not allow.{hint}"

    found = ((index, fault) for index, label in enumerate(labels) if label is not None for fault in faults(label))
    if named := list(islice(found, _MAX_NAMED_FAULTS + 1)):
        lines = [f"labels[{index}] {fault}" for index, fault in named[:_MAX_NAMED_FAULTS]]
        lines += ["There are more."] * (len(named) > _MAX_NAMED_FAULTS)
        raise ApiError("\n".join(lines), param=f"labels[{named[0][0]}]", code="invalid_label")


def unlabelled_fields(labels: Sequence[Any], entries: Sequence[Entry]) -> list[str]:
    """Fields that every answer fills and no label has, such as a summary beside a labelled category."""
    stated = {field_of(pointer) for label in labels if label is not None for pointer, _ in scalars(label)}
    filled = Counter(
        field
        for entry in entries
        for field in {field_of(pointer) for pointer, value in scalars(entry["value"]) if value is not None}
    )

    def is_stated(field: str) -> bool:
        # An empty list in a label says that no item is right.
        array = field.partition("/*")[0]
        has_array = array != field and any(value_at(label, array) == [] for label in labels)
        return has_array or any(is_within(field, each) for each in stated)

    return sorted(field for field, count in filled.items() if count == len(entries) and not is_stated(field))


def judge(entry: Entry, label: Any) -> Iterator[Judged]:
    scored = entry.get("field_scores", {})
    for pointer, value in scalars(entry["value"]):
        is_scored = any(is_within(pointer, field) for field in scored)
        is_right = _holds(label, pointer, value)
        yield Judged(pointer, value, value_at(label, pointer), is_right, entry["confidence"].get(pointer, 0), is_scored)


def left_out(entry: Entry, label: Any) -> list[tuple[str, Any]]:
    """The label's values that the answer lacks. They make a row wrong even if all that it has is right."""
    return [(at, value) for at, value in scalars(label) if value is not None and not _holds(entry["value"], at, value)]


def _holds(document: Any, pointer: str, value: Any) -> bool:
    """A list of plain values may come in any order."""
    siblings = value_at(document, pointer.rpartition("/")[0]) if pointer else None
    options = siblings if isinstance(siblings, list) else [value_at(document, pointer)]
    return label_key(value) in map(label_key, options)
