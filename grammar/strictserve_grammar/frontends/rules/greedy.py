"""A Lark terminal ends where Python's `re.match` ends it, not wherever its pattern would allow.

So it may end only if the text after it would not have led to a match that Python prefers. A *guard* holds those texts:
what follows must start with none of them.

A terminal and the rules over it become plain rules, with a copy for each guard before and after. Most terminals leave
no guard that could meet what follows them, so most grammars keep their size.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cache, cached_property

from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.ir.scalars import ScalarError, derivatives, ranges, syntax, terms
from strictserve_grammar.ir.scalars.classes import Readings
from strictserve_grammar.ir.scalars.patterns import plain_term
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.syntax import Choice, Node, Repeat, Sequence
from strictserve_grammar.ir.scalars.terms import NOTHING, Kind, Term
from strictserve_grammar.ir.symbols import Machine, MachineState, Symbols

Thread = tuple[Node | tuple[Repeat, int], ...]
"""What one way of matching has left to do. A pair is a repeat with its rounds so far."""
Threads = tuple[Thread, ...]
"""The preferred first. Each waits for a character, but for an empty last one, which has matched."""
Moves = list[tuple[Ranges, int]]
NamedRules = Mapping[str, list[list[str]]]
Entry = tuple[str, Term]
"""A rule or a terminal, and the guard before it."""


class GreedyTerminal:
    """Raises ScalarError for a pattern that is invalid or cannot be enforced."""

    def __init__(self, pattern: str, writable: Ranges) -> None:
        self._node, self._writable = syntax.parse(pattern), writable
        self._is_lazy = _check(self._node)
        self.term = plain_term(self._node, False)
        self.first = first_characters(self.term)
        self._steps = cache(self._find_steps)

    def variants(self, guard: Term, followers: Ranges) -> dict[Term, Symbols]:
        """The terminal after a guard, split by the guard that it leaves."""
        states = [(self._start, guard)]
        numbers = {states[0]: 0}
        moves: list[Moves] = []
        ends = defaultdict(list)
        for threads, guard in states:
            if len(states) > limits.TERMINAL_STATES:
                raise ScalarError(f"the pattern needs more than {limits.TERMINAL_STATES:,} states")
            if () in threads:
                left = terms.either(guard, *(_shortened(_rest(thread)) for thread in threads[:-1]))
                ends[relevant(left, followers)].append(len(moves))
            moves.append([])
            for character, points, after in self._steps(threads, derivatives.leading_classes(guard)):
                if not (rest := derivatives.derive(guard, character)).nullable:
                    if numbers.setdefault((after, rest), len(states)) == len(states):
                        states.append((after, rest))
                    moves[-1].append((points, numbers[after, rest]))
        return {left: towards(moves, accepting) for left, accepting in ends.items()}

    def shadowed_text(self) -> str | None:
        """A text that fits the pattern, but that Python cuts short. A lazy repeat does that on purpose."""
        waiting = [] if self._is_lazy else [(self._start, plain_term(self._node, True), "")]
        visited = set()
        for threads, term, text in waiting:
            if len(waiting) > limits.TERMINAL_STATES:
                break
            if term.nullable and () not in threads:
                return text
            if not any(threads) and term.longest:
                character, _, rest = derivatives.moves(term)[0]
                return text + character + (derivatives.shortest(rest) or "")
            for character, _, after in self._steps(threads, frozenset()):
                if after not in visited:
                    visited.add(after)
                    waiting.append((after, derivatives.derive(term, character), text + character))
        return None

    @cached_property
    def _start(self) -> Threads:
        return _settled([(self._node,)])

    def _find_steps(self, threads: Threads, classes: frozenset[Ranges]) -> list[tuple[str, Ranges, Threads]]:
        """Characters on which dialects disagree are left out, as they are of a regex."""
        heads = [(thread[0], thread[1:]) for thread in threads if thread and isinstance(thread[0], Readings)]
        steps = []
        for character, points in derivatives.partition(classes.union([self._writable], *(head for head, _ in heads))):
            verdicts = [{ranges.contains(reading, ord(character)) for reading in head} for head, _ in heads]
            going_on = [rest for (_, rest), verdict in zip(heads, verdicts, strict=True) if True in verdict]
            if going_on and {True, False} not in verdicts and ranges.contains(self._writable, ord(character)):
                steps.append((character, points, _settled(going_on)))
        return steps


def _check(node: Node) -> bool:
    """Whether it has a lazy repeat."""
    match node:
        case Readings():
            return False
        case Sequence(children) | Choice(children):
            return True in list(map(_check, children))
        case Repeat():
            return _check(node.body) or node.is_lazy
    raise ScalarError("anchors and lookarounds are not supported in a Lark terminal")


def _settled(threads: list[Thread]) -> Threads:
    """Takes each thread to its next character. A match ends all threads that are less preferred."""
    settled: list[Thread] = []
    visited, stack = set[Thread](), threads[::-1]
    while stack and () not in visited:
        if (thread := stack.pop()) in visited:
            continue
        visited.add(thread)
        rest = thread[1:]
        match thread[0] if thread else None:
            case None | Readings():
                settled.append(thread)
            case Sequence(items):
                stack.append((*items, *rest))
            case Choice(options):
                stack += [(option, *rest) for option in reversed(options)]
            case Repeat() as node:
                stack.append(((node, 0), *rest))
            case (Repeat() as node, int(done)):
                counted = done + 1 if done < node.low or node.high < math.inf else done
                ways: list[Thread] = [rest] * (done >= node.low)
                ways += [(node.body, (node, counted), *rest)] * (done < node.high)
                stack += ways[::-1] if node.is_lazy else ways
    return tuple(settled)


def _rest(thread: Thread) -> Term:
    parts = []
    for entry in thread:
        match entry:
            case (Repeat() as node, int(done)):
                parts.append(terms.repeat(plain_term(node.body, False), max(node.low - done, 0), node.high - done))
            case Readings() | Sequence() | Choice() | Repeat():
                parts.append(plain_term(entry, False))
    return terms.concat(*parts)


def _shortened(term: Term) -> Term:
    """The same guard without what need not come at its end, so that equal guards look equal."""
    if term.nullable:
        return terms.BLANK
    match term.kind:
        case Kind.CONCAT:
            last = max(index for index, part in enumerate(term.parts) if not part.nullable)
            return terms.concat(*term.parts[:last], _shortened(term.parts[last]))
        case Kind.REPEAT:
            return terms.concat(terms.repeat(term.parts[0], *[term.data[0] - 1] * 2), _shortened(term.parts[0]))
        case Kind.EITHER:
            return terms.either(*map(_shortened, term.parts))
    return term


def first_characters(term: Term) -> Ranges:
    return ranges.merge(span for points in derivatives.leading_classes(term) for span in points)


def relevant(guard: Term, characters: Ranges) -> Term:
    """What is left of a guard before text that starts with one of these characters."""
    parts = [] if guard is NOTHING else terms.alternatives(guard)
    return terms.either(*(part for part in parts if ranges.intersect(first_characters(part), characters)))


def towards(moves: list[Moves], accepting: list[int]) -> Symbols:
    """The texts that lead from state 0 to one of the accepting states. There must be some."""
    sources = defaultdict(list)
    for source, row in enumerate(moves):
        for points, target in row:
            sources[target].append((source, points))
    next_to_end: dict[int, tuple[str, int] | None] = dict.fromkeys(accepting)
    waiting = accepting.copy()
    for target in waiting:
        for source, points in sources[target]:
            if source not in next_to_end:
                next_to_end[source] = derivatives.pick(points), target
                waiting.append(source)
    numbers = {state: number for number, state in enumerate(sorted(next_to_end))}
    rows = tuple(tuple((points, numbers[to]) for points, to in moves[state] if to in numbers) for state in numbers)
    steps = tuple((step := next_to_end[state]) and (step[0], numbers[step[1]]) for state in numbers)
    chain = [(((ord(step[0]),) * 2,), step[1]) for step in steps if step]
    if len(accepting) == 1 and [move for row in rows for move in row] == chain:
        return (terms.literal("".join(step[0] for step in steps if step)),)
    return (MachineState(Machine(rows, steps)),)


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
