"""Writes a JSON object as models write a call's arguments: in XML, as Python keywords, or in Gemma's notation."""

import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, Self

from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.schema.prune import subtree
from strictserve_grammar.ir.scalars import StringSet, ranges, terms
from strictserve_grammar.ir.scalars.patterns import whole_term
from strictserve_grammar.ir.scalars.terms import ANYTHING, Kind, Term
from strictserve_grammar.ir.schema import ROOT, ArrayShape, Node, ObjectShape, SchemaIR
from strictserve_grammar.ir.symbols import Symbols

JSON_TYPES = ("string", "number", "boolean", "null", "array", "object")
BARE_KEY = r"[^\x00- <>\"'=:,(){}\\]+"
"""A key that no syntax needs to quote."""
NESTED_KEY = r"[A-Za-z0-9_.$@+\-]+"

# Rules remember which optional keys were written in a state for each subset of them.
_MAX_REMEMBERED_KEYS = 4
_MAX_COUNTED_ITEMS = 64
_ESCAPES = {"\\": "\\\\", "'": "\\'", '"': '\\"', "\n": "\\n", "\r": "\\r", "\t": "\\t"}
_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:[eE][+\-]?[0-9]+)?"


@dataclass(frozen=True)
class KeyedSyntax:
    """Arguments are `first`, then a key, its link and its value for each, with `joiner` between, then `last`."""

    first: str
    links: dict[str, str]
    """What stands between a key and a value of each JSON type."""
    joiner: str
    last: str
    empty: str
    """The whole text where there are no arguments."""
    quote: str = ""
    """Around a string. Within ' or " it has Python's escapes, and otherwise none."""
    closing_mark: str = ""
    """What a string with no escapes may not hold."""
    notation: str = "json"
    """Of arrays and objects: `json`, `python`, or `bare` for bare keys, no spaces and the same quote."""
    python_literals: bool = False
    sorts_keys: bool = False

    @classmethod
    def read(cls, stated: dict[str, Any]) -> Self:
        """What `dataclasses.asdict` gave."""
        with suppress(TypeError, AttributeError):
            syntax = cls(**stated)
            texts = (syntax.first, syntax.joiner, syntax.last, syntax.empty, syntax.quote, syntax.closing_mark)
            if all(isinstance(text, str) for text in (*texts, *map(syntax.links.get, JSON_TYPES))):
                return syntax
        raise TextError("`syntax` is malformed", "/syntax")

    @property
    def has_escapes(self) -> bool:
        return self.quote in ("'", '"')

    def lookalikes(self, types: Iterable[str]) -> tuple[str, str]:
        """Where nothing marks a string: a regex for the whole texts that are another type's, and their first marks."""
        if self.quote or self.links["string"] != self.links["number"]:
            return "", ""
        scalars = {"number": _NUMBER, "boolean": "true|false|True|False", "null": "null|None"}
        whole = "|".join(pattern for name, pattern in scalars.items() if name in types)
        return whole, "[" * ("array" in types) + "{" * ("object" in types)


class _Punctuation(NamedTuple):
    first: Symbols
    joiner: Symbols
    last: Symbols
    empty: Symbols


