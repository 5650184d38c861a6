"""Walks a term one character at a time, so that no automaton is built beyond the states that are visited."""

import heapq
import string
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, pairwise

from strictserve_grammar.base import deadline
from strictserve_grammar.base.caches import MIB, byte_cache, flat_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import BLANK, NOTHING, Kind, Term, both, concat, either, negate, repeat, words

MAX_SEARCHED_STATES = 20_000
# Where any of several characters will do, these make the fewest tokens.
_PREFERRED = string.ascii_lowercase + string.digits + string.ascii_uppercase + " -_.!#$%&'()*+,/:;<=>?@[]^`{|}~\"\\\n\t"
_RANK = {character: rank for rank, character in enumerate(_PREFERRED)}


@flat_cache(16 * MIB)
def derive(term: Term, character: str) -> Term:
    """What may follow `character`."""
    deadline.check()
    match term.kind:
        case Kind.CHARS:
            return BLANK if ranges.contains(term.data, ord(character)) else NOTHING
        case Kind.WORDS:
            start = bisect_left(term.data, character)
            end = bisect_left(term.data, True, start, key=lambda text: text[0] > character)
            return words(text[1:] for text in term.data[start:end])
        case Kind.CONCAT:
            options = []
            for index, part in enumerate(term.parts):
                if (rest := derive(part, character)) is not NOTHING:
                    options.append(concat(rest, *term.parts[index + 1 :]))
                if not part.nullable:
                    break
            return either(*options)
        case Kind.REPEAT:
            low, high = term.data
            return concat(derive(term.parts[0], character), repeat(term.parts[0], max(low - 1, 0), high - 1))
        case Kind.EITHER:
            return either(*(derive(part, character) for part in term.parts))
        case Kind.BOTH:
            return both(*(derive(part, character) for part in term.parts))
        case Kind.NOT:
            return negate(derive(term.parts[0], character))


def matches(term: Term, text: str) -> bool:
    if term.kind is Kind.WORDS:
        index = bisect_left(term.data, text)
        return term.data[index : index + 1] == (text,)
    if term.kind is Kind.NOT:
        return not matches(term.parts[0], text)
    if term.kind is Kind.BOTH:
        return all(matches(part, text) for part in term.parts)
    for character in text:
        term = derive(term, character)
    return term.nullable


@byte_cache(16 * MIB)
def leading_classes(term: Term) -> frozenset[Ranges]:
    if term.kind is Kind.CHARS:
        return frozenset([term.data])
    if term.kind is Kind.WORDS:
        return frozenset(ranges.of_characters(first) for first in {text[0] for text in term.data if text})
    classes: set[Ranges] = set()
    for part in term.parts:
        classes |= leading_classes(part)
        if term.kind is Kind.CONCAT and not part.nullable:
            break
    return frozenset(classes)


@byte_cache(16 * MIB)
def partition(classes: frozenset[Ranges]) -> tuple[tuple[str, Ranges], ...]:
    """Splits the code points into blocks that no class tells apart, each with the character that stands for it."""
    toggles: defaultdict[int, int] = defaultdict(int)
    for index, points in enumerate([ranges.EVERY, *classes]):
        for low, high in points:
            toggles[low] ^= 1 << index
            toggles[high + 1] ^= 1 << index
    blocks, inside = defaultdict(list), 0
    for low, end in pairwise(sorted(toggles)):
        inside ^= toggles[low]
        if inside:
            blocks[inside].append((low, end - 1))
    chosen = [(pick(tuple(block)), tuple(block)) for block in blocks.values()]
    return tuple(sorted(chosen, key=lambda pair: (_RANK.get(pair[0], len(_RANK)), pair[0])))


def pick(points: Ranges) -> str:
    """The most ordinary of these characters."""
    low, high = points[-1]
    if points[0][0] == high:
        return chr(high)
    return next((character for character in _PREFERRED if ranges.contains(points, ord(character))), chr(low))


@byte_cache(32 * MIB)
def moves(term: Term) -> tuple[tuple[str, Ranges, Term], ...]:
    """Each block of characters that may come first: one of them, all of them, and what follows."""
    blocks = ((first, points, derive(term, first)) for first, points in partition(leading_classes(term)))
    return tuple(block for block in blocks if block[2] is not NOTHING)


def is_empty(term: Term) -> bool:
    if term.plain or term.nullable:
        return term is NOTHING
    if term.kind is Kind.EITHER:
        return all(is_empty(part) for part in term.parts)
    return shortest(term) is None


@byte_cache(8 * MIB)
def shortest(term: Term) -> str | None:
    """A member with the fewest characters, or None if there is none."""
    if term.nullable:
        return ""
    match term.kind:
        case Kind.CHARS:
            return pick(term.data)
        case Kind.WORDS:
            return min(term.data, key=len, default=None)
        case Kind.CONCAT:
            pieces = [piece for part in term.parts if (piece := shortest(part)) is not None]
            return "".join(pieces) if len(pieces) == len(term.parts) else None
        case Kind.REPEAT:
            piece = shortest(term.parts[0])
            return None if piece is None else piece * term.data[0]
        case Kind.EITHER:
            parts = [part for part in term.parts if not term.plain or part.shortest == term.shortest]
            options = [option for part in parts if (option := shortest(part)) is not None]
            return min(options, key=lambda option: (len(option), option), default=None)
        case _:
            return _search(term)


def _search(start: Term) -> str | None:
    """A* over derivatives, deepest first among equals."""
    queue: list[tuple[float, int, int, Term, str]] = [(start.shortest, 0, 0, start, "")]
    visited, pushed = set(), 0
    while queue:
        _, _, _, term, text = heapq.heappop(queue)
        if term in visited:
            continue
        visited.add(term)
        if term.plain or term.nullable:
            return text + (shortest(term) or "")
        if len(visited) > MAX_SEARCHED_STATES:
            raise ScalarError(f"no value that meets all of these was found in {MAX_SEARCHED_STATES:,} steps")
        for first, _, rest in moves(term):
            pushed += 1
            heapq.heappush(queue, (len(text) + 1 + rest.shortest, -len(text), pushed, rest, text + first))
    return None


def members(start: Term) -> Iterator[str]:
    """Every member once, the shortest first."""
    # An entry is a prefix, the characters that may extend it to reach a term, and the length that this leads to.
    queue: list[tuple[int, int, int, str, Iterator[str], Term]] = []
    order = count()

    def push(prefix: str, characters: Iterator[str], term: Term, length: int) -> None:
        if (ending := shortest(term)) is not None:
            heapq.heappush(queue, (length + len(ending), -length, next(order), prefix, characters, term))

    push("", iter([""]), start, 0)
    while queue:
        *_, prefix, characters, term = queue[0]
        if (character := next(characters, None)) is None:
            heapq.heappop(queue)
            continue
        text = prefix + character
        if term.nullable:
            yield text
        for _, points, rest in moves(term):
            push(text, in_order(points), rest, len(text) + 1)


def in_order(points: Ranges) -> Iterator[str]:
    """The characters, the most ordinary first."""
    if points[0][0] < points[-1][1]:
        yield from (character for character in _PREFERRED if ranges.contains(points, ord(character)))
        yield from (chr(point) for low, high in points for point in range(low, high + 1) if chr(point) not in _RANK)
    else:
        yield chr(points[0][0])
