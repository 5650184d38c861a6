"""Holds an answer's latest tokens back, so that it can start again from an earlier one."""

import codecs
from bisect import bisect_left, bisect_right
from dataclasses import replace

from strictserve.core.generation import Delta, TokenLogprob
from strictserve_grammar import Vocabulary


class HeldAnswer:
    """The tokens of one answer, over all of its requests to the engine, and how many of them have been released."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens: list[int] = []
        self.text = bytearray()
        self.released = 0
        self._vocabulary = vocabulary
        self._starts = [0]
        self._rows: list[TokenLogprob] = []
        self._latest = Delta()
        self._cached_tokens: int | None = None
        self._decoder = codecs.getincrementaldecoder("utf-8")()

    def add(self, delta: Delta) -> None:
        self._latest = delta
        self._rows += delta.logprobs
        self._cached_tokens = delta.usage.cached_tokens if self._cached_tokens is None else self._cached_tokens
        for token in delta.tokens:
            self.tokens.append(token)
            self.text += self._vocabulary.text_bytes(token)
            self._starts.append(len(self.text))

    def release(self, end: int | None) -> list[Delta]:
        """The tokens that lie wholly before this byte, if any are new. None gives the answer's last delta."""
        first, last = self.released, len(self.tokens) if end is None else self._token_at(end)
        if end is not None and last <= first:
            return []
        self.released = last
        return [
            replace(
                self._latest if end is None else Delta(),
                text=self._decoder.decode(bytes(self.text[self._starts[first] : self._starts[last]])),
                tokens=self.tokens[first:last],
                logprobs=self._rows[first:last],
                usage=replace(self._latest.usage, cached_tokens=self._cached_tokens or 0),
            )
        ]

    def with_text_at(self, start: int, text: bytes, keep_released: bool = False) -> list[int]:
        """The answer's tokens if this text came from that byte on. A token that could merge with it is written anew."""
        kept = self.released if keep_released else self._token_at(max(0, start - 1))
        return self.tokens[:kept] + self._vocabulary.encode(bytes(self.text[self._starts[kept] : start]) + text)

    def rest_of_token(self, start: int) -> bytes:
        return bytes(self.text[start : self._starts[min(bisect_left(self._starts, start + 1), len(self.tokens))]])

    def start_again(self, opening: list[int]) -> int:
        """The engine gives an opening back as its first tokens. Returns the opening's length in bytes."""
        self.tokens, self._rows, self.text, self._starts = [], [], bytearray(), [0]
        return sum(len(self._vocabulary.text_bytes(token)) for token in opening)

    def _token_at(self, byte: int) -> int:
        return bisect_right(self._starts, byte) - 1
