"""One request's sources, and the parts of them that an `x-verbatim` string may be.

A string in progress is the set of words at which it may have started, so the index is a few flat arrays.
"""

import json
from collections.abc import Iterator, Sequence
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
import regex

from strictserve_grammar.base.bitmasks import Mask, Tokens, mask_of
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.ir.scalars.derivatives import derive
from strictserve_grammar.ir.scalars.terms import ANY_CHAR, ANYTHING, NOTHING, Kind, Term, both, is_run
from strictserve_grammar.vocab.token_index import TokenIndex
from strictserve_grammar.vocab.vocabulary import Vocabulary

# No string can hold a lone surrogate, so none reaches from one source into the next.
_BARRIER = "\ud800"
_JOINER = 0x200D
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}ー"
_LETTER = regex.compile(rf"(?![{_UNSPACED}])[\p{{L}}\p{{N}}_]")
_ATTACHED = regex.compile(r"[\p{M}\p{Emoji_Modifier}\u200d]")
_FEW_STARTS = 24
_REMEMBERED_BYTES = 2
_TELLING_BYTES = 4

# The next place at which a pattern is satisfied, the link after that, and the last such place.
_Link = tuple[int, "_Link | None", int]


class SourceIndex:
    """`text` is the sources with JSON's escapes. `offsets` leads from a character's index into it."""

    def __init__(self, sources: Sequence[str], vocabulary: Vocabulary) -> None:
        self.token_index = vocabulary.index
        self.characters = joined = _BARRIER.join(sources) + _BARRIER
        self.text = _as_json(joined)
        points = np.frombuffer(joined.encode("utf-32-le", "surrogatepass"), "<u4")
        alphabet = np.flatnonzero(np.bincount(points))
        table = np.zeros((5, alphabet[-1] + 1), np.uint8)
        table[:, alphabet] = np.transpose([_traits(chr(point), vocabulary) for point in alphabet.tolist()])
        widths, *flags = table.take(points, axis=1)
        is_letter, is_attached, is_space, is_barrier = (row.view(np.bool_) for row in flags)
        self.offsets = np.concatenate([[0], np.cumsum(widths, dtype=np.intp)])

        # An accent belongs to the character before it, and so does what a joiner ties to an emoji.
        in_word = is_letter[np.maximum.accumulate(np.where(is_attached, 0, np.arange(len(points))))]
        is_blank = is_space | is_barrier
        is_tied = is_attached[1:] | (points[:-1] == _JOINER) | (in_word[:-1] & in_word[1:])
        is_edge = np.concatenate([[True], ~is_tied | is_space[:-1] | is_space[1:]])
        self.starts = np.flatnonzero(is_edge & ~is_blank)
        self.ends = np.flatnonzero(is_edge[1:] & ~is_blank[:-1]) + 1
        self.barriers = np.flatnonzero(is_barrier)
        self.end_offsets = self.offsets[self.ends]
        self._cursors: dict[Term, SourceCursor | None] = {}

    def cursor(self, term: Term) -> "SourceCursor | None":
        """At the start of a part that the term holds. None if there is no such part."""
        if term not in self._cursors:
            parts = _Parts(self, term)
            start = SourceCursor(parts, np.arange(len(parts.starts)), 0, Cursor(term))
            self._cursors[term] = start if len(parts.starts) else None
        return self._cursors[term]

    @cached_property
    def in_other_cases(self) -> tuple[bytes, ...]:
        return self.text.lower(), self.text.title()


