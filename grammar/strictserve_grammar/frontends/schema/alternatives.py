"""The values of a term as alternatives for each type. What lies inside an array or object is still a term."""

from collections.abc import Iterable
from functools import reduce
from itertools import chain
from operator import or_
from typing import NamedTuple, TypeVar

from strictserve_grammar.frontends.schema.terms import Items, Members, Term, Terms
from strictserve_grammar.ir.scalars import NumberSet, StringSet

T = TypeVar("T")
Set = TypeVar("Set", NumberSet, StringSet)


class Witness(NamedTuple):
    """Some key must be in `keys`, with a value that satisfies `value`."""

    keys: StringSet
    value: Term
    origin: Term


class ObjectRule(NamedTuple):
    """`stated` and `wanted` are the `members` and `required` that hold outside any negation.

    They decide which keys count as evaluated, and which a closed object may have. A pin constrains one key, if present.
    """

    members: tuple[Members, ...] = ()
    required: tuple[str, ...] = ()
    pins: tuple[tuple[str, Term], ...] = ()
    names: Terms = ()
    witnesses: tuple[Witness, ...] = ()
    least: int = 0
    most: int | None = None
    stated: tuple[Members, ...] = ()
    wanted: tuple[str, ...] = ()

    def terms_for(self, name: str, certain: bool = False) -> Terms:
        if len(self.members) == 1 and not self.pins:
            return self.members[0].terms_for(name, certain)
        terms = [term for members in self.members for term in members.terms_for(name, certain)]
        return (*terms, *(term for pinned, term in self.pins if pinned == name))

    def meet(self, other: "ObjectRule") -> "ObjectRule":
        if self is ANY_OBJECT or other is ANY_OBJECT:
            return other if self is ANY_OBJECT else self
        return ObjectRule(
            merged(self.members, other.members),
            merged(self.required, other.required),
            merged(self.pins, other.pins),
            merged(self.names, other.names),
            merged(self.witnesses, other.witnesses),
            max(self.least, other.least),
            lower(self.most, other.most),
            merged(self.stated, other.stated),
            merged(self.wanted, other.wanted),
        )


class Tally(NamedTuple):
    """Between `least` and `most` of the items from `start` on satisfy `item`."""

    item: Term
    start: int
    least: int
    most: int | None


class ArrayRule(NamedTuple):
    """`stated` and `stated_contains` hold outside any negation, and decide which items count as evaluated."""

    items: tuple[Items, ...] = ()
    pins: tuple[tuple[int, Term], ...] = ()
    tallies: tuple[Tally, ...] = ()
    least: int = 0
    most: int | None = None
    unique: bool = False
    stated: tuple[Items, ...] = ()
    stated_contains: Terms = ()

    def terms_for(self, position: int) -> Terms:
        terms = [items.prefix[position] if position < len(items.prefix) else items.rest for items in self.items]
        terms += [term for pinned, term in self.pins if pinned == position]
        return tuple(term for term in terms if term is not None)

    def meet(self, other: "ArrayRule") -> "ArrayRule":
        if self is ANY_ARRAY or other is ANY_ARRAY:
            return other if self is ANY_ARRAY else self
        return ArrayRule(
            merged(self.items, other.items),
            merged(self.pins, other.pins),
            merged(self.tallies, other.tallies),
            max(self.least, other.least),
            lower(self.most, other.most),
            self.unique or other.unique,
            merged(self.stated, other.stated),
            merged(self.stated_contains, other.stated_contains),
        )


class Alternatives(NamedTuple):
    literals: tuple[bool | None, ...] = ()
    numbers: NumberSet | None = None
    strings: StringSet | None = None
    arrays: tuple[ArrayRule, ...] = ()
    objects: tuple[ObjectRule, ...] = ()

    def unstated(self) -> "Alternatives":
        """The same values, as a negation leaves them: with nothing evaluated."""
        return self._replace(
            arrays=tuple(rule._replace(stated=(), stated_contains=()) for rule in self.arrays),
            objects=tuple(rule._replace(stated=(), wanted=()) for rule in self.objects),
        )


ANY_NUMBER = NumberSet.anything()
ANY_STRING = StringSet.anything()
ANY_ARRAY = ArrayRule()
ANY_OBJECT = ObjectRule()
NOTHING = Alternatives()
ANYTHING = Alternatives((None, True, False), ANY_NUMBER, ANY_STRING, (ANY_ARRAY,), (ANY_OBJECT,))


def join(choices: Iterable[Alternatives]) -> Alternatives:
    literals, numbers, strings, arrays, objects = zip(NOTHING, *choices, strict=True)
    return Alternatives(
        tuple(dict.fromkeys(chain(*literals))),
        _unite([allowed for allowed in numbers if allowed]),
        _unite([allowed for allowed in strings if allowed]),
        tuple(dict.fromkeys(chain(*arrays))),
        tuple(dict.fromkeys(chain(*objects))),
    )


def _unite(sets: list[Set]) -> Set | None:
    """By halves, so that a thousand constants do not take a million steps."""
    while len(sets) > 1:
        sets = [reduce(or_, sets[start : start + 2]) for start in range(0, len(sets), 2)]
    return sets[0] if sets else None


def intersect(first: Set | None, second: Set | None) -> Set | None:
    if first is None or second is None:
        return None
    if first is ANY_NUMBER or first is ANY_STRING:
        return second
    return first if second is ANY_NUMBER or second is ANY_STRING else first & second


def merged(first: tuple[T, ...], second: tuple[T, ...]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(first + second)) if first and second else first or second


def lower(first: int | None, second: int | None) -> int | None:
    """The tighter of two upper bounds, where None is no bound."""
    return second if first is None else first if second is None else min(first, second)
