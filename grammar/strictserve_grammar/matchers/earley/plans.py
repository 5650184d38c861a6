"""Ways to finish an answer."""

from collections.abc import Iterable
from typing import NamedTuple

from strictserve_grammar.base.bitmasks import Tokens
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.spelling import Speller
from strictserve_grammar.matchers.earley.states import Item


class Plan(NamedTuple):
    """The rest of an open JSON document, if there is one, and then the cheapest text from an item on."""

    weight: float
    item: Item
    document: bytes = b""

    @classmethod
    def of(cls, items: Iterable[Item], speller: Speller) -> "Plan":
        item = min(items, key=lambda item: states.weigh(item, speller))
        return cls(states.weigh(item, speller), item)

    def after(self, document: bytes, speller: Speller) -> "Plan":
        return Plan(self.weight + speller.cost(document), self.item, document)

    def tokens(self, speller: Speller) -> tuple[int, ...]:
        """At most `weight` of them."""
        return speller.spell([self.document, *states.finishing_pieces(self.item, speller)])


class Branch(NamedTuple):
    """Tokens after any of which the plan finishes the answer."""

    tokens: Tokens
    plan: Plan