class _Parts:
    """For each start of a part that a term holds, its nearest and its farthest end, as offsets into the text."""

    def __init__(self, index: SourceIndex, term: Term) -> None:
        self.index = index
        least, most, pattern = _split_lengths(term)
        starts, ends = index.starts, index.ends
        first = np.searchsorted(ends, starts + max(least, 1))
        limits = np.minimum(
            starts + min(most, len(index.characters)), index.barriers[index.barriers.searchsorted(starts)]
        )
        last = np.searchsorted(ends, limits, "right") - 1
        fits = first <= last
        starts, first, last = starts[fits], ends[first[fits]], ends[last[fits]]
        self._links: list[_Link] | None = None
        if pattern is not ANYTHING:
            found = list(_matching(index, pattern, starts.tolist(), first.tolist(), last.tolist()))
            self._links = [link for _, link, _ in found]
            starts, first, last = (
                np.array([(start, link[0], end) for start, link, end in found], np.intp).reshape(-1, 3).T
            )
        self.starts, self.first, self.last = index.offsets[starts], index.offsets[first], index.offsets[last]

    @cached_property
    def longest(self) -> int:
        return int((self.last - self.starts).max())

    @cached_property
    def longest_ending(self) -> int:
        """The most bytes from anywhere in a part to its nearest end."""
        if self._links is not None:
            return self.longest
        return int(max((self.first - self.starts).max(), np.diff(self.index.end_offsets).max(initial=0)))

    def ends(self, which: int, offset: int) -> Iterator[int]:
        """Where the part with this start may end, from the offset on."""
        offset, last = max(offset, self.first[which]), self.last[which]
        if self._links is None:
            ends = self.index.end_offsets
            yield from ends[ends.searchsorted(offset) : ends.searchsorted(last, "right")]
            return
        link: _Link | None = self._links[which]
        while link and (end := self.index.offsets[link[0]]) <= last:
            if end >= offset:
                yield end
            link = link[1]


