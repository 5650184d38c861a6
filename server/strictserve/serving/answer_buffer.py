"""Holds an answer's latest tokens back from the client, for as long as they may still be replaced."""

import codecs
from bisect import bisect_right
from collections.abc import Sequence

from strictserve.core.generation import Delta, TokenLogprob
from strictserve_grammar import Vocabulary


class AnswerBuffer:
    """The tokens of one answer, over all of its requests to the engine. The first `released` of them are final."""

    def __init__(self, vocabulary: Vocabulary, listed_logprobs: int | None) -> None:
        self.tokens: list[int] = []
        self.text = bytearray()
        self.released = 0
        self._vocabulary, self._listed_logprobs = vocabulary, listed_logprobs
        self._offsets = [0]
        self._rows: list[TokenLogprob] = []
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def offset(self, index: int) -> int:
        """The byte at which a token starts."""
        return self._offsets[index]

    def token_at(self, offset: int) -> int:
        """The index of the token that holds a byte."""
        return bisect_right(self._offsets, offset) - 1

    def append(self, tokens: Sequence[int], rows: Sequence[TokenLogprob]) -> None:
        self._rows += rows
        for token in tokens:
            self.tokens.append(token)
            self.text += self._vocabulary.text_bytes(token)
            self._offsets.append(len(self.text))

    def replace(self, start: int, end: int, tokens: Sequence[int]) -> None:
        """Puts tokens that the model did not sample in the place of some that are held."""
        assert start >= self.released
        listed, rows = self._listed_logprobs, []
        if listed is not None:  # The rows spell the text, so an end token has none.
            rows = [TokenLogprob.certain(token, listed) for token in tokens if token not in self._vocabulary.end_tokens]
        tokens, rows = [*tokens, *self.tokens[end:]], rows + self._rows[end:]
        del self.text[self._offsets[start] :], self.tokens[start:], self._rows[start:], self._offsets[start + 1 :]
        self.append(tokens, rows)

    def release(self, count: int) -> Delta:
        """The part of the first `count` tokens that has not been released yet."""
        first, self.released = self.released, max(self.released, count)
        text = self._decoder.decode(self.text[self._offsets[first] : self._offsets[self.released]])
        return Delta(text, self.tokens[first : self.released], self._rows[first : self.released])
