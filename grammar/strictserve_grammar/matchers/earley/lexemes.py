"""What is left of a terminal, to the byte. Every lexeme that a move leads to can be finished."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from strictserve_grammar.base import deadline
from strictserve_grammar.base.caches import MIB, byte_cache, flat_cache
from strictserve_grammar.ir.scalars import derivatives, terms
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import Kind, Term
from strictserve_grammar.ir.symbols import MachineState, Marker

Spans = tuple[tuple[int, int, int], ...]
"""Sorted ranges of numbers, each with the label of where it leads."""

# By the number of bytes that follow the first: its high bits, and the code points.
_LENGTHS = ((0, 0, 0x7F), (0xC0, 0x80, 0x7FF), (0xE0, 0x800, 0xFFFF), (0xF0, 0x10000, 0x10FFFF))
_COMPARED_WORDS = 256
Parts = tuple[Term, ...]


class Step(NamedTuple):
    """After any of the bytes in the bit set, `owed` more make up one of `spans`, whose labels index `labels`."""

    byte_set: int
    owed: int
    spans: Spans
    labels: tuple[int, ...]


@byte_cache(16 * MIB)
def first_steps(spans: Spans) -> tuple[Step, ...]:
    steps: list[Step] = []
    for owed, (high_bits, least, most) in enumerate(_LENGTHS):
        clipped = ((max(low, least), min(high, most), label) for low, high, label in spans)
        steps += _steps(tuple(span for span in clipped if span[0] <= span[1]), owed, high_bits)
    return tuple(steps)


@byte_cache(16 * MIB)
def further_steps(spans: Spans, owed: int) -> tuple[Step, ...]:
    return _steps(spans, owed - 1, 0x80)


def _steps(spans: Spans, owed: int, high_bits: int) -> tuple[Step, ...]:
    size = 64**owed
    blocks = defaultdict(list)
    for low, high, label in spans:
        for block in range(low // size, high // size + 1):
            blocks[block].append((max(low - block * size, 0), min(high - block * size, size - 1), label))
    byte_sets: defaultdict[Spans, int] = defaultdict(int)
    for block, inner in blocks.items():
        byte_sets[tuple(inner)] |= 1 << (high_bits | block)
    steps = []
    for rest, byte_set in byte_sets.items():
        labels = tuple(dict.fromkeys(label for _, _, label in rest))
        steps.append(Step(byte_set, owed, tuple((low, high, labels.index(old)) for low, high, old in rest), labels))
    return tuple(steps)


class Special(Enum):
    END = auto()
    """Stands after the whole answer."""
    ANY_BYTES = auto()
    """Takes every byte, and never ends."""


@dataclass(frozen=True, eq=False)
class Call:
    """A JSON document. The automaton knows only how one may start, and one that is short."""

    schema: int
    starts: Term
    shortest: bytes


class Partial(NamedTuple):
    """In the middle of a character."""

    owed: int
    spans: Spans
    targets: tuple["Lexeme", ...]


Lexeme = bytes | Term | MachineState | Partial | Marker | Call | Special
Moves = tuple[tuple[int, Lexeme], ...]
"""Disjoint bit sets of bytes, each with what is left after one of them."""


def can_end(lexeme: Lexeme) -> bool:
    if isinstance(lexeme, Term):
        return lexeme.nullable
    if isinstance(lexeme, MachineState):
        return lexeme.machine.next_to_end[lexeme.state] is None
    return isinstance(lexeme, bytes) and not lexeme


def of_term(term: Term) -> Lexeme:
    """Plain text is much quicker to follow as bytes."""
    return term.data[0].encode() if term.kind is Kind.WORDS and len(term.data) == 1 else term


@byte_cache(32 * MIB)
def moves(lexeme: Lexeme) -> Moves:
    match lexeme:
        case bytes():
            return ((1 << lexeme[0], lexeme[1:]),) if lexeme else ()
        case Term():
            live = (move for move in derivatives.moves(lexeme) if not derivatives.is_empty(move[2]))
            return _on_bytes((points, of_term(merged(rest))) for _, points, rest in live)
        case MachineState(machine, state):
            return _on_bytes((points, MachineState(machine, target)) for points, target in machine.moves[state])
        case Partial(owed, spans, targets):
            return _with_targets(further_steps(spans, owed), targets)
        case Special.ANY_BYTES:
            return (((1 << 256) - 1, lexeme),)
    return ()


def _on_bytes(on_characters: Iterable[tuple[Ranges, Lexeme]]) -> Moves:
    labels: dict[Lexeme, int] = {}
    spans = [(*span, labels.setdefault(target, len(labels))) for points, target in on_characters for span in points]
    return _with_targets(first_steps(tuple(sorted(spans))), tuple(labels))


def _with_targets(steps: Iterable[Step], targets: tuple[Lexeme, ...]) -> Moves:
    return tuple(
        (byte_set, Partial(owed, spans, tuple(targets[label] for label in labels)) if owed else targets[labels[0]])
        for byte_set, owed, spans, labels in steps
    )


def endings(lexeme: Lexeme) -> list[bytes]:
    """Short ways to finish it, of which the caller takes the one with the fewest tokens."""
    match lexeme:
        case bytes():
            return [lexeme]
        case Term() if lexeme.kind is Kind.WORDS:
            return [text.encode() for text in sorted(lexeme.data, key=len)[:_COMPARED_WORDS]]
        case Term():
            return [(derivatives.shortest(lexeme) or "").encode()]
        case MachineState(machine, state):
            characters = []
            while step := machine.next_to_end[state]:
                character, state = step
                characters.append(character)
            return ["".join(characters).encode()]
        case Partial(owed, spans, targets):
            firsts = {label: low for low, _, label in reversed(spans)}
            return [
                bytes(0x80 | low >> 6 * shift & 0x3F for shift in reversed(range(owed))) + ending
                for label, low in firsts.items()
                for ending in endings(targets[label])
            ]
        case Call():
            return [lexeme.shortest]
    return [b""]


@flat_cache(4 * MIB)
def merged(term: Term) -> Term:
    """The same language, with the alternatives that differ only in a count united.

    In `.{0,99}e.{0,99}` each `e` starts another counter. Kept apart, they would make a state for each set of positions.
    """
    if term.kind is Kind.BOTH:
        return terms.both(*map(merged, term.parts))
    options = list(_options((term,)))
    if len(options) == 1:
        return term
    alike: defaultdict[Parts, list[Parts]] = defaultdict(list)
    for parts in options:
        deadline.check()
        kept = alike[tuple(part.parts[0] if part.kind is Kind.REPEAT else part for part in parts)]
        for index, other in enumerate(kept):
            if united := _united(parts, other):
                kept[index] = united
                break
        else:
            kept.append(parts)
    return terms.either(*(terms.concat(*parts) for kept in alike.values() for parts in kept))


def without_far_limits(term: Term, length: int) -> Term:
    """It has the same texts and starts of texts, up to this length: a leading run with room for them has no limit."""
    if terms.is_run(term) and length <= term.longest < math.inf:
        return terms.repeat(term.parts[0], term.data[0])
    if term.kind is Kind.CONCAT:
        return terms.concat(without_far_limits(term.parts[0], length), *term.parts[1:])
    if term.kind is Kind.EITHER:
        return terms.either(*(without_far_limits(part, length) for part in term.parts))
    return term


def _options(parts: Parts) -> Iterator[Parts]:
    head, rest = parts[0], parts[1:]
    if head.kind is Kind.CONCAT:
        yield from _options(head.parts + rest)
    elif head.kind is Kind.EITHER:
        for option in head.parts:
            yield from _options((option, *rest))
    else:
        yield parts


def _united(first: Parts, second: Parts) -> Parts | None:
    differing = [index for index, part in enumerate(first) if part is not second[index]]
    if len(differing) != 1:
        return None
    index = differing[0]
    one, other = first[index], second[index]
    if one.kind is not Kind.REPEAT or other.kind is not Kind.REPEAT or one.parts != other.parts:
        return None
    (low, high), (other_low, other_high) = sorted([one.data, other.data])
    if other_low > high + 1:
        return None
    return (*first[:index], terms.repeat(one.parts[0], low, max(high, other_high)), *first[index + 1 :])