class SourceCursor:
    """A place in a verbatim string, as `Cursor` is in any other. Unlike that one, it always has a way to end."""

    def __init__(self, parts: _Parts, which: Tokens, length: int, unsourced: Cursor) -> None:
        self.parts, self.length = parts, length
        self.unsourced = unsourced
        """What the schema would let follow if it asked for no source."""
        self._which = which
        self._children: dict[bytes, SourceCursor | None] = {}

    @cached_property
    def can_end(self) -> bool:
        ends = self.parts.index.end_offsets
        return (
            self.unsourced.can_end
            and self.length > 0
            and bool((ends[ends.searchsorted(self._offsets)] == self._offsets).any())
        )

    def advance(self, data: bytes) -> "SourceCursor | None":
        cursor: SourceCursor | None = self
        while cursor and data:
            count = 1 if len(cursor._which) > _FEW_STARTS else len(data)
            cursor, data = cursor._child(data[:count]), data[count:]
        return cursor

    def ending(self) -> bytes:
        """About the shortest."""
        return self._ending(self._nearest_first[0], self.length)

    def endings(self) -> Iterator[bytes]:
        """The rest of every part: the nearest end of each start, and then the others."""
        parts, given = self.parts, set()
        for wants_all in (False, True):
            for which in self._nearest_first:
                offset = parts.starts[which] + self.length
                for end in parts.ends(which, offset):
                    if (ending := parts.index.text[offset:end]) not in given:
                        given.add(ending)
                        yield ending
                    if not wants_all:
                        break

    def detours(self) -> Iterator[bytes]:
        return iter(())

    def forced_bytes(self) -> bytes:
        """The text up to the nearest end, if the source goes on in one way only."""
        if len(self._which) > _FEW_STARTS:
            return b""
        endings = {self._ending(which, self.length) for which in self._which}
        return endings.pop() if len(endings) == 1 else b""

    @cached_property
    def tokens(self) -> Tokens:
        """Those that go on along the source, and stay inside the string."""
        return np.fromiter(self._continuations, np.intp)

    @cached_property
    def token_endings(self) -> list[tuple[int, bytes]]:
        """Each of `tokens`, with an ending after it."""
        pieces, found = self.parts.index.token_index.pieces, self._continuations.items()
        return [(token, self._ending(which, self.length + len(pieces[token]))) for token, which in found]

    @cached_property
    def unfit_openers(self) -> Mask:
        """At a string's start: the tokens that would open it with text that no part starts with."""
        token_index = self.parts.index.token_index
        openers = token_tables(token_index).openers.items()
        unfit = [token for token, text in openers if text and not (text[0] in self.next_bytes and self.advance(text))]
        return mask_of([unfit], token_index.words)

    @cached_property
    def next_bytes(self) -> set[int]:
        return set(np.frombuffer(self.parts.index.text, np.uint8)[self._offsets].tobytes())

    @cached_property
    def near_misses(self) -> list[int]:
        """The tokens that would go on along the source in another letter case, to a word's end or a good way.

        A letter or two say nothing: an invented "Faysville" starts as "for" does.
        """
        index, pieces = self.parts.index, self.parts.index.token_index.pieces
        found = (pair for text in index.in_other_cases for pair in self._walk(text).items())
        lengths = ((token, which, self.length + len(pieces[token])) for token, which in found)
        return [token for token, which, end in lengths if end >= _TELLING_BYTES or not self._ending(which, end)]

    @cached_property
    def _offsets(self) -> Tokens:
        return self.parts.starts[self._which] + self.length

    @cached_property
    def _nearest_first(self) -> Tokens:
        if len(self._which) == 1:
            return self._which
        ends = self.parts.index.end_offsets
        nearest = np.maximum(ends[ends.searchsorted(self._offsets)], self.parts.first[self._which])
        # Small integers are sorted in linear time.
        return self._which[np.argsort(np.minimum(nearest - self._offsets, 2**16 - 1).astype(np.uint16), kind="stable")]

    @cached_property
    def _continuations(self) -> dict[int, int]:
        return self._walk(self.parts.index.text)

    def _ending(self, which: int, length: int) -> bytes:
        offset = self.parts.starts[which] + length
        return self.parts.index.text[offset : next(self.parts.ends(which, offset))]

    def _child(self, data: bytes) -> "SourceCursor | None":
        if data in self._children:
            return self._children[data]
        text, offsets = self.parts.index.text, self._offsets
        if len(data) == 1:
            agrees = np.frombuffer(text, np.uint8)[offsets] == data[0]
        else:
            agrees = np.array([text.startswith(data, offset) for offset in offsets.tolist()])
        child = None
        if agrees.any() and len(which := self._which[agrees & (offsets + len(data) <= self.parts.last[self._which])]):
            unsourced = self.unsourced.advance(data)
            child = unsourced and SourceCursor(self.parts, which, self.length + len(data), unsourced)
        if self.length < _REMEMBERED_BYTES:
            self._children[data] = child
        return child

    def _walk(self, text: bytes) -> dict[int, int]:
        """Each token that follows the text from some start, with one such start."""
        if len(self._which) > _FEW_STARTS:
            return self._walk_together(text)
        parts, token_index, found = self.parts, self.parts.index.token_index, {}
        for which in self._nearest_first[::-1].tolist():
            rest = text[
                (offset := parts.starts[which] + self.length) : min(offset + token_index.longest, parts.last[which])
            ]
            for length in range(1, len(rest) + 1):
                for token in token_index.by_piece.get(rest[:length], ()):
                    found[token] = which
        return found

    def _walk_together(self, text: bytes) -> dict[int, int]:
        """Runs down the token trie from all starts at once."""
        parts, token_index = self.parts, self.parts.index.token_index
        edges, data, which = token_tables(token_index).edges, np.frombuffer(text, np.uint8), self._nearest_first
        offsets, nodes = parts.starts[which] + self.length, np.zeros(len(which), np.intp)
        found, depth = {}, 0
        while len(which):
            keys, first, inverse = np.unique(nodes * 256 + data[offsets], return_index=True, return_inverse=True)
            children = edges.searchsorted(keys)
            goes_on = (edges[children] == keys)[inverse] & (offsets < parts.last[which])
            # Where the first of its kind has run past its last end, another may not have.
            if not goes_on[first].all():
                first = np.flatnonzero(goes_on)[np.unique(inverse[goes_on], return_index=True)[1]]
            for start, offset in zip(which[first].tolist(), offsets[first].tolist(), strict=True):
                for token in token_index.by_piece.get(text[offset - depth : offset + 1], ()):
                    found[token] = start
            which, offsets, nodes = which[goes_on], offsets[goes_on] + 1, children[inverse[goes_on]] + 1
            depth += 1
        return found


