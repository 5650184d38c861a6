"""Collects rules. Whatever is regular becomes one terminal, which is cheaper to follow."""

import math
from collections.abc import Iterable
from functools import cache
from itertools import groupby

from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.ir.scalars import ranges, terms
from strictserve_grammar.ir.scalars.terms import Kind, Term
from strictserve_grammar.ir.symbols import Metered, Rules, Symbol, Symbols
from strictserve_grammar.vocab.vocabulary import Vocabulary


class Builder:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.vocabulary = vocabulary
        self.writable = _writable(vocabulary.lone_bytes)
        self._rules: list[tuple[Symbols, ...]] = []
        self._size = 0

    def reserve(self) -> int:
        """A rule that others can name before it is defined."""
        self._rules.append(())
        return len(self._rules) - 1

    def define(self, rule: int, alternatives: Iterable[Symbols]) -> Symbols:
        self._rules[rule] = tuple(dict.fromkeys(alternatives))
        self._size += sum(1 + len(symbols) for symbols in self._rules[rule])
        if self._size > limits.SYMBOLS:
            cause = f"The constraint expands to more than {limits.SYMBOLS:,} symbols"
            raise TextError(cause, hint="Use fewer rules or lower counts.")
        return (rule,)

    def check_writable(self, text: str) -> str:
        for character in set(text):
            if not ranges.contains(self.writable, ord(character)):
                raise TextError(f"The model's tokenizer cannot write the character U+{ord(character):04X}")
        return text

    def literal(self, text: str) -> Symbols:
        return (terms.literal(self.check_writable(text)),) if text else ()

    def either(self, alternatives: Iterable[Symbols]) -> Symbols:
        options = list(alternatives)
        if len(options) == 1:
            return options[0]
        regular = [term for symbols in options if (term := _as_term(symbols))]
        others = [symbols for symbols in options if not _as_term(symbols)]
        if not others:
            return (terms.either(*regular),)
        return self.define(self.reserve(), others + [(terms.either(*regular),)] * bool(regular))

    def repeat(self, body: Symbols, low: int = 0, high: float = math.inf) -> Symbols:
        if term := _as_term(body):
            return (terms.repeat(term, low, high),)
        if max(low, 0 if high == math.inf else high) > limits.SYMBOLS:
            raise TextError(f"A rule is repeated more than {limits.SYMBOLS:,} times", hint="Lower the count.")
        item = body if isinstance(body[0], int) and len(body) == 1 else self.define(self.reserve(), [body])
        rest: Symbols = ()
        if high == math.inf:
            rule = self.reserve()
            rest = self.define(rule, [(), (rule, *item)])
        else:
            for _ in range(int(high) - low):
                rest = self.define(self.reserve(), [(), item + rest])
        return self.define(self.reserve(), [item * low + rest]) if low > 1 else item * low + rest

    def finish(self, start: Symbols) -> Rules:
        """Leaves out the characters that no token writes, which would be dead ends."""
        self.define(self.reserve(), [start])
        allowed = terms.repeat(terms.chars(self.writable))

        @cache
        def narrowed(term: Term) -> Term:
            match term.kind:
                case _ if not term.plain:
                    return terms.both(term, allowed)
                case Kind.CHARS:
                    return terms.chars(ranges.intersect(term.data, self.writable))
                case Kind.WORDS:
                    lacking = {one for one in set().union(*term.data) if not ranges.contains(self.writable, ord(one))}
                    return terms.words(filter(lacking.isdisjoint, term.data)) if lacking else term
                case Kind.REPEAT:
                    return terms.repeat(narrowed(term.parts[0]), *term.data)
            return (terms.concat if term.kind is Kind.CONCAT else terms.either)(*map(narrowed, term.parts))

        @cache
        def check_length(term: Term) -> None:
            if limits.SHORTEST_TEXT < term.shortest < math.inf:
                raise limits.too_long()
            for part in term.parts:
                check_length(part)

        def written(symbol: Symbol) -> Symbol:
            if isinstance(symbol, Metered):
                return Metered(narrowed(symbol.term), symbol.max_tokens)
            if not isinstance(symbol, Term):
                return symbol
            check_length(symbol)
            return narrowed(symbol)

        return tuple(tuple(tuple(map(written, symbols)) for symbols in rule) for rule in self._rules)


def _as_term(symbols: Symbols) -> Term | None:
    parts = [symbol for symbol in symbols if isinstance(symbol, Term)]
    if len(parts) < len(symbols):
        return None
    joined: list[Term] = []
    for is_literal, group in groupby(parts, lambda term: term.kind is Kind.WORDS and len(term.data) == 1):
        run = list(group)
        joined += [terms.literal("".join(term.data[0] for term in run))] if is_literal else run
    return terms.concat(*joined)


@cache
def _writable(lone_bytes: frozenset[int]) -> ranges.Ranges:
    """Every vocabulary has the bytes of planes 0 to 3, but for some control characters."""
    lacking = [(byte, byte) for byte in range(0x80) if byte not in lone_bytes]
    lacking += [(plane << 18, (plane + 1 << 18) - 1) for plane in range(1, 5) if 0xF0 + plane not in lone_bytes]
    return ranges.subtract(ranges.EVERY, ranges.intersect(ranges.merge(lacking), ranges.EVERY))
