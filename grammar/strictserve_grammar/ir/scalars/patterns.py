"""Turns a pattern into the term for the strings in which it finds a match.

The inner term holds only strings that match in every dialect, and the outer one all that match in any. Assertions look
outside their own place, so a pattern is translated from its end, carrying the term for all the text that is left.
"""

from functools import reduce
from itertools import groupby
from typing import NamedTuple

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.scalars import classes, ranges
from strictserve_grammar.ir.scalars.classes import Readings
from strictserve_grammar.ir.scalars.errors import ScalarError
from strictserve_grammar.ir.scalars.syntax import Anchor, Choice, Look, Node, Repeat, Sequence, parse
from strictserve_grammar.ir.scalars.terms import (
    ANYTHING,
    BLANK,
    NOTHING,
    Term,
    both,
    chars,
    concat,
    either,
    negate,
    repeat,
    words,
)

MAX_ASSERTIONS = 2000
_MAX_UNROLLED = 8

_WORD = chars(classes.WORD)
_NON_WORD = chars(ranges.subtract(((0, 0x7F),), classes.WORD))
_NON_ASCII = chars(ranges.invert([(0, 0x7F)]))


class Rest(NamedTuple):
    """The text that may be left, by what comes just before it."""

    at_start: Term
    after_word: Term
    after_non_word: Term
    after_non_ascii: Term


_FREE = Rest(ANYTHING, ANYTHING, ANYTHING, ANYTHING)
_NEVER = Rest(NOTHING, NOTHING, NOTHING, NOTHING)


@byte_cache(4 * MIB)
def search_terms(pattern: str) -> tuple[Term, Term]:
    """The inner and the outer term."""
    node, translator = parse(pattern), _Translator()
    inner, outer = (_prepend(ANYTHING, translator.before(node, _FREE, side)).at_start for side in (True, False))
    return inner, outer


def whole_term(pattern: str, is_exact: bool = False) -> Term:
    """The inner term for the strings that the pattern matches from end to end.

    With `is_exact`, an assertion that the term would hold too strictly is an error.
    """
    return _Translator(is_exact).before(parse(pattern), Rest(BLANK, BLANK, BLANK, BLANK), True).at_start


def _prepend(term: Term, rest: Rest) -> Rest:
    if rest.after_word is rest.after_non_word is rest.after_non_ascii:
        joined = concat(term, rest.after_word)
        if rest.at_start is rest.after_word or not term.nullable:
            return Rest(joined, joined, joined, joined)
        if rest.after_word is NOTHING or _covers(rest.at_start, rest.after_word):
            return Rest(either(joined, rest.at_start), joined, joined, joined)
    endings = zip((_WORD, _NON_WORD, _NON_ASCII), rest[1:], strict=True)
    filled = either(*(concat(_ending_in(term, last), left) for last, left in endings))
    return Rest(*(either(filled, left) if term.nullable else filled for left in rest))


def _covers(wider: Term, narrower: Term) -> bool:
    return either(wider, narrower) is wider


def _ending_in(term: Term, last: Term) -> Term:
    return concat(ANYTHING, last) if term is ANYTHING else both(term, concat(ANYTHING, last))


def _unite(rests: list[Rest]) -> Rest:
    return Rest(*(either(*column) for column in zip(*rests, strict=True)))


def _asserts(node: Node, but: str = "") -> bool:
    match node:
        case Sequence(children) | Choice(children):
            return any(_asserts(child, but) for child in children)
        case Repeat(body):
            return _asserts(body, but)
    return isinstance(node, Look) or (isinstance(node, Anchor) and node.symbol not in but)


def plain_term(node: Node, inner: bool) -> Term:
    """The node by itself. An assertion in it fails in the inner term and holds in the outer one."""
    match node:
        case Readings():
            return chars(node.bound(inner))
        case Sequence(items):
            return concat(*(plain_term(item, inner) for item in items))
        case Choice(options):
            return either(*(plain_term(option, inner) for option in options))
        case Repeat(body, low, high):
            return repeat(plain_term(body, inner), low, high)
    return NOTHING if inner else BLANK


def _anchor(symbol: str, inner: bool) -> Rest:
    if symbol == "^":
        return _NEVER._replace(at_start=ANYTHING)
    if symbol in "$Z":
        end = BLANK if inner or symbol == "Z" else words(["", "\n"])  # Python's `$` also holds before a last newline.
        return Rest(end, end, end, end)
    # Dialects disagree on which characters past ASCII belong to words, and on `\B` in the empty string.
    disputed = NOTHING if inner else concat(_NON_ASCII, ANYTHING)
    word = either(concat(_WORD, ANYTHING), disputed)
    non_word = either(concat(_NON_WORD, ANYTHING), BLANK, disputed)
    unsure = NOTHING if inner else ANYTHING
    if symbol == "b":
        return Rest(word, non_word, word, unsure)
    return Rest(concat(_NON_WORD, ANYTHING) if inner else non_word, word, non_word, unsure)