class TokenTables(NamedTuple):
    edges: Tokens
    """The trie's, sorted: at index i, 256 times the parent of node i + 1, plus the byte that leads there."""
    quotes: Tokens
    """How many each token holds."""
    quoted: Tokens
    """The tokens that hold any."""
    openers: dict[int, bytes]
    """The tokens that only open a string, each with the text that it starts the string with."""


@lru_cache(maxsize=4)
def token_tables(token_index: TokenIndex) -> TokenTables:
    trie = token_index.trie
    edges = np.repeat(np.arange(trie.size), trie.child_counts) * 256 + trie.last_bytes[1:]
    quotes = np.array([piece.count(b'"') for piece in token_index.pieces])
    pieces = {token: token_index.pieces[token].removeprefix(b" ") for token in np.flatnonzero(quotes == 1).tolist()}
    openers = {token: piece[1:] for token, piece in pieces.items() if piece.startswith(b'"')}
    return TokenTables(np.append(edges, trie.size * 256), quotes, np.flatnonzero(quotes), openers)


def _as_json(text: str) -> bytes:
    return json.dumps(text, ensure_ascii=False)[1:-1].encode(errors="surrogatepass")


def _traits(character: str, vocabulary: Vocabulary) -> tuple[int, bool, bool, bool, bool]:
    is_letter, is_attached = bool(_LETTER.match(character)), bool(_ATTACHED.match(character))
    is_space = character.isspace() or character == _BARRIER
    return len(_as_json(character)), is_letter, is_attached, is_space, not vocabulary.can_write(character)


def _split_lengths(term: Term) -> tuple[int, float, Term]:
    """Lengths are arithmetic on the offsets. Left in the pattern, they would multiply its states."""
    parts = term.parts if term.kind is Kind.BOTH else (term,)
    runs = [part for part in parts if is_run(part) and part.parts[0] is ANY_CHAR]
    return int(min(term.shortest, 2**31)), term.longest, both(*(part for part in parts if part not in runs))


def _matching(
    index: SourceIndex, pattern: Term, starts: list[int], firsts: list[int], lasts: list[int]
) -> Iterator[tuple[int, _Link, int]]:
    """Each start at which the pattern matches up to an end between its first and last, with the extremes of those.

    Runs from different starts that reach a word's end in the same state share the rest, which keeps the work linear.
    """
    characters, ends = index.characters, index.ends.tolist()
    known: dict[tuple[int, Term], _Link | None] = {}

    @cache
    def read(term: Term, word: str) -> Term:
        for character in word:
            if (term := NOTHING if character == _BARRIER else step(term, character)) is NOTHING:
                break
        return term

    step = cache(derive)
    for start, number, first, last in zip(
        starts, index.ends.searchsorted(starts, "right").tolist(), firsts, lasts, strict=True
    ):
        path, term, place, link = [], pattern, start, None
        while number < len(ends) and (term := read(term, characters[place : ends[number]])) is not NOTHING:
            place, number = ends[number], number + 1
            if (place, term) in known:
                link = known[place, term]
                break
            path.append((place, term))
        for place, term in reversed(path):
            known[place, term] = link = (place, link, link[2] if link else place) if term.nullable else link
        while link and link[0] < first:
            link = link[1]
        if link and link[0] <= last:
            yield start, link, _last_within(link, last)


def _last_within(link: _Link, limit: int) -> int:
    if link[2] <= limit:
        return link[2]
    while link[1] and link[1][0] <= limit:
        link = link[1]
    return link[0]
