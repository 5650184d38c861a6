"""What kinds of value a schema allows at each place. It is the schema's IR without its patterns and bounds."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

Path = tuple[str | int, ...]
Kind = Literal["null", "boolean", "number", "listed", "patterned", "free", "verbatim", "array", "object"]
"""A string is `listed` in an enum, `patterned` by a pattern, format or length, `free`, or `verbatim`."""

STRING_KINDS = frozenset({"listed", "patterned", "free", "verbatim"})


class ObjectType(NamedTuple):
    members: Mapping[str, tuple[int, bool]]
    """Each listed key's type, and whether the key is required."""
    others: tuple[int, ...]


class ArrayType(NamedTuple):
    prefix: tuple[int, ...]
    others: tuple[int, ...]


class ValueType(NamedTuple):
    """It names other types by their index in the table."""

    kinds: frozenset[Kind]
    is_closed: bool
    """The model only picks here: an enum's member, a boolean or one of a few numbers. It cannot pick null."""
    words: tuple[str, ...] = ()
    """The listed strings."""
    objects: tuple[ObjectType, ...] = ()
    arrays: tuple[ArrayType, ...] = ()


TypeTable = tuple[ValueType, ...]
"""One schema's types. The first is the whole document's."""


@dataclass(frozen=True)
class Expected:
    """What may stand at one place, in any branch of a union."""

    kinds: frozenset[Kind]
    words: tuple[str, ...] = ()
    is_optional: bool = False
    is_closed: bool = False


def expected_at(tables: Sequence[TypeTable], path: Path) -> Expected:
    found = [(table[index], is_optional) for table in tables for index, is_optional in _types_at(table, path)]
    return Expected(
        frozenset(kind for each, _ in found for kind in each.kinds),
        tuple(word for each, _ in found for word in each.words),
        any(is_optional for _, is_optional in found),
        all(each.is_closed and not is_optional for each, is_optional in found),
    )


def _types_at(table: TypeTable, path: Path) -> set[tuple[int, bool]]:
    found = {(0, False)}
    for step in path:
        parents, found = [table[index] for index, _ in found], set()
        if isinstance(step, int):
            for prefix, others in (array for parent in parents for array in parent.arrays):
                found.update((index, False) for index in prefix[step : step + 1] or others)
            continue
        for members, others in (shape for parent in parents for shape in parent.objects):
            listed = members.get(step)
            found.update([(listed[0], not listed[1])] if listed else ((index, True) for index in others))
    return found


def open_keys(tables: Sequence[TypeTable]) -> list[str]:
    """The keys that may be left out, or whose value is more than a pick."""
    return sorted(
        {
            key
            for table in tables
            for each in table
            for shape in each.objects
            for key, (index, is_required) in shape.members.items()
            if not (is_required and table[index].is_closed)
        }
    )


def folded(text: str) -> str:
    """The text without its case, spaces, hyphens and underscores."""
    return "".join(text.casefold().replace("-", " ").replace("_", " ").split())


def estimate_bytes(tables: Sequence[TypeTable]) -> int:
    def texts(each: ValueType) -> list[str]:
        return [*each.words, *(key for shape in each.objects for key in shape.members)]

    return sum(400 + sum(120 + len(text) for text in texts(each)) for table in tables for each in table)