class _Translator:
    def __init__(self, is_exact: bool = False) -> None:
        self.assertions, self.is_exact = 0, is_exact

    def before(self, node: Node, rest: Rest, inner: bool) -> Rest:
        """The texts made of a match of `node` and then `rest`."""
        if not _asserts(node):
            return _prepend(plain_term(node, inner), rest)
        match node:
            case Sequence(items):
                return self.sequence(items, rest, inner)
            case Choice(options):
                return _unite([self.before(option, rest, inner) for option in options])
            case Repeat():
                return self.repeated(node, rest, inner)
        self.assertions += 1
        if self.assertions > MAX_ASSERTIONS:
            raise ScalarError("the pattern has too many anchors and lookaheads, counting their repetitions")
        return Rest(*map(both, self.condition(node, inner), rest))

    def condition(self, node: Node, inner: bool) -> Rest:
        match node:
            case Anchor(symbol):
                return _anchor(symbol, inner)
            case Look(body, behind=False, negative=False):
                return self.before(body, _FREE, inner)
            case Look(body, behind=False, negative=True):
                return Rest(*map(negate, self.before(body, _FREE, not inner)))
        raise ScalarError("a lookbehind is supported only right after text at least as long as what it looks for")

    def sequence(self, items: tuple[Node, ...], rest: Rest, inner: bool) -> Rest:
        steps: list[Node | Term] = []
        for asserting, group in groupby(items, _asserts):
            if not asserting:
                steps.append(plain_term(Sequence(tuple(group)), inner))
                continue
            for item in group:
                if steps and isinstance(steps[-1], Term) and (folded := _look_behind(steps[-1], item, inner)):
                    steps[-1] = folded
                else:
                    steps.append(item)
        for step in reversed(steps):
            rest = _prepend(step, rest) if isinstance(step, Term) else self.before(step, rest, inner)
        return rest

    def repeated(self, node: Repeat, rest: Rest, inner: bool) -> Rest:
        body, low, high = node.body, node.low, node.high
        if high <= _MAX_UNROLLED:
            left = rest
            for _ in range(int(high) - low):
                left = _unite([rest, self.before(body, left, inner)])
            return reduce(lambda left, _: self.before(body, left, inner), range(low), left)
        runs_to_end = all(left is BLANK for left in rest)
        if (runs_to_end or not self.is_exact) and (tempered := self.tempered(node, rest, inner)):
            return tempered
        if self.is_exact and _asserts(body, but="^$Z"):
            raise ScalarError(
                f"a lookaround or word boundary cannot stand in a repeat of more than {_MAX_UNROLLED} rounds"
            )
        # Anchors can hold only in the first and the last round, so those two are exact.
        last = self.before(body, rest, inner)
        middle = repeat(plain_term(body, inner), max(low - 2, 0), high - 2)
        return _unite([self.before(body, _prepend(middle, last), inner)] + [last] * (low <= 1) + [rest] * (low == 0))

    def tempered(self, node: Repeat, rest: Rest, inner: bool) -> Rest | None:
        """`(?:(?!word).)*`, the idiom for text without a word. It is exact where it runs to the end."""
        if not isinstance(node.body, Sequence):
            return None
        *looks, step = node.body.items
        banned = [look.body for look in looks if isinstance(look, Look) and look.negative and not look.behind]
        if len(banned) < len(looks) or any(map(_asserts, banned)) or not isinstance(step, Readings):
            return None
        run = repeat(plain_term(step, inner), node.low, node.high)
        found = concat(ANYTHING, either(*(plain_term(word, not inner) for word in banned)), ANYTHING)
        if found.nullable:
            return None
        if inner:
            return Rest(*(both(left, negate(found)) for left in _prepend(run, rest)))
        return _prepend(both(run, negate(found)), rest)


def _look_behind(text: Term, node: Node, inner: bool) -> Term | None:
    """Folds a lookbehind into the text before it, if it cannot see past that."""
    if not isinstance(node, Look) or not node.behind or _asserts(node.body):
        return None
    sought = plain_term(node.body, inner != node.negative)
    if sought.longest > text.shortest:
        return None
    ending = concat(ANYTHING, sought)
    return both(text, negate(ending) if node.negative else ending)
