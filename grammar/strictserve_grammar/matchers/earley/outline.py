"""Follows the text around a constraint's JSON documents, with no tokenizer and no schema. Its user reads those."""

import pickle
from typing import Any

from strictserve_grammar.frontends.rules.reader import ConstraintReader
from strictserve_grammar.ir.scalars.terms import ANY_CHAR, literal
from strictserve_grammar.ir.symbols import Document, Marker, Metered, Symbol
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.lexemes import Call, Lexeme, Special, can_end
from strictserve_grammar.matchers.earley.network import link
from strictserve_grammar.matchers.earley.position import bounded_work
from strictserve_grammar.matchers.earley.tokenizer import Piece, PlanTokenizer
from strictserve_grammar.vocab.vocabulary import Vocabulary

OutlineState = frozenset[states.Item]
"""Empty where the text cannot be read so. A union holds the readings of both."""


def dump_outline(vocabulary: Vocabulary, kind: str, value: Any) -> bytes | None:
    """For `Outline`, in another process of the same program. None if the constraint embeds no schema."""
    schemas: list[Any] = []
    reader = ConstraintReader(vocabulary, lambda *schema: schemas.append(schema))
    rules = reader.builder.finish(reader.read(kind, value))
    names = {token: name for name, token in vocabulary.markers.items()}

    def as_text(symbol: Symbol) -> Symbol:
        match symbol:
            case Marker(token):
                return literal(names[token])
            case Metered(term):
                return term
            case Document():
                return Document(0)
        return symbol

    table = tuple(tuple(tuple(map(as_text, symbols)) for symbols in rule) for rule in rules)
    return pickle.dumps(table) if schemas else None


class Outline:
    def __init__(self, data: bytes) -> None:
        with bounded_work():
            self.start = states.start(link(pickle.loads(data), [Call(0, ANY_CHAR, b"0")], _NoTokenizer()))

    def step(self, state: OutlineState, character: str) -> OutlineState:
        """Raises ConstraintError if the character costs too much to follow."""
        if state:
            with bounded_work():
                for byte in character.encode():
                    state = states.step(state, byte)
        return state

    def split(self, state: OutlineState) -> tuple[OutlineState, OutlineState]:
        """The state if no document starts here, and the state after one that does."""
        state, calls = states.split_calls(state)
        return state, calls[0][1] if calls else frozenset()


class _NoTokenizer(PlanTokenizer):
    """Linking needs to know only which terminals may be empty."""

    def __init__(self) -> None:
        self.ending = self._ending  # type: ignore[assignment]

    def _ending(self, lexeme: Lexeme) -> tuple[int, Piece]:
        return int(lexeme is not Special.END and not can_end(lexeme)), b""