class KeyedWriter:
    """`literal` writes text with its markers, `document` embeds JSON, and `without` gives text that lacks a mark."""

    def __init__(
        self,
        builder: Builder,
        syntax: KeyedSyntax,
        ir: SchemaIR,
        literal: Callable[[str], Symbols],
        document: Callable[[SchemaIR], Symbols],
        without: Callable[[str], Term],
    ) -> None:
        self._builder, self._syntax, self._ir = builder, syntax, ir
        self._literal, self._document, self._without = literal, document, without
        self._rules: dict[tuple[int, str], int] = {}

    def arguments(self, types: Mapping[str, list[str]]) -> Symbols:
        """`types` are those that the reader of the text expects under each key. Under any other it expects all."""
        syntax, options = self._syntax, []
        marks = _Punctuation(*map(self._literal, (syntax.first, syntax.joiner, syntax.last, syntax.empty)))
        for shape in filter(_has_no_counts, self._orders(self._ir[ROOT])):
            members = {
                name: self._literal(name) + self._linked(value, types.get(name, JSON_TYPES))
                for name, value, _ in shape.properties
                if re.fullmatch(BARE_KEY, name)
            }
            other_keys = terms.both(whole_term(BARE_KEY, is_exact=True), terms.negate(terms.words(types)))
            extras = [
                (terms.both(keys.inner, other_keys), *self._linked(value, JSON_TYPES)) for keys, value in shape.extras
            ]
            if len(members) == len(shape.properties):
                options.append(self._members(shape, members, extras, marks, may_repeat=True))
        if not options:
            raise TextError("These arguments cannot be written in the model's format", hint="Use simpler keys.")
        return self._builder.either(options)

    def _linked(self, index: int, types: Iterable[str]) -> Symbols:
        values = ((kind, value) for kind, value in self._values(index, types) if kind in types)
        return self._rule(self._literal(self._syntax.links[kind]) + value for kind, value in values)

    def _values(self, index: int, types: Iterable[str] = ()) -> Iterator[tuple[str, Symbols]]:
        node = self._ir[index]
        for literal in node.literals:
            names = [json.dumps(literal), *[repr(literal)] * self._syntax.python_literals]
            yield "null" if literal is None else "boolean", (terms.words(names),)
        if node.numbers:
            yield "number", (node.numbers.term,)
        if node.strings:
            yield "string", self._string(node.strings, types)
        if node.arrays:
            yield "array", self._container(index, "array")
        if node.objects:
            yield "object", self._container(index, "object")

    def _string(self, strings: StringSet, types: Iterable[str] = ()) -> Symbols:
        syntax = self._syntax
        if syntax.has_escapes:
            return _quoted(strings.inner)
        whole, starts = syntax.lookalikes(types)
        misread = terms.either(
            whole_term(whole, is_exact=True) if whole else terms.NOTHING, terms.concat(terms.words(starts), ANYTHING)
        )
        allowed = terms.both(self._without(syntax.closing_mark), terms.negate(misread))
        quote = self._literal(syntax.quote)
        return (*quote, (strings & StringSet(allowed, allowed)).inner, *quote)

    def _nested(self, index: int) -> Symbols:
        node = self._ir[index]
        if self._syntax.notation != "python" or not node.strings:
            return self._rule(value for _, value in self._values(index))
        others = (value for kind, value in self._values(index) if kind != "string")
        return self._rule([_quoted(node.strings.inner), *others])

    def _container(self, index: int, kind: str) -> Symbols:
        """In JSON where rules cannot keep count, as of unique items or a map's keys."""
        if (index, kind) not in self._rules:
            rule, node = self._builder.reserve(), self._ir[index]
            self._rules[index, kind] = rule
            node = Node(arrays=node.arrays) if kind == "array" else Node(objects=node.objects)
            is_simple = all(map(_is_list, node.arrays)) and all(map(self._is_record, node.objects))
            if is_simple and self._syntax.notation != "json":
                self._builder.define(rule, [*map(self._array, node.arrays), *map(self._object, self._orders(node))])
            else:
                self._builder.define(rule, [self._document(subtree(self._ir, node))])
        return (self._rules[index, kind],)

    def _orders(self, node: Node) -> Iterator[ObjectShape]:
        """The node's shapes, and for each key that may come early, its shape with that key moved up."""
        for shape in node.objects:
            yield shape
            required = [member for member in shape.properties if member.required]
            for name, place in () if self._syntax.sorts_keys else shape.early:
                members = [member for member in shape.properties if member.name != name]
                members.insert(members.index(required[place]), next(one for one in required if one.name == name))
                yield shape._replace(properties=tuple(members))

    def _is_record(self, shape: ObjectShape) -> bool:
        names = (member.name for member in shape.properties if self._syntax.notation == "bare")
        return _has_no_counts(shape) and not shape.extras and all(re.fullmatch(NESTED_KEY, name) for name in names)

    def _brackets(self, pair: str) -> _Punctuation:
        comma = "," if self._syntax.notation == "bare" else ", "
        return _Punctuation(*map(self._builder.literal, (pair[0], comma, pair[1], pair)))

    def _array(self, shape: ArrayShape) -> Symbols:
        marks = self._brackets("[]")
        if shape.items is None or shape.max_items == 0:
            return marks.empty
        item, most = self._nested(shape.items), math.inf if shape.max_items is None else shape.max_items
        more = self._builder.repeat(marks.joiner + item, max(shape.min_items - 1, 0), most - 1)
        return self._rule([marks.first + item + more + marks.last, *[marks.empty] * (not shape.min_items)])

    def _object(self, shape: ObjectShape) -> Symbols:
        def key(name: str) -> Symbols:
            if self._syntax.notation == "bare":
                return self._builder.literal(f"{name}:")
            return _quoted(terms.literal(name)) + self._builder.literal(": ")

        members = {name: key(name) + self._nested(value) for name, value, _ in shape.properties}
        return self._members(shape, members, [], self._brackets("{}"), may_repeat=False)

    def _members(
        self,
        shape: ObjectShape,
        members: dict[str, Symbols],
        extras: list[Symbols],
        marks: _Punctuation,
        may_repeat: bool,
    ) -> Symbols:
        """Required keys in their order, and the others anywhere.

        Too many to remember are only counted, if the reader passes over a repeat. Otherwise they keep their order.
        """
        listed = sorted(shape.properties, key=lambda member: member.name.lower() * self._syntax.sorts_keys)
        rules = {name: self._rule([symbols]) for name, symbols in members.items()}
        optional = [member.name for member in listed if not member.required]
        keeps_order = len(optional) > _MAX_REMEMBERED_KEYS and not may_repeat
        ordered = [member for member in listed if member.required or keeps_order]
        # Each of these may be written once, at any place.
        free = [] if keeps_order else [rules[name] for name in optional]
        is_counted = len(free) > _MAX_REMEMBERED_KEYS
        any_free = self._rule(free)
        owed = max((place + 1 for place, member in enumerate(ordered) if member.required), default=0)
        waiting: list[tuple[int, int]] = []

        def moves(place: int, used: int) -> Iterator[tuple[Symbols, tuple[int, int]]]:
            if place < len(ordered):
                yield rules[ordered[place].name], (place + 1, used)
            if is_counted and used < len(free):
                yield any_free, (place, used + 1)
            elif not is_counted:
                yield from ((rule, (place, used | 1 << bit)) for bit, rule in enumerate(free) if not used >> bit & 1)
            yield from ((extra, (place, used)) for extra in extras)

        @cache
        def member_at(place: int, used: int) -> int:
            waiting.append((place, used))
            return self._builder.reserve()

        @cache
        def after(place: int, used: int) -> Symbols:
            return self._rule([(*marks.joiner, member_at(place, used)), *[marks.last] * (place >= owed)])

        start = (*marks.first, member_at(0, 0))
        for place, used in waiting:
            may_skip = place < len(ordered) and not ordered[place].required
            skipped = [(member_at(place + 1, used),)] if may_skip else []
            written = [member + after(*state) for member, state in moves(place, used)]
            self._builder.define(member_at(place, used), written + skipped)
        return self._rule([start, *[marks.empty] * (not owed)])

    def _rule(self, alternatives: Iterable[Symbols]) -> Symbols:
        return self._builder.define(self._builder.reserve(), alternatives)


