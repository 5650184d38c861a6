"""The grammar workers' calls for an overruled value: one reads the model's text, and one tries the readings."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from strictserve.core.conventions import Conventions
from strictserve.core.generation import GrammarEnding
from strictserve.core.value_types import Expected
from strictserve.workers.compiling import shared_compiler
from strictserve_grammar import Vocabulary

if TYPE_CHECKING:
    from strictserve.readings.values import Form


class ValueReader:
    def __init__(self, vocabulary: Vocabulary) -> None:
        # The libraries take a second to import, and the front end imports this module only for its names.
        from strictserve.readings.context import Context
        from strictserve.readings.values import read_value

        self._context, self._read = Context, read_value

    def __call__(self, text: str, expected: Expected, conventions: Conventions, texts: Sequence[str]) -> list["Form"]:
        return self._read(text, expected, self._context(conventions, texts))


class Admitted(NamedTuple):
    """One way to go on that the grammar takes."""

    group: int
    option: int
    variant: int
    tokens: list[int]


class ContinuationChecker:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._compiler = vocabulary, shared_compiler(vocabulary, keeps_grammars=True)

    def __call__(
        self, ending: GrammarEnding, groups: Sequence[Sequence[Sequence[tuple[bytes, bool]]]], has_markers: bool
    ) -> list[Admitted]:
        """The options that may follow the opening, from the first group that has any, each in its first such variant.

        A variant is a text, and whether the answer ends with it.
        """
        matcher = self._compiler.matcher_after(ending.grammar, list(ending.opening), ending.budget, ending.sources)
        found: list[Admitted] = []
        for group, options in enumerate(groups if matcher else ()):
            for option, variants in enumerate(options):
                for variant, (text, is_last) in enumerate(variants):
                    tokens = encode(self._vocabulary, text, has_markers) + [self._vocabulary.end_tokens[0]] * is_last
                    if matcher and matcher.validate(tokens) == len(tokens):
                        found.append(Admitted(group, option, variant, tokens))
                        break
            if found:
                break
        return found


def encode(vocabulary: Vocabulary, text: bytes, has_markers: bool) -> list[int]:
    """With `has_markers`, a marker's name stands for its token, as in the punctuation of a call's arguments."""
    pieces = vocabulary.split_at_markers(text.decode(errors="surrogateescape")) if has_markers else []
    if len(pieces) < 2:
        return vocabulary.encode(text)
    tokens = []
    for index, piece in enumerate(pieces):
        tokens += (
            [vocabulary.markers[piece]] if index % 2 else vocabulary.encode(piece.encode(errors="surrogateescape"))
        )
    return tokens
