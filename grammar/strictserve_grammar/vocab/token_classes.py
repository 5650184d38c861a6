"""Sorts the whole vocabulary by what each token does inside a string, so that one token can stand for thousands."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from strictserve_grammar.base.bitmasks import Bits, Tokens
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.scalars.cursor import Cursor, split_characters
from strictserve_grammar.ir.scalars.derivatives import derive
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import NOTHING, Kind, Term, both, is_run, repeat

Cursors = tuple[Cursor, ...]
Effect = tuple[bytes | None, ...]
"""For each cursor, the text that must follow the token, up to the closing quote; then the token's text from there."""

_CONTENT = re.compile(rb'(?:[^"\\]|\\.?)*', re.DOTALL)
_UNKNOWN, _DEAD = -1, 0


class Table(NamedTuple):
    """The tokens class by class, the longest first in each. Those that no cursor takes are left out."""

    tokens: Tokens
    starts: Tokens
    effects: list[Effect]

    def among(self, bits: Bits) -> Iterator[tuple[Effect, Tokens]]:
        if not self.effects:
            return
        allowed = bits[self.tokens]
        for index in np.flatnonzero(np.logical_or.reduceat(allowed, self.starts[:-1])).tolist():
            members = slice(self.starts[index], self.starts[index + 1])
            yield self.effects[index], self.tokens[members][allowed[members]]


