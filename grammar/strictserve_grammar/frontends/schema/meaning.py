"""Removes combinators and negations from a term, leaving alternatives for each type.

Negation is pushed down to single keywords, so what remains is all in positive position. Leaving an alternative out
can then only narrow the result, never let an invalid value in.
"""

from collections.abc import Callable
from typing import TypeVar

from strictserve_grammar.frontends.schema import atoms, limits
from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import (
    ANYTHING,
    NOTHING,
    Alternatives,
    ArrayRule,
    ObjectRule,
    Witness,
    intersect,
    join,
)
from strictserve_grammar.frontends.schema.evidence import Evidence
from strictserve_grammar.ir.scalars import ScalarError

Rule = TypeVar("Rule", ArrayRule, ObjectRule)

# How many ways to violate the other branches of a oneOf are kept for one branch.
_MAX_EXCLUSIONS = 48
_SPLITTING = (t.OneOf, t.Not, t.If, t.Doubtful)


class _TooComplexError(Exception):
    pass


class Meanings:
    """`narrowed` lists the terms at which valid values were left out."""

    def __init__(self) -> None:
        self.evidence = Evidence()
        self.narrowed: list[t.Term] = []
        self._known: dict[tuple[t.Term, bool], Alternatives] = {}
        self._steps = 0

    @property
    def negated(self) -> list[t.Term]:
        """The terms whose violations have been asked for."""
        return [term for term, holds in self._known if not holds]

    def of_all(self, terms: t.Terms) -> Alternatives:
        """Terms that split alternatives come last, when the most is known about what they split."""
        values = ANYTHING
        for term in terms if len(terms) < 2 else sorted(terms, key=lambda term: isinstance(term, _SPLITTING)):
            try:
                if isinstance(term, t.OneOf):
                    values = self._exactly_one(values, term)
                else:
                    values = self._meet(values, self._of(term, True))
            except (ScalarError, _TooComplexError) as error:
                hint = "Use fewer alternatives, or tell them apart by a required constant."
                raise term.error(f"The schema is too complex to enforce: {error}", hint) from None
        return values

    def spend(self, steps: int) -> bool:
        """Count work done. False once there has been too much."""
        self._steps += steps
        return self._steps <= limits.STEPS

    def _of(self, term: t.Term, holds: bool) -> Alternatives:
        known = self._known.get((term, holds))
        if known is None:
            known = self._known[term, holds] = self._satisfying(term) if holds else self._violating(term).unstated()
        return known

    def _satisfying(self, term: t.Term) -> Alternatives:
        if not isinstance(term, t.Combinator):
            return atoms.satisfying(term)
        match term:
            case t.AllOf():
                return self.of_all(term.parts)
            case t.Ref():
                return self._of(term.target, True)
            case t.AnyOf():
                return join(self._of(part, True) for part in term.parts)
            case t.OneOf():
                return self._exactly_one(ANYTHING, term)
            case t.Not():
                return self._of(term.part, False)
            case t.If():
                return self._by_condition(term, True)
            case t.Doubtful():
                return self._of(term.part, True)
            case t.Unevaluated():
                return constrain_unevaluated(self._of(term.part, True), term)
        raise TypeError(term)

    def _violating(self, term: t.Term) -> Alternatives:
        match term:
            case t.AllOf():
                return join(self._of(part, False) for part in term.parts)
            case t.Ref():
                return self._of(term.target, False)
            case t.AnyOf():
                return self._without(ANYTHING, term.parts, term)
            case t.OneOf():
                parts = [self._of(part, True) for part in term.parts]
                twice = (self._meet(part, join(parts[:position])) for position, part in enumerate(parts))
                return join([self._without(ANYTHING, term.parts, term), *twice])
            case t.Not():
                return self._of(term.part, True)
            case t.If():
                return self._by_condition(term, False)
            case t.PropertyNames():
                keys = self._of(term.names, False).strings
                return Alternatives(objects=(ObjectRule(witnesses=(Witness(keys, t.TRUE, term),)),) if keys else ())
            case t.Unevaluated():
                self.narrowed.append(term)
                return self._of(term.part, False)
            case t.Doubtful() | t.UniqueItems():
                self.narrowed.append(term)
                return NOTHING
        return atoms.violating(term)

    def _by_condition(self, term: t.If, holds: bool) -> Alternatives:
        then = self._meet(self._of(term.condition, True), self._of(term.then, holds))
        return join([self._meet(self._of(term.otherwise, holds), self._of(term.condition, False)), then])

    def _exactly_one(self, context: Alternatives, term: t.OneOf) -> Alternatives:
        rivals = self.evidence.overlaps(term.parts)
        return join(
            self._without(self._meet(context, self._of(part, True)), others, term)
            for part, others in zip(term.parts, rivals, strict=True)
        )

    def _without(self, values: Alternatives, excluded: t.Terms, origin: t.Term) -> Alternatives:
        most = max(_MAX_EXCLUSIONS, len(values.objects), len(values.arrays))
        for term in excluded:
            values = self._meet(values, self._of(term, False))
            if len(values.objects) > most or len(values.arrays) > most:
                self.narrowed.append(origin)
                objects = sorted(values.objects, key=lambda rule: len(rule.required) + len(rule.witnesses))
                values = values._replace(arrays=values.arrays[:most], objects=tuple(objects[:most]))
        return values

    def _meet(self, first: Alternatives, second: Alternatives) -> Alternatives:
        if first is ANYTHING or second is ANYTHING:
            return second if first is ANYTHING else first
        return Alternatives(
            tuple([literal for literal in first.literals if literal in second.literals]),
            intersect(first.numbers, second.numbers),
            intersect(first.strings, second.strings),
            self._product(first.arrays, second.arrays, self.evidence.array_implies),
            self._product(first.objects, second.objects, self.evidence.object_implies),
        )

    def _product(
        self, first: tuple[Rule, ...], second: tuple[Rule, ...], implies: Callable[[Rule, Rule], bool]
    ) -> tuple[Rule, ...]:
        if not first or not second:
            return ()
        if len(first) == len(second) == 1:
            return (first[0].meet(second[0]),)
        rules: dict[Rule, None] = {}
        for rule in first:
            if any(implies(rule, other) for other in second):
                # The rule covers all its meets, save those that list more keys than it does.
                rules[rule] = None
                candidates = [rule.meet(other) for other in second if other.stated]
            else:
                candidates = [rule.meet(other) for other in second]
            rules.update((met, None) for met in candidates if not self.evidence.is_impossible(met))
            if not self.spend(len(second) + 10 * len(candidates)) or len(rules) > limits.ALTERNATIVES:
                raise _TooComplexError("its combinators multiply into too many cases")
        return tuple(rules)


def constrain_unevaluated(values: Alternatives, term: t.Unevaluated) -> Alternatives:
    if term.properties is not None:
        values = values._replace(objects=tuple(_constrain_object(rule, term.properties) for rule in values.objects))
    if term.items is not None:
        values = values._replace(arrays=tuple(_constrain_array(rule, term.items) for rule in values.arrays))
    return values


def _constrain_object(rule: ObjectRule, rest: t.Term) -> ObjectRule:
    if any(members.additional is not None for members in rule.stated):
        return rule
    names = {name: t.TRUE for members in rule.stated for name in members.properties or ()}
    patterns = tuple((keys, t.TRUE) for members in rule.stated for keys, _ in members.patterns)
    others = t.Members(dict(names), patterns, rest)
    return rule.meet(ObjectRule(members=(others,), stated=(others,)))


def _constrain_array(rule: ArrayRule, rest: t.Term) -> ArrayRule:
    if any(items.rest is not None for items in rule.stated):
        return rule
    evaluated = max((len(items.prefix) for items in rule.stated), default=0)
    others = t.Items((t.TRUE,) * evaluated, t.AnyOf((rest, *rule.stated_contains)))
    return rule.meet(ArrayRule(items=(others,), stated=(others,)))
