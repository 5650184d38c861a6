"""What is left of a terminal, to the byte. Every lexeme that a move leads to can be finished."""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from functools import lru_cache
from typing import NamedTuple

from strictserve_grammar.ir.scalars import derivatives
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import Kind, Term
from strictserve_grammar.ir.symbols import MachineState, Marker
from strictserve_grammar.matchers.earley import utf8
from strictserve_grammar.matchers.earley.merging import merged

_COMPARED_WORDS = 256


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
    spans: utf8.Spans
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


@lru_cache(maxsize=1 << 15)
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
            return _with_targets(utf8.further_steps(spans, owed), targets)
        case Special.ANY_BYTES:
            return (((1 << 256) - 1, lexeme),)
    return ()


def _on_bytes(on_characters: Iterable[tuple[Ranges, Lexeme]]) -> Moves:
    labels: dict[Lexeme, int] = {}
    spans = [(*span, labels.setdefault(target, len(labels))) for points, target in on_characters for span in points]
    return _with_targets(utf8.first_steps(tuple(sorted(spans))), tuple(labels))


def _with_targets(steps: Iterable[utf8.Step], targets: tuple[Lexeme, ...]) -> Moves:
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
