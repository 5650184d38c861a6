"""What rules are made of. All of it pickles."""

from dataclasses import dataclass
from typing import NamedTuple

from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import Term


@dataclass(frozen=True)
class Marker:
    """One of the tokenizer's added tokens, such as <tool_call>."""

    token: int


@dataclass(frozen=True)
class Document:
    """A JSON document of the schema with this index."""

    schema: int


@dataclass(frozen=True)
class Metered:
    """Text that may take at most so many tokens."""

    term: Term
    max_tokens: int


@dataclass(frozen=True, eq=False)
class Machine:
    """A deterministic automaton. Each state has its moves, and its shortest way to an end: none if it is one."""

    moves: tuple[tuple[tuple[Ranges, int], ...], ...]
    next_to_end: tuple[tuple[str, int] | None, ...]


class MachineState(NamedTuple):
    machine: Machine
    state: int = 0


Symbol = int | Term | Marker | Document | Metered | MachineState
"""A number stands for the rule at that index."""
Symbols = tuple[Symbol, ...]
Rules = tuple[tuple[Symbols, ...], ...]
"""The alternatives of each rule. The last rule is the start."""
