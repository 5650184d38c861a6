"""Finds the JSON in an original, among whatever else it holds."""

import json
import re
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from strictserve.features.upstream.repair import prose
from strictserve.features.upstream.repair.changes import Change, stripped
from strictserve.features.upstream.repair.fits import Fit, Hole, Score
from strictserve.features.upstream.repair.fitting import Fitter
from strictserve.features.upstream.repair.loose_json import LooseReader
from strictserve.features.upstream.repair.values import Unreadable
from strictserve_grammar.analysis import ANYTHING, ROOT, Node

_MAX_INNER_STARTS = 32
_OPENER = re.compile(r"[{\[]")
_ENCODED_TWICE = re.compile(r'\s*"[{\[]')
_WORD = re.compile(r'"[^"\n]*"|[^\s"\'`*()]*[^\s"\'`*().,:;!?]')


class Found(NamedTuple):
    value: Any
    start: int
    end: int

    def changes(self, text: str) -> list[Change]:
        part = text[self.start : self.end]
        around = [change for change in stripped(text, self.start, self.end) if (change.was or "").strip()]
        try:
            json.loads(part)
        except ValueError:
            return [*around, Change("reformatted")]
        return around


def containers(text: str, is_cut: bool) -> list[Found]:
    """The outermost objects and arrays."""
    reader, found, start = LooseReader(text, is_cut), [], prose.after_thinking(text)
    while opener := _OPENER.search(text, start):
        value, start = reader.read(opener.start())
        found.append(Found(value, opener.start(), start))
    return found


def inner_containers(text: str, is_cut: bool) -> list[Found]:
    """Those that start at any of the first brackets: a wrapper, or a stray bracket in the prose, hides them."""
    reader = LooseReader(text, is_cut)
    starts = [each.start() for each in islice(_OPENER.finditer(text, prose.after_thinking(text)), _MAX_INNER_STARTS)]
    return [Found(value, start, end) for start in starts for value, end in [reader.read(start)]]


def scalars(text: str, is_cut: bool, root: Node) -> Iterator[list[Found]]:
    """A lone scalar, and after that each word of the prose."""
    first = prose.after_thinking(text)
    spans = [prose.trimmed(text, *span) for span in prose.fenced(text, first) or [(first, len(text))]]
    yield [_scalar(text, start, end, is_cut and end == len(text)) for start, end in spans]
    if not (is_cut or (root.strings and root.strings.inner is ANYTHING) or prose.has_negation(text[first:])):
        yield [_scalar(text, *word.span(), False) for word in _WORD.finditer(text, first)]


def best_document(text: str, is_cut: bool, fitter: Fitter) -> tuple[Found | None, Fit]:
    """The part of the text that keeps the most, or None and a hole if no part is an attempt at the answer."""
    root, whole = fitter.form[ROOT], Change("rewritten", was=text)
    fences = prose.fenced(text, prose.after_thinking(text))
    for candidates in _rounds(text, is_cut, root):
        fits = [(found, fitter.fit(found.value, ROOT, "")) for found in candidates]
        if not (fits := [(found, fit) for found, fit in fits if _is_an_attempt(fit.score)]):
            continue
        # What is in a fence is meant as the answer, and what is outside as an example.
        ranks = [(fit.score[:3], any(start <= found.start < end for start, end in fences)) for found, fit in fits]
        highest = max(ranks)
        fits = [pair for pair, rank in zip(fits, ranks, strict=True) if rank == highest]
        best = fitter.one_of([fit for _, fit in fits], ROOT, whole)
        return next((found for found, fit in fits if fit is best), None), best
    return None, fitter.hole(ROOT, whole)


def has_answer(found: Found | None, fit: Fit) -> bool:
    """A scalar does not count, since it may be the words of a refusal, or one of them."""
    if found:
        return isinstance(found.value, dict | list) and bool(found.value)
    return isinstance(fit, Hole) and any(isinstance(option, dict | list) for option in fit.options)


def _rounds(text: str, is_cut: bool, root: Node) -> Iterator[list[Found]]:
    if (root.objects or root.arrays) and _ENCODED_TWICE.match(text):
        yield [_scalar(text, *prose.trimmed(text, 0, len(text)), is_cut)]
    outermost = containers(text, is_cut)
    # A lone object is a list of one only if no list is there to be found.
    yield [found for found in outermost if (root.objects if isinstance(found.value, dict) else root.arrays)]
    inner = inner_containers(text, is_cut) if root.objects or root.arrays else []
    if root.arrays and not root.objects:
        if objects := [found for found in outermost if isinstance(found.value, dict)]:
            items = objects[0].value if len(objects) == 1 else [found.value for found in objects]
            yield [Found(items, objects[0].start, objects[-1].end)]
        inner = [found for found in inner if isinstance(found.value, list)]
    yield inner
    if root.literals or root.numbers or root.strings:
        yield from scalars(text, is_cut, root)


def _is_an_attempt(score: Score) -> bool:
    return bool(score.kept or score.named or (score.tolerated and not score.holes))


def _scalar(text: str, start: int, end: int, is_cut: bool) -> Found:
    part = text[start:end]
    if part[:1] in ("{", "["):
        return Found(Unreadable(part), start, end)
    value, length = LooseReader(part, is_cut).read(0)
    is_bare = length < len(part) or (isinstance(value, Unreadable) and not is_cut)
    return Found(part if is_bare else value, start, end)
