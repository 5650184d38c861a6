"""Turns object and array rules into shapes: which keys and items may come, and what each holds."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.frontends.schema.alternatives import (
    ANY_OBJECT,
    ANY_STRING,
    ArrayRule,
    ObjectRule,
    Tally,
    intersect,
)
from strictserve_grammar.frontends.schema.meaning import Meanings
from strictserve_grammar.frontends.schema.terms import Terms
from strictserve_grammar.ir.scalars import StringSet
from strictserve_grammar.ir.schema import ArrayShape, Counted, Extra, ObjectShape, Property

Region = tuple[StringSet, t.Terms]

# The engine keeps one bit for each key of an object whose keys may come in any order.
_MAX_UNORDERED_KEYS = 64
_MAX_WITNESS_CASES = 64
_MAX_REGIONS = 256
_MAX_STEPS = 512


class ObjectOptions(NamedTuple):
    open_objects: bool = False
    any_spelling: bool = False
    """Optional keys may come anywhere, and empty `properties` close no object."""


class ObjectShapes:
    def __init__(self, meanings: Meanings, node_for: Callable[[t.Terms], int], objects: ObjectOptions) -> None:
        self._meanings = meanings
        self._node_for = node_for
        self._open_objects, self._any_spelling = objects

    def of(self, rules: tuple[ObjectRule, ...]) -> tuple[ObjectShape, ...]:
        """A closed object takes a key that only a negation asks for as the last resort."""
        if rules == (ANY_OBJECT,):
            return (ObjectShape(extras=(Extra(ANY_STRING, self._node_for(())),)),)
        cases = [case for rule in rules for case in self._choose_witnesses(rule)]
        if self._any_spelling and any(map(self._is_free_form, cases)):
            # Any key may come in some other case, so one that only a condition names, such as a dependency's, may too.
            return tuple(self._shape(case, may_close=_asks_only_for_own_keys(case)) for case in cases)
        plain = [case for case in cases if not self._is_closed(case) or _asks_only_for_own_keys(case)]
        return tuple(self._shape(case) for case in plain or cases)

    def _choose_witnesses(self, rule: ObjectRule) -> list[ObjectRule]:
        """Each witness is one of the listed keys, or is left to the extras, which must then all be witnesses."""
        evidence, cases = self._meanings.evidence, [rule._replace(witnesses=()) if rule.witnesses else rule]
        for witness in rule.witnesses:
            few = witness.keys.values(_MAX_WITNESS_CASES)
            names = [name for name in _listed_names(rule) if name in witness.keys] if few is None else few
            options = [ObjectRule(required=(name,), pins=((name, witness.value),)) for name in names]
            if few is None and not _forbids_others(rule):
                options.append(ObjectRule(witnesses=(witness,)))
            settled = [case for case in cases if evidence.is_witnessed(case, witness)]
            split = [case.meet(option) for case in cases if case not in settled for option in options]
            self._meanings.spend(10 * len(split))
            cases = settled + [case for case in split if not evidence.is_impossible(case)]
            most = max(_MAX_WITNESS_CASES, len(options))
            if len(cases) > most or any(case.witnesses for case in cases):
                self._meanings.narrowed.append(witness.origin)
            del cases[most:]
        return cases

    def _is_closed(self, rule: ObjectRule) -> bool:
        return (
            not self._open_objects
            and not rule.names
            and any(self._lists_keys(members) for members in rule.stated)
            and all(members.additional is None for members in rule.stated)
            and (not rule.least or rule.least <= len({*rule.required, *_stated_names(rule)}))
        )

    def _is_free_form(self, rule: ObjectRule) -> bool:
        return not any(self._lists_keys(members) or members.additional is not None for members in rule.stated)

    def _lists_keys(self, members: t.Members) -> bool:
        return bool(members.properties) if self._any_spelling else members.properties is not None

    def _shape(self, rule: ObjectRule, may_close: bool = True) -> ObjectShape:
        closed = may_close and self._is_closed(rule) and not rule.witnesses
        allowed = self._meanings.of_all(rule.names).strings if rule.names else ANY_STRING
        if allowed and allowed.unsourced is not None:
            raise rule.names[0].error("'x-verbatim' cannot be enforced for keys", "Use an array of objects.")
        required, names = set(rule.required), _listed_names(rule)
        values = {
            name: rule.terms_for(name) if allowed is ANY_STRING or (allowed and name in allowed) else (t.FALSE,)
            for name in names
            if not closed or name in required or _is_stated(rule, name)
        }
        extras, narrow_keys = [], rule.names or any(members.patterns for members in rule.members)
        for keys, terms in _regions(rule, names, intersect(allowed, _stated_patterns(rule)) if closed else allowed):
            few = keys.values(_MAX_UNORDERED_KEYS) if narrow_keys and not rule.witnesses else None
            if few is None:
                extras.append(Extra(keys, self._node_for(terms)))
            else:
                values.update(dict.fromkeys(few, terms))
        properties = tuple(Property(name, self._node_for(terms), name in required) for name, terms in values.items())
        counted = rule.most is not None or rule.least > max(1, len(required)) or bool(rule.witnesses)
        any_order = self._open_objects and not counted and 0 < len(properties) <= _MAX_UNORDERED_KEYS
        # A map's required keys come first. Among free keys nothing would lead a model to them, and it could never end.
        is_map = not any(members.properties for members in (*rule.stated, *rule.members))
        has_optional = (bool(extras) and not is_map) or not all(member.required for member in properties)
        anywhere = self._any_spelling and not any_order and bool(properties) and has_optional
        return ObjectShape(properties, tuple(extras), rule.least, rule.most, bool(rule.witnesses), any_order, anywhere)


def _listed_names(rule: ObjectRule) -> list[str]:
    listed = (name for members in (*rule.stated, *rule.members) for name in members.properties or ())
    return list(dict.fromkeys((*listed, *rule.required, *(name for name, _ in rule.pins))))


def _forbids_others(rule: ObjectRule) -> bool:
    return any(members.additional is t.FALSE and not members.patterns for members in rule.members)


def _stated_names(rule: ObjectRule) -> Iterator[str]:
    return (name for members in rule.stated for name in members.properties or ())


def _is_stated(rule: ObjectRule, name: str) -> bool:
    return any(members.terms_for(name) for members in rule.stated)


def _asks_only_for_own_keys(rule: ObjectRule) -> bool:
    unwanted = set(rule.required).difference(rule.wanted)
    return not rule.witnesses and all(_is_stated(rule, name) for name in unwanted)


def _stated_patterns(rule: ObjectRule) -> StringSet | None:
    union = None
    for members in rule.stated:
        for keys, _ in members.patterns:
            union = keys if union is None else union | keys
    return union


def _regions(rule: ObjectRule, names: list[str], allowed: StringSet | None) -> list[Region]:
    """The unlisted keys, split so that the same terms apply throughout each part."""
    if allowed is None or _forbids_others(rule):
        return []
    for witness in rule.witnesses:
        allowed &= witness.keys
    if allowed is not ANY_STRING and allowed.is_empty():
        return []
    regions: list[Region] = [(allowed, tuple(witness.value for witness in rule.witnesses))]
    for members in rule.members:
        regions = [part for region in regions for part in _split(region, members)]
        if len(regions) > _MAX_REGIONS:
            raise _too_many_patterns(members)
    if not names:
        return regions
    unlisted = ~StringSet.of_values(names)
    regions = [(keys & unlisted, terms) for keys, terms in regions]
    if allowed is ANY_STRING and not any(members.patterns for members in rule.members):
        return regions
    return [(keys, terms) for keys, terms in regions if not keys.is_empty()]


def _split(region: Region, members: t.Members) -> list[Region]:
    parts: list[Region] = [(region[0], ())]
    for pattern, value in members.patterns:
        inside = [(keys & pattern, (*terms, value)) for keys, terms in parts]
        outside = [(keys & ~pattern, terms) for keys, terms in parts]
        parts = [(keys, terms) for keys, terms in inside + outside if not keys.is_empty()]
        if len(parts) > _MAX_REGIONS:
            raise _too_many_patterns(members)
    additional = () if members.additional is None else (members.additional,)
    parts = [(keys, region[1] + (terms or additional)) for keys, terms in parts]
    return [(keys, terms) for keys, terms in parts if t.FALSE not in terms]


def _too_many_patterns(members: t.Members) -> ValueError:
    return members.error("The key patterns overlap in too many ways", "Anchor them, so that a key matches only one.")


def array_shapes(rule: ArrayRule, node_for: Callable[[Terms], int], meanings: Meanings) -> Iterator[ArrayShape]:
    """A shape counts only the items after its prefix, so there is one for each way in which the prefix can count."""
    length = max(
        [len(items.prefix) for items in rule.items]
        + [position + 1 for position, _ in rule.pins]
        + [tally.start for tally in rule.tallies],
        default=0,
    )
    pending, steps, tallies = [rule], 0, rule.tallies
    if len(tallies) > 1:  # An item counts towards one tally only.
        meanings.narrowed.append(tallies[0].item)
    while pending:
        rule = pending.pop()
        if (steps := steps + 1) > _MAX_STEPS:
            raise tallies[0].item.error("Counting items across so long a tuple is too complex", "Shorten the tuple.")
        early = next((tally for tally in rule.tallies if tally.start < length), None)
        if early:
            pending += [part for part in _split_by_tally(rule, early) if not meanings.evidence.is_impossible(part)]
        else:
            yield _shape(rule, length, node_for)


def _split_by_tally(rule: ArrayRule, tally: Tally) -> Iterator[ArrayRule]:
    """The item at which the tally starts either counts or does not."""
    item, start, least, most = tally
    rest = rule._replace(tallies=tuple(other for other in rule.tallies if other != tally))
    missed = () if most is None else ((start, item.negation),)
    yield rest.meet(ArrayRule(pins=missed, tallies=(tally._replace(start=start + 1),)))
    if most != 0:
        left = Tally(item, start + 1, max(least - 1, 0), None if most is None else most - 1)
        binding = left.least or left.most is not None
        yield rest.meet(ArrayRule(pins=((start, item),), tallies=(left,) if binding else (), least=start + 1))


def _shape(rule: ArrayRule, length: int, node_for: Callable[[Terms], int]) -> ArrayShape:
    tail = rule.terms_for(length)

    def uncounted(kind: Tally | None) -> Terms:
        """An item must not add unseen to a tally that has a maximum."""
        return tuple(other.item.negation for other in rule.tallies if other is not kind and other.most is not None)

    return ArrayShape(
        prefix=tuple(node_for(rule.terms_for(position)) for position in range(length)),
        items=node_for(tail + uncounted(None)),
        counted=tuple(
            Counted(node_for((*tail, kind.item, *uncounted(kind))), kind.least, kind.most) for kind in rule.tallies
        ),
        min_items=rule.least,
        max_items=rule.most,
        unique=rule.unique,
    )
