"""Fits an original's value to a form, by the alternatives that keep the most of it."""

import json
import re
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, reduce
from typing import Any

from strictserve.features.scoring.values import constants_of
from strictserve.features.upstream.repair.arrays import fit_array
from strictserve.features.upstream.repair.changes import Action, Change
from strictserve.features.upstream.repair.fits import Fit, Hole, Kept, Score, score_of, total
from strictserve.features.upstream.repair.objects import fit_object
from strictserve.features.upstream.repair.readings import as_written, readings, takes
from strictserve.features.upstream.repair.values import Cut, Either, Numeral, Unreadable, identity, spell
from strictserve_grammar.analysis import ANYTHING, Node, SchemaIR, StringSet, concat, derive, literal

_SHOWN_OF_A_CUT_STRING = 200
_LONGEST_OPTIONS = 600


class Fitter:
    def __init__(self, form: SchemaIR, rejected: Collection[str] | None) -> None:
        """`rejected` are the strings that the validator rejects. With None, it keeps nothing that is in doubt."""
        self.form = form
        self.is_wary = rejected is None
        self._rejected = rejected
        self._known: dict[tuple[int, int, bool], tuple[Any, Fit]] = {}
        self._only_value = cache(self._find_only_value)

    def fit(self, value: Any, place: int, pointer: str, may_reshape: bool = True) -> Fit:
        if not isinstance(value, dict | list):
            return self._best(value, place, pointer, may_reshape)
        # Alternatives share their parts. The value is held so that its id stays its own.
        if (key := (id(value), place, may_reshape)) not in self._known:
            self._known[key] = value, self._best(value, place, pointer, may_reshape)
        return self._known[key][1]

    def hole(self, place: int, change: Change) -> Fit:
        """Or the value itself, if the schema leaves one only."""
        if only := self._only_value(place):
            return Kept(only[0], score=Score(changes=-1), changes=[change])
        return Hole(place, score=Score(holes=-1, changes=-1), changes=[change])

    def one_of(self, fits: list[Fit], place: int, change: Change) -> Fit:
        """The best. Among equals the model chooses, and where it cannot, the last counts, as for JSON's parsers."""
        best = max(reversed(fits), key=score_of)
        if best.is_whole:
            equals = (fit.value() for fit in fits if fit.score == best.score)
            options = list({identity(value): value for value in equals}.values())
            if len(options) > 1 and len(spell(options)) <= _LONGEST_OPTIONS:
                return Hole(place, options, score=best.score._replace(holes=-1), changes=[change])
        return best

    def _best(self, value: Any, place: int, pointer: str, may_reshape: bool) -> Fit:
        node = self.form[place]
        if takes(node, value, self._rejected):
            return self._kept(as_written(node, value), place)
        rewritten = Change("rewritten", pointer, spell(value))
        if isinstance(value, Either):
            fit = self.one_of([self.fit(each, place, pointer) for each in value.values], place, rewritten)
            return fit if isinstance(fit, Hole) else _changed(fit, "converted", pointer, value)
        if isinstance(value, Cut):
            return self._finished(value, place, pointer) or self.hole(place, rewritten)

        fits: list[Fit] = []
        if isinstance(value, dict):
            fits += [fit_object(self, value, shape, pointer) for shape in node.objects]
        elif isinstance(value, list):
            fits += [fit_array(self, value, shape, pointer) for shape in node.arrays]
        elif others := [self._kept(each, place) for each in readings(node, value)]:
            fit = self.one_of(others, place, rewritten)
            return fit if isinstance(fit, Hole) else _changed(fit, "converted", pointer, value)
        if not fits and may_reshape:
            reshaped = (self.fit(each, place, pointer, may_reshape=False) for each in _reshaped(node, value))
            fits = [_changed(fit, "converted", pointer, value) for fit in reshaped if _says_the_same(fit)]
        return max(fits, key=score_of) if fits else self.hole(place, rewritten)

    def _kept(self, value: Any, place: int) -> Fit:
        node = self.form[place]
        if len(node.literals) == 3 and node.numbers and node.strings and node.arrays and node.objects:
            return Kept(value, score=Score(tolerated=1))
        return Kept(value, score=Score(kept=1, constants=len(self._only_value(place))))

    def _finished(self, value: Cut, place: int, pointer: str) -> Fit | None:
        """A string that the model goes on with, of which it sees the last part."""
        strings = self.form[place].strings
        if not (strings and value.start and takes(Node(strings=StringSet.anything()), value.start)):
            return None
        rest = strings.inner if strings.inner is ANYTHING else reduce(derive, value.start, strings.inner)
        head, shown = value.start[:-_SHOWN_OF_A_CUT_STRING], value.start[-_SHOWN_OF_A_CUT_STRING:]
        endings = StringSet(term := concat(literal(shown), rest), term)
        if endings.is_empty() or (head and self.is_wary):
            return None
        changes = [Change("completed", pointer)]
        if only := endings.values(1):
            return Kept(head + only[0], score=Score(kept=1, changes=-1), changes=changes)
        return Hole(place, head=head, endings=endings, score=Score(kept=1, holes=-1, changes=-1), changes=changes)

    def _find_only_value(self, place: int) -> list[Any]:
        values = constants_of(self.form, place) or []
        return values if len(values) == 1 else []


def _reshaped(node: Node, value: Any) -> Iterator[Any]:
    """JSON inside a string, the one item of a list, or a lone value as a list."""
    if isinstance(value, str) and value.lstrip().startswith(("{", "[")):
        try:
            yield json.loads(value, parse_float=_decimal, parse_constant=Unreadable)
        except ValueError:
            return
    elif isinstance(value, list):
        yield from value if len(value) == 1 else ()
    elif isinstance(value, str):
        # With a comma it may be one item or several.
        yield from [[value]] if node.arrays and value.strip() and not re.search(r"[,;|\n]", value) else ()
    elif node.arrays and value is not None and not isinstance(value, Unreadable):
        yield [value]


def _decimal(text: str) -> Any:
    return Numeral(text) if abs(float(text)) != float("inf") else Unreadable(text)


def _says_the_same(fit: Fit) -> bool:
    return bool(fit.score.kept) or not fit.score.changes


def _changed(fit: Fit, action: Action, pointer: str, was: Any) -> Fit:
    changes = [Change(action, pointer, spell(was)), *fit.changes]
    return replace(fit, score=total(fit.score, Score(changes=-1)), changes=changes)
