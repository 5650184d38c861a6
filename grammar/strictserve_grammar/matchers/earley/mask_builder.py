"""Runs every token through the automaton at once, a byte at a time. All grammars over one vocabulary share it."""

from collections.abc import Iterable
from functools import lru_cache, reduce
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, Tokens, pack, tokens_of
from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.network import Slot
from strictserve_grammar.matchers.earley.spelling import Speller
from strictserve_grammar.matchers.earley.states import DEAD, PROBE, Item, State
from strictserve_grammar.vocab.token_index import TokenIndex, json_exits

# Past any of these, all that was learned is forgotten. A state's moves take 1 KiB.
_MAX_STATES = 30_000
_MAX_ITEMS = 500_000
_MAX_GRAMMAR_BYTES = 64 * 2**20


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


class MaskCacheEntry(NamedTuple):
    mask: Mask
    entering: list[int]
    """Other tokens, which fit if a JSON document can start with their last bytes."""
    targets: list[State]
    metered: set[Slot]
    """The texts with a limit of their own that some token leads into."""


class MaskBuilder:
    _moves: NDArray[np.int32]
    """For the number of each state, the number of the state after each byte. The dead state's is 0."""
    _is_known: NDArray[np.bool_]

    def __init__(self, token_index: TokenIndex) -> None:
        self.token_index = token_index
        self.speller = Speller(token_index)
        self._trie = token_index.trie
        self._exits = json_exits(token_index.pieces)
        self._lock = Lock()
        self.entry = byte_cache(64 * MIB)(self._entry)
        self.by_target = byte_cache(32 * MIB)(self._by_target)
        self.heaviest = byte_cache(2 * MIB)(self._heaviest)
        self.plan = byte_cache(16 * MIB)(self._plan)
        self.leaving = byte_cache(16 * MIB)(self._leaving)
        self._forget()

    def admit(self, grammar_bytes: int) -> None:
        """Counts a new grammar: its states will keep it in memory, even once its cache has dropped it."""
        with self._lock:
            if self._grammar_bytes > _MAX_GRAMMAR_BYTES:
                self._forget()
            self._grammar_bytes += grammar_bytes

    def _plan(self, state: State) -> Plan:
        return Plan.of((item for item in state if item[1] is not PROBE), self.speller)

    def _heaviest(self, state: State) -> float:
        """The most that finishing weighs after any token of the state's mask."""
        return max((self.plan(target).weight for target in self.entry(state).targets), default=0)

    def _leaving(self, state: State, last_bytes: bytes) -> dict[bytes, list[int]]:
        """The texts that might end a document in one of these bytes, with the tokens that go on into the state."""
        pieces, firsts, found = self.token_index.pieces, states.next_bytes(state), {}
        for text, tokens in self._exits.items():
            rests = ((token, pieces[token][len(text) :]) for token in tokens if text[-1] in last_bytes)
            if fitting := [
                token for token, rest in rests if firsts >> rest[0] & 1 and reduce(states.step, rest, state)
            ]:
                found[text] = fitting
        return found

    def _entry(self, state: State) -> MaskCacheEntry:
        reached, targets = self._scan(state)
        real = {number: target for number, target in targets.items() if _is_real(target)}
        bits = np.zeros(32 * self.token_index.words, np.bool_)
        bits[: len(reached)] = reached
        probing = list(targets.keys() - real)
        entering: list[int] = np.flatnonzero(np.isin(reached, probing)).tolist() if probing else []
        bits[entering] = False
        metered = {slot for target in real.values() for _, slot, _ in target if slot.max_tokens}
        return MaskCacheEntry(pack(bits), entering, list(real.values()), metered)

    def _by_target(self, state: State) -> list[tuple[State, Tokens]]:
        reached, targets = self._scan(state)
        live = np.flatnonzero(reached)
        order = live[np.argsort(reached[live], kind="stable")]
        groups = np.split(order, np.searchsorted(reached[order], list(targets)[1:]))
        return [pair for pair in zip(targets.values(), groups, strict=False) if _is_real(pair[0])]

    def _scan(self, start: State) -> tuple[NDArray[np.int32], dict[int, State]]:
        """The number of the state that each token leads to, and those states by rising number."""
        trie = self._trie
        at_node = np.zeros(trie.size, np.int32)
        with self._lock:
            if len(self._states) > _MAX_STATES or self._items > _MAX_ITEMS:
                self._forget()
            nodes, numbers = np.zeros(1, np.intp), np.array([self._number(start)], np.int32)
            while nodes.size:
                counts = trie.child_counts[nodes]
                sources = np.repeat(numbers, counts)
                if not (known := self._is_known[sources]).all():
                    for number in np.unique(sources[~known]).tolist():
                        self._learn(number)
                children = np.repeat(trie.first_children[nodes] - counts.cumsum() + counts, counts)
                children += np.arange(len(children))
                numbers = self._moves.take(sources * 256 + trie.last_bytes[children])
                live = numbers != 0
                nodes, numbers = children[live], numbers[live]
                at_node[nodes] = numbers
            reached = at_node[trie.token_nodes]
            used = np.flatnonzero(np.bincount(reached)).tolist()
            return reached, {number: self._states[number] for number in used if number}

    def _learn(self, number: int) -> None:
        for byte_set, target in states.steps(self._states[number]):
            deadline.check()
            target_number = self._number(target)  # May move the table.
            self._moves[number, _members(byte_set)] = target_number
        self._is_known[number] = True

    def _number(self, state: State) -> int:
        number = self._numbers.setdefault(state, len(self._states))
        if number == len(self._states):
            self._states.append(state)
            self._items += len(state)
            if number == len(self._moves):
                self._moves = np.concatenate([self._moves, np.zeros_like(self._moves)])
                self._is_known = np.concatenate([self._is_known, np.zeros_like(self._is_known)])
        return number

    def _forget(self) -> None:
        self._states, self._numbers, self._items = [DEAD], {DEAD: 0}, 0
        self._grammar_bytes: int = 0
        self._moves = np.zeros((1024, 256), np.int32)
        self._is_known = np.zeros(1024, np.bool_)
        states.forget()
        for remembered in (self.entry, self.by_target, self.heaviest, self.plan, self.leaving, self.speller.ending):
            remembered.cache_clear()


def _is_real(state: State) -> bool:
    return any(slot is not PROBE for _, slot, _ in state)


@lru_cache(maxsize=1 << 12)
def _members(byte_set: int) -> NDArray[np.intp]:
    return tokens_of(np.frombuffer(byte_set.to_bytes(32, "little"), np.int32))
