"""Picks the most likely combination of scored values that the schema allows, and narrows the form to it."""

import json
from collections.abc import Mapping
from typing import NamedTuple

from strictserve.features.scoring.fields import Path
from strictserve.features.scoring.values import add_constant, as_text, constants_of
from strictserve_grammar.analysis import ROOT, Node, ObjectShape, Property, SchemaIR, prune, satisfiable

Logprobs = Mapping[Path, Mapping[str, float]]
"""For each field, each candidate's logprob."""


class _Choice(NamedTuple):
    loss: float
    """How much logprob it gives up against each field's favourite. A field that is left out gives up none."""
    values: dict[Path, str]


def narrowed(form: SchemaIR, logprobs: Logprobs) -> SchemaIR:
    """A form in which the scored fields are constants, and the rest is as open as they leave it."""
    combiner = _Combiner(form, logprobs)
    nodes = [*form]
    nodes[ROOT] = nodes[combiner.fix(nodes, ROOT, (), combiner.best(ROOT, ()).values)]
    return prune(nodes, satisfiable(nodes))


class _Combiner:
    def __init__(self, form: SchemaIR, logprobs: Logprobs) -> None:
        self._form = form
        self._logprobs = logprobs
        self._scored = {path[:length] for path in logprobs for length in range(len(path) + 1)}
        self._best: dict[tuple[int, Path], _Choice] = {}
        self._fixed: dict[tuple[int, Path], int] = {}

    def best(self, place: int, path: Path) -> _Choice:
        """Alternatives in the form are where fields are tied. Within one, each field is free of the others."""
        if (place, path) not in self._best:
            if (logprobs := self._logprobs.get(path)) is not None:
                value = max(self._texts(place), key=logprobs.__getitem__)
                choice = _Choice(max(logprobs.values()) - logprobs[value], {path: value})
            else:
                choices = [self._best_of(shape, path) for shape in self._form[place].objects] or [_Choice(0, {})]
                choice = min(choices, key=lambda each: (each.loss, -len(each.values)))
            self._best[place, path] = choice
        return self._best[place, path]

    def fix(self, nodes: list[Node], place: int, path: Path, values: dict[Path, str]) -> int:
        """Appends the node as the values leave it, which may be with no value at all, and returns its place."""
        if (place, path) not in self._fixed:
            node = self._form[place]
            if path not in self._logprobs:
                wanted = {each[len(path)] for each in values if each[: len(path)] == path}
                shapes = (self._fix_shape(nodes, shape, path, values, wanted) for shape in node.objects)
                nodes.append(node._replace(objects=tuple(filter(None, shapes))))
            elif values.get(path) in self._texts(place):
                add_constant(nodes, json.loads(values[path]))
            else:
                nodes.append(Node())
            self._fixed[place, path] = len(nodes) - 1
        return self._fixed[place, path]

    def _best_of(self, shape: ObjectShape, path: Path) -> _Choice:
        required: list[_Choice] = []
        optional: list[_Choice] = []
        for name, place, is_required in shape.properties:
            if (*path, name) in self._scored:
                (required if is_required else optional).append(self.best(place, (*path, name)))
        if shape.max_properties is not None:
            room = shape.max_properties - shape.needs_extra - sum(member.required for member in shape.properties)
            optional = sorted(optional, key=lambda choice: (not choice.values, choice.loss))[:room]
        parts = required + optional
        return _Choice(sum(part.loss for part in parts), dict(pair for part in parts for pair in part.values.items()))

    def _fix_shape(
        self, nodes: list[Node], shape: ObjectShape, path: Path, values: dict[Path, str], wanted: set[str]
    ) -> ObjectShape | None:
        if not wanted <= {member.name for member in shape.properties}:
            return None
        members = [
            Property(name, self.fix(nodes, place, (*path, name), values), is_required or name in wanted)
            if (*path, name) in self._scored
            else Property(name, place, is_required)
            for name, place, is_required in shape.properties
        ]
        return shape._replace(properties=tuple(members))

    def _texts(self, place: int) -> list[str]:
        return [as_text(value) for value in constants_of(self._form, place) or ()]
