"""Writes greedy terminals and the rules over them as plain rules: a copy for each guard before and each guard after.

Most terminals leave no guard that could meet what follows them, so most grammars keep their size.
"""

from collections import defaultdict
from collections.abc import Mapping
from functools import cache

from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.rules.greedy import GreedyTerminal, relevant
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import NOTHING, Term
from strictserve_grammar.ir.symbols import Symbols

NamedRules = Mapping[str, list[list[str]]]
Entry = tuple[str, Term]
"""A rule or a terminal, and the guard before it."""


class GuardedRules:
    """`used` collects the names that occur in some text. Unless `is_greedy`, guards are dropped."""

    def __init__(
        self, builder: Builder, rules: NamedRules, terminals: Mapping[str, GreedyTerminal], is_greedy: bool = True
    ) -> None:
        self._builder, self._rules, self._terminals = builder, rules, terminals
        self._nullable = {name for name, terminal in terminals.items() if terminal.term.nullable}
        self._first = defaultdict(tuple, {name: terminal.first for name, terminal in terminals.items()})
        self._followers: defaultdict[str, Ranges] = defaultdict(tuple)
        while self._spread_characters():
            pass
        self._variants = cache(lambda name, guard: terminals[name].variants(guard, self._followers[name] * is_greedy))
        self._entry = cache(self._find_entry)
        self._exits: dict[Entry, dict[Term, None]] = {}
        self._copies: dict[tuple[Entry, Term], int] = {}
        self._undefined: list[tuple[Entry, Term]] = []
        self.used: set[str] = set()

    def write(self, start: str) -> Symbols:
        entry = start, NOTHING
        self._find_exits(entry)
        symbols = self._builder.either([self._copy(entry, left) for left in self._exits[entry]])
        for (name, guard), left in self._undefined:
            ways = [way for names in self._rules[name] for way in self._ways(names, guard, left)]
            self._builder.define(self._copies[(name, guard), left], ways)
        return symbols

    def _spread_characters(self) -> bool:
        """One round of finding the characters that may start and follow each name. False once nothing changes."""
        before = len(self._nullable), dict(self._first), dict(self._followers)
        for rule, alternatives in [*self._rules.items(), *reversed([*self._rules.items()])]:
            for names in alternatives:
                ahead: Ranges = ()
                is_last = True
                for name in reversed(names):
                    self._followers[name] = _union(self._followers[name], ahead, self._followers[rule] * is_last)
                    ahead = _union(self._first[name], ahead * (name in self._nullable))
                    is_last = is_last and name in self._nullable
                self._first[rule] = _union(self._first[rule], ahead)
                self._nullable.update([rule] * is_last)
        return before != (len(self._nullable), self._first, self._followers)

    def _find_entry(self, name: str, guard: Term) -> Entry:
        return name, guard if name in self._nullable else relevant(guard, self._first[name])

    def _exits_of(self, entry: Entry) -> Mapping[Term, object]:
        return self._variants(*entry) if entry[0] in self._terminals else self._exits.get(entry, {})

    def _layers(self, names: list[str], guard: Term) -> list[dict[Term, None]]:
        """The guards that are known to be possible before each name, and after the last."""
        layers = [{guard: None}]
        for name in names:
            layers.append({left: None for one in layers[-1] for left in self._exits_of(self._entry(name, one))})
        return layers

    def _find_exits(self, start: Entry) -> None:
        users: defaultdict[Entry, dict[Entry, None]] = defaultdict(dict)
        waiting = {start: None}
        while waiting:
            entry, _ = waiting.popitem()
            exits = self._exits.setdefault(entry, {})
            known = len(exits)
            for names in self._rules[entry[0]]:
                layers = self._layers(names, entry[1])
                exits |= layers[-1]
                for name, layer in zip(names, layers, strict=False):
                    for used in (self._entry(name, guard) for guard in layer if name in self._rules):
                        users[used][entry] = None
                        if used not in self._exits:
                            waiting[used] = None
            if len(exits) > known:
                waiting |= users[entry]

    def _copy(self, entry: Entry, left: Term) -> Symbols:
        self.used.add(entry[0])
        if entry[0] in self._terminals:
            return self._variants(*entry)[left]
        if (entry, left) not in self._copies:
            self._copies[entry, left] = self._builder.reserve()
            self._undefined.append((entry, left))
        return (self._copies[entry, left],)

    def _ways(self, names: list[str], guard: Term, left: Term) -> list[Symbols]:
        layers = self._layers(names, guard)
        if left not in layers[-1]:
            return []
        ways: dict[Term, list[Symbols]] = {left: [()]}
        for name, layer in zip(reversed(names), reversed(layers[:-1]), strict=True):
            rests = {after: self._builder.either(options) for after, options in ways.items()}
            ways = defaultdict(list)
            for before in layer:
                entry = self._entry(name, before)
                for after in filter(rests.__contains__, self._exits_of(entry)):
                    ways[before].append(self._copy(entry, after) + rests[after])
        return ways[guard]


def _union(*sets: Ranges) -> Ranges:
    filled = set(filter(None, sets))
    return filled.pop() if len(filled) == 1 else ranges.merge(span for points in filled for span in points)
