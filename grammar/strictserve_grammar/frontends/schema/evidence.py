"""Cheap proofs that values cannot exist. They keep alternatives from multiplying; a failed proof costs only time."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import reduce

from strictserve_grammar.frontends.schema import atoms
from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import (
    ANYTHING,
    Alternatives,
    ArrayRule,
    ObjectRule,
    Tally,
    Witness,
    intersect,
    join,
    lower,
)
from strictserve_grammar.ir.scalars import StringSet

_DEPTH = 3
_MAX_RULES = 64
_MAX_TAGS = 32
_ANY = object()


class Evidence:
    """Works on outlines: alternatives that hold all the values of a term, and perhaps more."""

    def __init__(self) -> None:
        self._outlines: dict[tuple[t.Term, bool], Alternatives] = {}
        self._verdicts: dict[tuple[t.Terms, int], bool] = {}

    def is_empty(self, terms: t.Terms, depth: int = _DEPTH) -> bool:
        if not terms or not depth:
            return False
        if (terms, depth) not in self._verdicts:
            literals, numbers, strings, arrays, objects = reduce(_meet, (self._outline(term, True) for term in terms))
            self._verdicts[terms, depth] = (
                not literals
                and not (numbers and (numbers.spans or numbers.listed))
                and (strings is None or _widest(strings).is_empty())
                and all(self.is_impossible(rule, depth - 1) for rule in arrays)
                and all(self.is_impossible(rule, depth - 1) for rule in objects)
            )
        return self._verdicts[terms, depth]

    def is_impossible(self, rule: ArrayRule | ObjectRule, depth: int = _DEPTH) -> bool:
        if rule.most is not None and rule.most < rule.least:
            return True
        if isinstance(rule, ArrayRule):
            if any(self._is_unreachable(rule, tally, depth) for tally in rule.tallies):
                return True
            return any(self.is_empty(rule.terms_for(position), depth) for position in range(min(rule.least, 8)))
        too_many = rule.most is not None and rule.most < len(rule.required)
        return too_many or any(self.is_empty(rule.terms_for(name, certain=True), depth) for name in rule.required)

    def overlaps(self, parts: t.Terms) -> list[t.Terms]:
        """For each part, the others that may share a value with it. Constants tell most apart without comparing."""
        outlines = [self._outline(part, True) for part in parts]
        tagged = Counter(name for outline in outlines for name in self._tag_names(outline))
        tag_name = max(tagged, key=tagged.__getitem__, default=None)
        holders: dict[tuple[str, object], list[int]] = defaultdict(list)
        of_kind: dict[str, list[int]] = defaultdict(list)
        marks = [list(self._marks(outline, tag_name)) for outline in outlines]
        for position, own in enumerate(marks):
            for kind, value in own:
                holders[kind, value].append(position)
                of_kind[kind].append(position)
        rivals = []
        for position, own in enumerate(marks):
            found: set[int] = set()
            for kind, value in own:
                found.update(of_kind[kind] if value is _ANY else holders[kind, value] + holders[kind, _ANY])
            rivals.append(tuple(parts[other] for other in sorted(found - {position})))
        return rivals

    def _is_unreachable(self, rule: ArrayRule, tally: Tally, depth: int) -> bool:
        room = lower(tally.most, None if rule.most is None else max(rule.most - tally.start, 0))
        return (room is not None and room < tally.least) or (tally.least > 0 and self.is_empty((tally.item,), depth))

    def _tag_names(self, outline: Alternatives) -> Iterator[str]:
        for rule in outline.objects:
            yield from (name for name in rule.required if self._tags(rule, name) != (_ANY,))

    def _tags(self, rule: ObjectRule, name: str | None) -> tuple[object, ...]:
        """The strings that the rule requires this key to be one of, if it does."""
        if name is None or name not in rule.required:
            return (_ANY,)
        value = reduce(_meet, (self._outline(term, True) for term in rule.terms_for(name, certain=True)), ANYTHING)
        return _listed(value.strings) if value.strings and not any(value._replace(strings=None)) else (_ANY,)

    def _marks(self, outline: Alternatives, tag_name: str | None) -> Iterator[tuple[str, object]]:
        """Two outlines can share a value only where they share a mark, or one has any of the other's kind."""
        yield from (("literal", literal) for literal in outline.literals)
        if outline.numbers:
            yield from (("number", number) for number in ((_ANY,) if outline.numbers.spans else outline.numbers.listed))
        if outline.strings:
            yield from (("string", string) for string in _listed(outline.strings))
        if outline.arrays:
            yield "array", _ANY
        for rule in outline.objects:
            yield from (("object", tag) for tag in self._tags(rule, tag_name))

    def object_implies(self, rule: ObjectRule, other: ObjectRule) -> bool:
        """Whether every object of `rule` satisfies `other`, which would list no key either."""
        return (
            not (other.members or other.names or other.wanted)
            and all(name in rule.required for name in other.required)
            and rule.least >= other.least
            and lower(rule.most, other.most) == rule.most
            and all(self._always(rule.terms_for(name, certain=True), term) for name, term in other.pins)
            and all(self.is_witnessed(rule, witness) for witness in other.witnesses)
        )

    def array_implies(self, rule: ArrayRule, other: ArrayRule) -> bool:
        return (
            not (other.items or other.tallies or other.unique or other.stated_contains)
            and rule.least >= other.least
            and lower(rule.most, other.most) == rule.most
            and all(self._always(rule.terms_for(position), term) for position, term in other.pins)
        )

    def is_witnessed(self, rule: ObjectRule, witness: Witness) -> bool:
        keys, value, _ = witness
        return any(name in keys and self._always(rule.terms_for(name, certain=True), value) for name in rule.required)

    def _always(self, terms: t.Terms, consequence: t.Term) -> bool:
        return self.is_empty((*terms, consequence.negation))

    def _outline(self, term: t.Term, holds: bool) -> Alternatives:
        if (term, holds) not in self._outlines:
            self._outlines[term, holds] = self._draw(term, holds)
        return self._outlines[term, holds]

    def _draw(self, term: t.Term, holds: bool) -> Alternatives:
        match term:
            case t.Ref():
                return self._outline(term.target, holds)
            case t.Not():
                return self._outline(term.part, not holds)
            case t.AllOf() | t.AnyOf():
                parts = [self._outline(part, holds) for part in term.parts]
                return reduce(_meet, parts, ANYTHING) if holds == isinstance(term, t.AllOf) else join(parts)
            case t.OneOf() if holds:
                return join(self._outline(part, True) for part in term.parts)
            case t.Unevaluated() if holds:
                return self._outline(term.part, True)
            case t.Doubtful() if not holds:
                return self._outline(term.part, False)
            case t.OneOf() | t.Unevaluated() | t.Doubtful() | t.If():
                return ANYTHING
            case t.UniqueItems() if not holds:
                return Alternatives(arrays=ANYTHING.arrays)
            case t.PropertyNames() if not holds:
                return Alternatives(objects=ANYTHING.objects)
        return atoms.satisfying(term) if holds else atoms.violating(term)


def _widest(strings: StringSet) -> StringSet:
    return StringSet(strings.outer, strings.outer)


def _listed(strings: StringSet) -> tuple[object, ...]:
    return _widest(strings).values(_MAX_TAGS) or (_ANY,)


def _meet(first: Alternatives, second: Alternatives) -> Alternatives:
    """Where the product would be large, either side alone is still an outline."""
    arrays, objects = first.arrays, first.objects
    if len(arrays) * len(second.arrays) <= max(_MAX_RULES, len(arrays), len(second.arrays)):
        arrays = tuple(rule.meet(other) for rule in arrays for other in second.arrays)
    if len(objects) * len(second.objects) <= max(_MAX_RULES, len(objects), len(second.objects)):
        objects = tuple(rule.meet(other) for rule in objects for other in second.objects)
    literals = tuple(literal for literal in first.literals if literal in second.literals)
    numbers, strings = intersect(first.numbers, second.numbers), intersect(first.strings, second.strings)
    return Alternatives(literals, numbers, strings, arrays, objects)