class TokenClasses:
    def __init__(self, pieces: list[bytes], ending: Callable[[Cursor], bytes | None]) -> None:
        self._pieces, self._ending = pieces, ending
        self._longest = max(map(len, pieces))
        texts: dict[int, str] = {}
        self._all: defaultdict[bytes, list[int]] = defaultdict(list)  # By their first byte
        self._odd: defaultdict[bytes, list[int]] = defaultdict(list)  # With a quote, an escape or part of a character
        for token in sorted(range(len(pieces)), key=lambda token: -len(pieces[token])):
            text, left = split_characters(pieces[token])
            self._all[pieces[token][:1]].append(token)
            if left or b"\\" in pieces[token]:
                self._odd[pieces[token][:1]].append(token)
            elif text:
                texts[token] = text
        self._plain = np.array(sorted(texts, key=lambda token: -len(texts[token])), np.intp)
        ordered = [texts[token] for token in self._plain.tolist()]
        self._lengths = np.array([len(text) for text in ordered])
        points = np.frombuffer("".join(ordered).encode("utf-32-le"), "<u4")
        self._alphabet, letters = np.unique(points, return_inverse=True)
        starts = np.cumsum(self._lengths) - self._lengths
        self._columns = [letters[starts[self._lengths > index] + index] for index in range(self._lengths[0])]
        self._table = byte_cache(64 * MIB)(self._build)

    def table(self, cursors: Cursors) -> Table:
        """Drops a limit on length that no token and ending can reach, so that the steps below it share a table."""
        rooms, loosened = zip(*map(without_limit, cursors), strict=True)
        if loosened != cursors and min(rooms) > self._longest:
            table = self._table(loosened)
            endings = (ending for effect in table.effects for ending in effect[:-1] if ending)
            if self._longest + 1 + max(map(len, endings), default=0) <= min(rooms):
                return table
        return self._table(cursors)

    def _build(self, cursors: Cursors) -> Table:
        classes: defaultdict[Effect, list[Tokens]] = defaultdict(list)
        pending = cursors[0].pending
        if not pending:
            for terms, tokens in self._run_plain(tuple(cursor.term for cursor in cursors)):
                classes[(*(self._ending(Cursor(term)) for term in terms), None)].append(tokens)
        odd = defaultdict(list)
        for first, listed in (self._all if pending else self._odd).items():
            if first and set(self._effect(cursors, first)[:-1]) != {None}:
                for token in listed:
                    odd[self._effect(cursors, self._pieces[token])].append(token)
        for effect, listed in odd.items():
            classes[effect].append(np.array(listed, np.intp))
        live = {effect: np.concatenate(parts) for effect, parts in classes.items() if set(effect[:-1]) != {None}}
        tokens = np.concatenate([np.empty(0, np.intp), *live.values()])
        return Table(tokens, np.cumsum([0, *map(len, live.values())]), list(live))

    def _effect(self, cursors: Cursors, piece: bytes) -> Effect:
        content = _CONTENT.match(piece, cursors[0].pending == b"\\")
        assert content
        tail = piece[content.end() :]
        moved = [cursor.advance(piece[: content.end()]) for cursor in cursors]
        if tail:
            return (*(b"" if cursor and cursor.can_end else None for cursor in moved), tail)
        return (*(cursor and self._ending(cursor) for cursor in moved), None)

    def _run_plain(self, start: tuple[Term, ...]) -> Iterator[tuple[tuple[Term, ...], Tokens]]:
        """Runs all plain tokens through the automaton together, a character at a time, and builds it as they go."""
        kinds, examples = self._kinds(start)
        states = [(NOTHING,) * len(start), start]
        numbers = {state: number for number, state in enumerate(states)}
        moves = np.full((len(states), len(examples)), _UNKNOWN)
        moves[_DEAD] = _DEAD
        reached = np.ones(len(self._plain), np.intp)
        for column in self._columns:
            cells = reached[: len(column)] * len(examples) + kinds[column]
            for cell in np.flatnonzero(np.bincount(cells[moves.ravel()[cells] == _UNKNOWN])).tolist():
                source, kind = divmod(cell, len(examples))
                state = tuple(derive(term, examples[kind]) for term in states[source])
                if numbers.setdefault(state, len(states)) == len(states):
                    states.append(state)
                if len(states) > len(moves):
                    moves = np.concatenate([moves, np.full_like(moves, _UNKNOWN)])
                moves[source, kind] = numbers[state]
            reached[: len(column)] = moves.ravel()[cells]
        order = np.argsort(reached.astype(np.min_scalar_type(len(states))), kind="stable")
        groups = np.split(self._plain[order], np.cumsum(np.bincount(reached))[:-1])
        return ((states[number], group) for number, group in enumerate(groups) if number != _DEAD and len(group))

    def _kinds(self, terms: tuple[Term, ...]) -> tuple[Tokens, list[str]]:
        """Numbers the letters of the alphabet so that two share a number only if no part of a term tells them apart."""
        kinds = np.zeros(len(self._alphabet), np.intp)
        classes, named = _classes_in(terms)
        for points in classes:
            edges = np.array([(low, high + 1) for low, high in points]).ravel()
            inside = np.searchsorted(edges, self._alphabet, side="right") & 1
            kinds = np.unique(2 * kinds + inside, return_inverse=True)[1]
        own = np.isin(self._alphabet, [ord(character) for character in named])
        kinds[own] = len(kinds) + np.flatnonzero(own)
        _, firsts, kinds = np.unique(kinds, return_index=True, return_inverse=True)
        return kinds, [chr(point) for point in self._alphabet[firsts].tolist()]


def _classes_in(terms: tuple[Term, ...]) -> tuple[set[Ranges], set[str]]:
    """The classes of characters in the terms, and the characters that they name singly."""
    classes, named = set[Ranges](), set[str]()
    visited, waiting = set(terms), list(terms)
    for term in waiting:
        if term.kind is Kind.WORDS:
            named.update(*term.data)
        elif term.kind is Kind.CHARS and term.data[0][0] == term.data[-1][1]:
            named.add(chr(term.data[0][0]))
        elif term.kind is Kind.CHARS:
            classes.add(term.data)
        waiting += [part for part in term.parts if part not in visited]
        visited.update(term.parts)
    return classes, named


def without_limit(cursor: Cursor) -> tuple[float, Cursor]:
    """The characters that the cursor has room for, and the cursor without that limit."""
    term = cursor.term
    parts = term.parts if term.kind is Kind.BOTH else (term,)
    runs = [part for part in parts if is_run(part)]
    loosened = both(*(repeat(part.parts[0], part.data[0]) if part in runs else part for part in parts))
    return min((run.longest for run in runs), default=math.inf), Cursor(loosened, cursor.pending)
