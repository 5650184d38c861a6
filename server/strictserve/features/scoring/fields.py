"""Finds a schema's closed fields: the places, reached through objects, whose values can be listed."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import reduce
from typing import Any
from urllib.parse import unquote

from strictserve.features.scoring.values import as_text, constants_of
from strictserve_grammar.analysis import ROOT, ObjectShape, SchemaIR, below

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
    return _Search(schema, form).fields((), [ROOT], [schema], frozenset())


class _Search:
    def __init__(self, schema: Any, form: SchemaIR) -> None:
        self._schema = schema
        self._form = form

    def fields(
        self, path: Path, places: list[int], stated: list[Any], above: frozenset[ObjectShape]
    ) -> Iterator[Field]:
        """`places` are the nodes that the path may lead to, and `stated` the subschemas that speak of it."""
        nodes = [self._form[place] for place in places]
        shapes = [shape for node in nodes for shape in node.objects]
        if not above.isdisjoint(shapes):
            return  # A recursive value is generated.
        stated = list(self._unfolded(stated))
        # The form cannot tell an enum of objects from nested fields, but the schema can.
        is_listed = any("enum" in each or "const" in each for each in stated)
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
            inner = [each["properties"].get(name) for each in stated if isinstance(each.get("properties"), dict)]
            yield from self.fields((*path, name), list(children), inner, above)

    def _unfolded(self, schemas: list[Any]) -> Iterator[dict[str, Any]]:
        seen: set[int] = set()
        pending = list(schemas)
        while pending:
            schema = pending.pop()
            if not isinstance(schema, dict) or id(schema) in seen:
                continue
            seen.add(id(schema))
            yield schema
            pending += [self._target(schema.get("$ref")), schema.get("then"), schema.get("else")]
            for keyword in ("allOf", "anyOf", "oneOf"):
                pending += schema[keyword] if isinstance(schema.get(keyword), list) else ()

    def _target(self, reference: Any) -> Any:
        if not (isinstance(reference, str) and reference.startswith("#/")):
            return None
        target = self._schema
        for step in unquote(reference).split("/")[1:]:
            members = {str(place): item for place, item in enumerate(target)} if isinstance(target, list) else target
            target = members.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(members, dict) else None
        return target
