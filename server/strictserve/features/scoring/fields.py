"""Finds a schema's closed fields: the places, reached through objects, whose values can be listed."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import reduce
from typing import Any

from strictserve.features.scoring.values import as_text, constants_of
from strictserve_grammar.analysis import ROOT, Location, ObjectShape, References, SchemaIR, below

Path = tuple[str, ...]


@dataclass(frozen=True)
class Field:
    path: Path
    candidates: tuple[str, ...]
    """Each as JSON text."""

    @property
    def pointer(self) -> str:
        return reduce(below, self.path, "")

    @property
    def characters(self) -> int:
        return len(self._opening()) * len(self.candidates) + sum(map(len, self.candidates))

    def texts(self) -> list[str]:
        """For each candidate, the text whose tokens are scored."""
        opening, ending = self._opening(), "," if self.path else ""
        return [opening + candidate + ending for candidate in self.candidates]

    def _opening(self) -> str:
        return "".join(f"{{{as_text(name)}: " for name in self.path)


def closed_fields(schema: Any, form: SchemaIR) -> Iterator[Field]:
    """In the schema's order. References can multiply fields past counting, so take no more than you need."""
    references = References(schema)
    return _Search(references, form).fields((), [ROOT], [references.root], frozenset())


class _Search:
    def __init__(self, references: References, form: SchemaIR) -> None:
        self._references = references
        self._form = form

    def fields(
        self, path: Path, places: list[int], stated: list[Location], above: frozenset[ObjectShape]
    ) -> Iterator[Field]:
        """`places` are the nodes that the path may lead to, and `stated` the subschemas that speak of it."""
        nodes = [self._form[place] for place in places]
        shapes = [shape for node in nodes for shape in node.objects]
        if not above.isdisjoint(shapes):
            return  # A recursive value is generated.
        stated = list(self._unfolded(stated))
        # The form cannot tell an enum of objects from nested fields, but the schema can.
        is_listed = any("enum" in each.schema or "const" in each.schema for each in stated)
        if is_listed or not shapes:
            values = [constants_of(self._form, place) for place in places]
            if None not in values:
                yield Field(path, tuple(dict.fromkeys(as_text(value) for each in values for value in each or ())))
                return

        members: dict[str, dict[int, None]] = {}
        for shape in shapes:
            for member in shape.properties:
                members.setdefault(member.name, {})[member.value] = None
        above |= set(shapes)
        for name, children in members.items():
            inner = [
                each.child("properties").child(name) for each in stated if name in _members(each, "properties", dict)
            ]
            yield from self.fields((*path, name), list(children), inner, above)

    def _unfolded(self, locations: list[Location]) -> Iterator[Location]:
        seen: set[str] = set()
        pending = list(locations)
        while pending:
            schema, pointer, resource = location = pending.pop()
            if not isinstance(schema, dict) or pointer in seen:
                continue
            seen.add(pointer)
            yield location
            if isinstance(schema.get("$ref"), str):
                with suppress(LookupError):  # The compiler has refused any that matters.
                    pending.append(self._references.resolve(schema["$ref"], resource))
            pending += [location.child(keyword) for keyword in ("then", "else") if keyword in schema]
            for keyword in ("allOf", "anyOf", "oneOf"):
                pending += [location.child(keyword).child(at) for at in range(len(_members(location, keyword, list)))]


def _members(location: Location, keyword: str, kind: type) -> Any:
    return value if isinstance(value := location.schema.get(keyword), kind) else ()
