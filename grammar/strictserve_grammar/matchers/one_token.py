"""A matcher for a request that only weighs a few next tokens, as the server's scoring does."""

from collections.abc import Sequence
from typing import Self

from strictserve_grammar.base.bitmasks import Mask, mask_of, mask_words
from strictserve_grammar.matchers.matcher import Matcher, Place
from strictserve_grammar.matchers.parser import Parser
from strictserve_grammar.vocab.vocabulary import Vocabulary


def matcher_among(tokens: Sequence[int], vocabulary: Vocabulary, max_rollback: int = 0) -> Matcher:
    """Allows just these tokens at every step, whatever they are: markers and end tokens too."""
    return Matcher(vocabulary, Place(None, _Among(tokens, vocabulary)), None, max_rollback)


class _Among(Parser[None]):
    def __init__(self, tokens: Sequence[int], vocabulary: Vocabulary) -> None:
        self._tokens, self._vocabulary = tokens, vocabulary

    def mask(self) -> Mask:
        return mask_of([self._tokens], mask_words(self._vocabulary.size))

    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        return self if token in self._tokens else None

    def can_end(self) -> bool:
        return any(token in self._tokens for token in self._vocabulary.end_tokens)
