"""Stands in for the model: it writes an answer that is known beforehand."""

from collections.abc import Container, Sequence
from itertools import accumulate

from strictserve_grammar import Vocabulary

_LOOKAHEAD_BYTES = 24


class Script:
    """Writes the given tokens. Where a jump has ended inside one of them, it goes on in the tokenizer's usual way."""

    def __init__(self, vocabulary: Vocabulary, tokens: Sequence[int]) -> None:
        self._vocabulary = vocabulary
        pieces = [vocabulary.text_bytes(token) for token in tokens]
        self.text = b"".join(pieces)
        starts = accumulate(map(len, pieces), initial=0)
        self._token_at = dict(zip(starts, [*tokens, vocabulary.end_tokens[0]], strict=True))
        self._read_tokens = self._read_bytes = 0

    def sample(self, written: Sequence[int], draft: Sequence[int], sampled_places: Container[int] | None) -> list[int]:
        """As much of the draft as the model would have written itself, token for token, and one token more.

        A place of the draft that is not among `sampled_places` is forced. With None, every place is sampled.
        """
        text_bytes = self._vocabulary.text_bytes
        self._read_bytes += sum(len(text_bytes(token)) for token in written[self._read_tokens :])
        self._read_tokens, at = len(written), self._read_bytes
        tokens = []
        for place, token in enumerate(draft):
            if (sampled_places is None or place in sampled_places) and token != self._next(at):
                break
            tokens.append(token)
            if token in self._vocabulary.end_tokens:
                return tokens
            at += len(text_bytes(token))
        return [*tokens, self._next(at)]

    def _next(self, at: int) -> int:
        if at not in self._token_at:
            self._token_at[at] = self._vocabulary.encode(self.text[at : at + _LOOKAHEAD_BYTES])[0]
        return self._token_at[at]


def ngram_draft(tokens: Sequence[int], shortest: int, longest: int, length: int) -> list[int]:
    """As vLLM's GPU speculator drafts: what followed the latest longest match, padded with the last token."""
    text, found = "".join(map(chr, tokens)), []
    for size in range(longest, shortest - 1, -1):
        if (start := text.rfind(text[-size:], 0, len(text) - 1)) >= 0:
            found = list(tokens[start + size : start + size + length])
            break
    return found + [tokens[-1]] * (length - len(found))