def _has_no_counts(shape: ObjectShape) -> bool:
    is_unbounded = shape.max_properties is None or (shape.max_properties >= len(shape.properties) and not shape.extras)
    required = sum(member.required for member in shape.properties)
    return is_unbounded and shape.min_properties <= required and not shape.needs_extra


def _is_list(shape: ArrayShape) -> bool:
    is_short = max(shape.min_items, shape.max_items or 0) <= _MAX_COUNTED_ITEMS
    return is_short and not (shape.prefix or shape.counted or shape.unique)


def _quoted(term: Term) -> Symbols:
    """As a Python string, in either quote."""
    quoted = (terms.concat(terms.literal(quote), _escaped(term, quote), terms.literal(quote)) for quote in "'\"")
    return (terms.either(*quoted),)


def _escaped(term: Term, quote: str) -> Term:
    must_escape = ranges.merge((ord(character), ord(character)) for character in quote + "\\")

    @cache
    def escaped(term: Term) -> Term:
        match term.kind:
            case Kind.CHARS:
                escapes = (escape for plain, escape in _ESCAPES.items() if ranges.contains(term.data, ord(plain)))
                return terms.either(terms.chars(ranges.subtract(term.data, must_escape)), terms.words(escapes))
            case Kind.WORDS:
                table = {ord(plain): _ESCAPES[plain] for plain in quote + "\\\n\r\t"}
                return terms.words(word.translate(table) for word in term.data) if is_listed else by_character(term)
            case Kind.REPEAT:
                return terms.repeat(escaped(term.parts[0]), *term.data)
            case Kind.NOT:
                return terms.both(escaped(ANYTHING), terms.negate(escaped(term.parts[0])))
        join = {Kind.CONCAT: terms.concat, Kind.EITHER: terms.either, Kind.BOTH: terms.both}[term.kind]
        return join(*map(escaped, term.parts))

    def by_character(listed: Term) -> Term:
        """Each character may be escaped or not. Otherwise a negation would let the other form through."""
        letters = ((escaped(terms.chars(((ord(one), ord(one)),))) for one in word) for word in listed.data)
        return terms.either(*(terms.concat(*word) for word in letters))

    is_listed = term.kind is Kind.WORDS
    if term is ANYTHING:
        code_point = whole_term(r"\\u(?:[0-9a-cA-CeEfF][0-9a-fA-F]|[dD][0-7])[0-9a-fA-F]{2}", is_exact=True)
        return terms.repeat(terms.either(escaped(terms.ANY_CHAR), code_point))
    return escaped(term)
