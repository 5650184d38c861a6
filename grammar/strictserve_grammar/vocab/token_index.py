"""Every lookup into a vocabulary's tokens. `Vocabulary.index` builds it once, and all matchers share it."""

import math
import re
from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable
from functools import cached_property
from itertools import combinations

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, Tokens, mask_words, tokens_of
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.base.seen import Seen, holds, starting_with
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.vocab.token_classes import TokenClasses

_CLOSER = re.compile(rb'["\]}](?=.)', re.DOTALL)
_DIGIT = re.compile(rb"[0-9](?=.)", re.DOTALL)
_NUMBER = re.compile(rb"[-+.0-9eE]*.?", re.DOTALL)
_END_OF_LITERAL = re.compile(rb"(?:(?:(?:t?r)?u)?e|(?:(?:f?a)?l)?se|(?:n?u)?ll|l)(?=.)", re.DOTALL)
# Tokens seldom reach across the space after a comma or a colon, so the text on either side is counted apart.
_SEPARATOR = re.compile(rb"(?<=[,:])(?= )")
_ACTIVE = re.compile(rb'["{}\[\],\\]')
_PLAIN_TEXT = re.compile(r'[^\x00-\x1f"\\\x7f\ufffd]{1,255}')
_LONGEST_CHUNK = 96
_COMPARED_WORDS = 32


class Trie:
    """The tokens' prefixes, as arrays. Node 0 is the empty prefix. The children of a node are consecutive."""

    def __init__(self, pieces: list[bytes]) -> None:
        prefixes = {b""}
        for piece in pieces:
            while piece not in prefixes:
                prefixes.add(piece)
                piece = piece[:-1]
        ordered = sorted(sorted(prefixes), key=len)
        numbers = {prefix: node for node, prefix in enumerate(ordered)}
        self.size = len(ordered)
        self.last_bytes = np.array([0, *(prefix[-1] for prefix in ordered[1:])], np.intp)
        self.parents = np.array([numbers[prefix[:-1]] for prefix in ordered], np.intp)
        self.child_counts = np.bincount(self.parents[1:], minlength=self.size)
        self.first_children = np.cumsum(self.child_counts) - self.child_counts + 1
        self.token_nodes = np.array([numbers[piece] for piece in pieces], np.intp)


def json_exits(pieces: list[bytes]) -> dict[bytes, list[int]]:
    """Each text that might end a JSON document, with the tokens that start with it and go on."""
    exits = defaultdict(list)
    for token, piece in enumerate(pieces):
        if piece.isalpha():
            found = [_END_OF_LITERAL.match(piece)]
        else:
            number = _NUMBER.match(piece)
            found = [_END_OF_LITERAL.match(piece), *_CLOSER.finditer(piece)]
            found += _DIGIT.finditer(piece, 0, number.end() if number else 0)
        for match in filter(None, found):
            exits[piece[: match.end()]].append(token)
    return dict(exits)


