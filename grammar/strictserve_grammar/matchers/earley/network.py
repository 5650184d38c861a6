"""Rules as linked objects. A weight is the tokens of the cheapest text found, each terminal counted apart."""

import heapq
import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import count

from strictserve_grammar.base import deadline
from strictserve_grammar.base.caches import count_shared, lazy
from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.ir.scalars import derivatives
from strictserve_grammar.ir.scalars.terms import Term
from strictserve_grammar.ir.symbols import Document, Metered, Rules, Symbol
from strictserve_grammar.matchers.earley.lexemes import Call, Lexeme, Special, of_term
from strictserve_grammar.matchers.earley.tokenizer import Piece, PlanTokenizer, split_words

_LITERAL_PIECE = 128
_RULE_BYTES, _SLOT_BYTES = 200, 8


@dataclass(eq=False, slots=True)
class Slot:
    """A place in an alternative: before a terminal, before a rule, or at the end."""

    rule: "Rule"
    next: "Slot"
    lexeme: Lexeme | None = None
    callee: "Rule | None" = None
    is_skippable: bool = False
    weight: float = 0
    """From here to the end of the alternative."""
    max_tokens: int | None = None


class Corner:
    """All that some rules may begin with, so that predicting them takes no search, and left recursion no care."""

    def __init__(self, tops: Iterable["Rule"]) -> None:
        self.terminals: list[Slot] = []
        self.waiting: dict[Rule, list[Slot]] = {top: [] for top in tops}
        """For each rule, the slots that its callers go on from."""
        rules = list(self.waiting)
        for rule in rules:
            for slot in rule.leading_slots():
                if not slot.callee:
                    self.terminals.append(slot)
                    continue
                if slot.callee not in self.waiting:
                    rules.append(slot.callee)
                self.waiting.setdefault(slot.callee, []).append(slot.next)
        count_shared(_RULE_BYTES * len(rules) + _SLOT_BYTES * len(self.terminals))


class Rule:
    def __init__(self) -> None:
        self.end = Slot(self, None)  # type: ignore[arg-type]
        self.alternatives: list[Slot] = []
        self.cheapest = self.end
        self.weight = math.inf

    @lazy
    def climbs(self) -> dict["Rule", tuple[float, Slot | None]]:
        """From the end of each rule that this one may begin with to its own: the weight, and the slot to go on from."""
        climbs: dict[Rule, tuple[float, Slot | None]] = {}
        order = count()
        queue: list[tuple[float, int, Rule, Slot | None]] = [(0, next(order), self, None)]
        while queue:
            weight, _, rule, onward = heapq.heappop(queue)
            if rule not in climbs:
                deadline.check()
                climbs[rule] = weight, onward
                for slot in rule.leading_slots():
                    if slot.callee:
                        heapq.heappush(queue, (weight + slot.next.weight, next(order), slot.callee, slot.next))
        count_shared(_RULE_BYTES * len(climbs))
        return climbs

    def leading_slots(self) -> Iterator[Slot]:
        for slot in self.alternatives:
            while slot is not self.end:
                yield slot
                slot = slot.next if slot.is_skippable else self.end


def cheapest_pieces(start: Slot, tokenizer: PlanTokenizer) -> Iterator[Piece]:
    """From the slot to the end of its alternative."""
    stack = [start]
    while stack:
        slot = stack.pop()
        if slot.weight:
            stack.append(slot.next)
            if slot.callee:
                stack.append(slot.callee.cheapest)
            elif slot.lexeme is not None:
                yield tokenizer.ending(slot.lexeme)[1]


def link(table: Rules, calls: Sequence[Call], tokenizer: PlanTokenizer) -> Rule:
    """The rule for the whole answer and its end. Alternatives that can never finish are left out."""
    rules = [Rule() for _ in range(len(table) + 1)]
    sources = [
        (rule, [slot for symbol in symbols for slot in _slots(rule, symbol, rules, calls)])
        for rule, alternatives in zip(rules, table, strict=False)
        for symbols in alternatives
        if not any(isinstance(symbol, Term) and derivatives.is_empty(symbol) for symbol in symbols)
    ]
    top = rules[-1]
    sources.append((top, [Slot(top, top.end, callee=rules[-2]), Slot(top, top.end, Special.END)]))
    _weigh(sources, tokenizer)
    if top.weight == math.inf:
        hint = "Check that each recursive rule has a way out, and that each terminal can match."
        raise TextError("The grammar matches nothing", hint=hint)
    if top.weight > limits.SHORTEST_TEXT:
        raise limits.too_long()
    return top


def _slots(rule: Rule, symbol: Symbol, rules: list[Rule], calls: Sequence[Call]) -> list[Slot]:
    match symbol:
        case int():
            return [Slot(rule, rule.end, callee=rules[symbol])]
        case Document(schema):
            return [Slot(rule, rule.end, calls[schema])]
        case Metered(term, max_tokens):
            return [Slot(rule, rule.end, term, max_tokens=max_tokens)]
        case Term() if isinstance(text := of_term(symbol), bytes):
            return [Slot(rule, rule.end, piece) for piece in split_words(text, _LITERAL_PIECE)]
    return [Slot(rule, rule.end, symbol)]


def _weigh(sources: list[tuple[Rule, list[Slot]]], tokenizer: PlanTokenizer) -> None:
    """Knuth's generalisation of Dijkstra's search: an alternative is ready once all the rules in it are settled."""
    users = defaultdict(list)
    unsettled = [sum(slot.callee is not None for slot in slots) for _, slots in sources]
    queue: list[tuple[float, int, Slot]] = []

    def ready(index: int) -> None:
        rule, slots = sources[index]
        first = rule.end
        for slot in reversed(slots):
            own = tokenizer.ending(slot.lexeme)[0] if slot.lexeme is not None else slot.callee and slot.callee.weight
            slot.is_skippable = not own and slot.lexeme is not Special.END
            slot.next, slot.weight, first = first, first.weight + (own or 0), slot
        rule.alternatives.append(first)
        heapq.heappush(queue, (first.weight, index, first))

    for index, (_, slots) in enumerate(sources):
        for slot in slots:
            users[slot.callee].append(index)
        if not unsettled[index]:
            ready(index)
    while queue:
        weight, _, first = heapq.heappop(queue)
        if first.rule.weight == math.inf:
            first.rule.weight, first.rule.cheapest = weight, first
            for index in users[first.rule]:
                unsettled[index] -= 1
                if not unsettled[index]:
                    ready(index)
