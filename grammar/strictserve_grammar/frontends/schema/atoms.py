"""The values that satisfy, and that violate, a term with no combinator at its top."""

from functools import cache

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import (
    ANY_ARRAY,
    ANY_NUMBER,
    ANY_OBJECT,
    ANY_STRING,
    ANYTHING,
    Alternatives,
    ArrayRule,
    ObjectRule,
    Tally,
    Witness,
)
from strictserve_grammar.ir.scalars import NumberSet


def satisfying(term: t.Term) -> Alternatives:
    match term:
        case t.Types():
            return _of_types(term.names)
        case t.Members():
            return _objects(ObjectRule(members=(term,), stated=(term,)))
        case t.Required():
            return _objects(ObjectRule(required=term.names, wanted=term.names))
        case t.Scalars():
            return Alternatives(term.literals, term.numbers, term.strings)
        case t.Strings():
            return ANYTHING._replace(strings=term.allowed)
        case t.Numbers():
            return ANYTHING._replace(numbers=term.allowed)
        case t.Items():
            return _arrays(ArrayRule(items=(term,), stated=(term,)))
        case t.ItemCount():
            return _arrays(ArrayRule(least=term.least, most=term.most))
        case t.UniqueItems():
            return _arrays(ArrayRule(unique=True))
        case t.Contains():
            tallies = (Tally(term.item, 0, term.least, term.most),) if term.least or term.most is not None else ()
            return _arrays(ArrayRule(tallies=tallies, stated_contains=(term.item,)))
        case t.PropertyNames():
            return _objects(ObjectRule(names=(term.names,)))
        case t.PropertyCount():
            return _objects(ObjectRule(least=term.least, most=term.most))
    raise TypeError(term)


def violating(term: t.Term) -> Alternatives:
    match term:
        case t.Types():
            return _complement(_of_types(term.names))
        case t.Scalars():
            return _complement(satisfying(term))
        case t.Strings():
            return Alternatives(strings=~term.allowed)
        case t.Numbers():
            return Alternatives(numbers=~term.allowed)
        case t.Members():
            return Alternatives(objects=_violating_members(term))
        case t.Required():
            return Alternatives(objects=tuple(ObjectRule(pins=((name, t.FALSE),)) for name in term.names))
        case t.PropertyCount():
            outside = _outside(term.least, term.most)
            return Alternatives(objects=tuple(ObjectRule(least=least, most=most) for least, most in outside))
        case t.Items():
            return Alternatives(arrays=_violating_items(term))
        case t.ItemCount():
            outside = _outside(term.least, term.most)
            return Alternatives(arrays=tuple(ArrayRule(least=least, most=most) for least, most in outside))
        case t.Contains():
            tallies = (Tally(term.item, 0, least, most) for least, most in _outside(term.least, term.most))
            return Alternatives(arrays=tuple(ArrayRule(tallies=(tally,)) for tally in tallies))
    raise TypeError(term)


def _objects(rule: ObjectRule) -> Alternatives:
    return Alternatives(ANYTHING.literals, ANY_NUMBER, ANY_STRING, ANYTHING.arrays, (rule,))


def _arrays(rule: ArrayRule) -> Alternatives:
    return Alternatives(ANYTHING.literals, ANY_NUMBER, ANY_STRING, (rule,), ANYTHING.objects)


@cache
def _of_types(names: frozenset[str]) -> Alternatives:
    return Alternatives(
        literals=(None,) * ("null" in names) + (True, False) * ("boolean" in names),
        numbers=ANY_NUMBER if "number" in names else NumberSet.integers() if "integer" in names else None,
        strings=ANY_STRING if "string" in names else None,
        arrays=(ANY_ARRAY,) * ("array" in names),
        objects=(ANY_OBJECT,) * ("object" in names),
    )


def _complement(values: Alternatives) -> Alternatives:
    """For values that hold all arrays or none, and all objects or none."""
    literals, numbers, strings, arrays, objects = values
    return Alternatives(
        tuple(literal for literal in ANYTHING.literals if literal not in literals),
        ANY_NUMBER if numbers is None else None if numbers is ANY_NUMBER else ~numbers,
        ANY_STRING if strings is None else None if strings is ANY_STRING else ~strings,
        () if arrays else ANYTHING.arrays,
        () if objects else ANYTHING.objects,
    )


def _outside(least: int, most: int | None) -> list[tuple[int, int | None]]:
    below: list[tuple[int, int | None]] = [(0, least - 1)] if least else []
    return below if most is None else [*below, (most + 1, None)]


def _violating_members(term: t.Members) -> tuple[ObjectRule, ...]:
    unlisted = [*term.patterns, (term.other_keys, term.additional)] if term.additional else term.patterns
    witnesses = [Witness(keys, value.negation, term) for keys, value in unlisted if value is not t.TRUE]
    pins = [(name, value.negation) for name, value in (term.properties or {}).items() if value is not t.TRUE]
    return (
        *(ObjectRule(witnesses=(witness,)) for witness in witnesses),
        *(ObjectRule(required=(pin[0],), pins=(pin,)) for pin in pins),
    )


def _violating_items(term: t.Items) -> tuple[ArrayRule, ...]:
    rules = [
        ArrayRule(pins=((position, item.negation),), least=position + 1)
        for position, item in enumerate(term.prefix)
        if item is not t.TRUE
    ]
    if term.rest is not None and term.rest is not t.TRUE:
        rules.append(ArrayRule(tallies=(Tally(term.rest.negation, len(term.prefix), 1, None),)))
    return tuple(rules)