class TokenIndex:
    def __init__(self, pieces: list[bytes], end_tokens: tuple[int, ...]) -> None:
        self.pieces, self.end_tokens = pieces, end_tokens
        self.words = mask_words(len(pieces))
        self.longest = max(map(len, self.pieces))
        self.by_piece: defaultdict[bytes, list[int]] = defaultdict(list)
        self._closing: defaultdict[bytes, list[int]] = defaultdict(list)
        self._enclosing: defaultdict[bytes, list[int]] = defaultdict(list)
        for token, piece in enumerate(self.pieces):
            self.by_piece[piece].append(token)
            if b'"' in piece:
                self._index_quotes(token, piece)
        self.byte_tokens = {piece[0]: tokens[-1] for piece, tokens in self.by_piece.items() if len(piece) == 1}
        self._order = np.array(sorted(range(len(pieces)), key=pieces.__getitem__), np.intp)
        self._sorted = [*(pieces[token] for token in self._order.tolist()), b"\xff"]
        self.is_inert = [not _ACTIVE.search(piece) for piece in self.pieces]
        self.spanning = self._find(rb"[,:] .")
        """Tokens that go on into a further key or item."""
        self.ending_objects = np.array(self._find(rb"\}"), np.intp)
        self.numerals = np.array(self._find(rb"\A[1-9][0-9]*\Z"), np.intp)
        self.longest_numeral = max(len(self.pieces[token]) for token in self.numerals)
        self.max_opened = max(len(re.findall(rb"[\[{]", self.pieces[token])) for token in self._find(rb"[\[{]"))
        self._chunk_tokens = byte_cache(16 * MIB)(self._fewest_tokens)
        self._remembered_cost = byte_cache(MIB)(self._cost)
        self.ending = byte_cache(8 * MIB)(self._cheapest_ending)

    @cached_property
    def classes(self) -> TokenClasses:
        return TokenClasses(self.pieces, self.ending)

    @cached_property
    def plain_lengths(self) -> bytes:
        """Each token's characters, if they are whole ones that a JSON string holds as they are. Otherwise 0."""
        texts = (piece.decode(errors="replace") for piece in self.pieces)
        return bytes(len(text) if _PLAIN_TEXT.fullmatch(text) else 0 for text in texts)

    @cached_property
    def is_plain(self) -> bytes:
        return bytes(map(bool, self.plain_lengths))

    @cached_property
    def trie(self) -> Trie:
        return Trie(self.pieces)

    def longer_than(self, text: bytes) -> Tokens:
        """The tokens that start with the text and go on."""
        first = bisect_left(self._sorted, text + b"\x00", 0, len(self._order))
        return self._order[first : bisect_left(self._sorted, text + b"\xff", first, len(self._order))]

    def all_start(self, mask: Mask, written: Iterable[int]) -> bool:
        """Whether each token of the mask starts the written text. A budget that forbids only those steers nothing."""
        text = b"".join(self.pieces[token] for token in written)
        return all(self.pieces[token] and text.startswith(self.pieces[token]) for token in tokens_of(mask))

    def cost(self, text: bytes) -> float:
        """The length of `tokens(text)`: infinite if the vocabulary cannot write the text."""
        # The plans of one step differ mostly before their first separator.
        split = found.start() if (found := _SEPARATOR.search(text)) else 0
        return self._remembered_cost(text[:split]) + self._remembered_cost(text[split:])

    def tokens(self, text: bytes) -> tuple[int, ...]:
        return tuple(token for chunk in _chunks(text) for token in self._chunk_tokens(chunk) or ())

    def repeating(self, seen: Seen, text: bytes) -> list[int]:
        """The tokens that may finish one of the seen strings after `text`, which is empty before its first quote."""
        index = self._closing if text else self._enclosing
        rivals = starting_with(seen, text)
        if len(rivals) > len(index):
            return [token for rest, tokens in index.items() if holds(rivals, text + rest) for token in tokens]
        return [token for rival in rivals for token in index.get(rival[len(text) :], ())]

    def following(self, seen: Seen, text: bytes) -> set[int]:
        """The tokens that go on from `text` along one of the seen strings, to its end or not."""
        tokens, waiting = {*self.repeating(seen, text)}, [b""]
        for start in waiting:
            prefix = text + start
            index = bisect_right(seen, prefix)
            while index < len(seen) and seen[index].startswith(prefix):
                longer = seen[index][len(text) : len(prefix) + 1]
                if self._sorted[bisect_left(self._sorted, longer)].startswith(longer):
                    tokens.update(self.by_piece.get(longer, ()))
                    waiting.append(longer)
                index = bisect_left(seen, text + longer + b"\xff", index)
        return tokens

    def _cost(self, text: bytes) -> float:
        total = 0
        for chunk in _chunks(text):
            if (tokens := self._chunk_tokens(chunk)) is None:
                return math.inf
            total += len(tokens)
        return total

    def _find(self, pattern: bytes) -> list[int]:
        search = re.compile(pattern).search
        return [token for token, piece in enumerate(self.pieces) if search(piece)]

    def _index_quotes(self, token: int, piece: bytes) -> None:
        quotes = [index for index, byte in enumerate(piece) if byte == ord('"')]
        for last in quotes:
            self._closing[piece[: last + 1]].append(token)
        for first, last in combinations(quotes, 2):
            self._enclosing[piece[first : last + 1]].append(token)

    def _fewest_tokens(self, chunk: bytes) -> tuple[int, ...] | None:
        best: dict[int, tuple[int, ...]] = {len(chunk): ()}
        for start in reversed(range(len(chunk))):
            for end, rest in list(best.items()):
                tokens = self.by_piece.get(chunk[start:end])
                if tokens and (start not in best or len(rest) + 1 < len(best[start])):
                    best[start] = (tokens[-1], *rest)
        return best.get(0)

    def _cheapest_ending(self, cursor: Cursor) -> bytes | None:
        listed = cursor.listed_endings(_COMPARED_WORDS)
        return min(listed, key=self.cost) if listed else cursor.ending()


def _chunks(text: bytes) -> Iterable[bytes]:
    chunks = _SEPARATOR.split(text)
    if len(text) <= _LONGEST_CHUNK:
        return chunks
    # Cut from the end, so that a text and its own tail share their chunks.
    return (
        chunk[max(end - _LONGEST_CHUNK, 0) : end]
        for chunk in chunks
        for end in reversed(range(len(chunk), 0, -_LONGEST_CHUNK))
    )
