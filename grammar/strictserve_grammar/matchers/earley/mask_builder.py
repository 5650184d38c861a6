"""Runs every token through the automaton at once, a byte at a time. All grammars over one vocabulary share it."""

from collections import defaultdict
from collections.abc import Iterable
from functools import reduce
from threading import Lock
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, Tokens, allow, allows, mask_of, pack, tokens_of
from strictserve_grammar.base.caches import MIB, byte_cache, count_shared, holds_shared
from strictserve_grammar.matchers.earley import states
from strictserve_grammar.matchers.earley.lexemes import Special
from strictserve_grammar.matchers.earley.network import Slot
from strictserve_grammar.matchers.earley.states import DEAD, PROBE, Item, State
from strictserve_grammar.matchers.earley.tokenizer import PlanTokenizer
from strictserve_grammar.vocab.token_index import TokenIndex, Trie, json_exits

# Past either, the automaton starts afresh. A state's moves take 1 KiB, and an item about 100 bytes.
MAX_STATES = 30_000
MAX_ITEMS = 500_000
_UNKNOWN = -1
# Few tokens have more bytes.
_SHORT_TOKEN = 20
# Following more prefixes of tokens in Python would take longer than a scan of the whole vocabulary.
_MAX_WALKED_PREFIXES = 48


class Plan(NamedTuple):
    """The rest of an open JSON document, if there is one, and then the cheapest text from an item on."""

    weight: float
    item: Item
    document: bytes = b""

    @classmethod
    def of(cls, items: Iterable[Item], tokenizer: PlanTokenizer) -> "Plan":
        item = min(items, key=lambda item: states.weigh(item, tokenizer))
        return cls(states.weigh(item, tokenizer), item)

    def after(self, document: bytes, tokenizer: PlanTokenizer) -> "Plan":
        return Plan(self.weight + tokenizer.cost(document), self.item, document)

    def tokens(self, tokenizer: PlanTokenizer) -> tuple[int, ...]:
        """At most `weight` of them."""
        return tokenizer.tokenize([self.document, *states.finishing_pieces(self.item, tokenizer)])


class MaskCacheEntry(NamedTuple):
    mask: Mask
    entering: list[int]
    """Other tokens, which fit if a JSON document can start with their last bytes."""
    targets: list[State]
    """Where the tokens lead, or states that are as costly to finish."""
    metered: set[Slot]
    """The texts with a limit of their own that some token leads into."""


class _Automaton:
    """The states met so far, numbered, with their moves. Threads share it, and none holds its lock for long."""

    def __init__(self) -> None:
        self.states, self._numbers, self._items = [DEAD], {DEAD: 0}, 0
        self.moves = np.full(1024 * 256, _UNKNOWN, np.int32)
        """A row of 256 for each state: for each byte, where the row of the next state starts."""
        self.moves[:256] = 0
        self._lock = Lock()

    @property
    def is_full(self) -> bool:
        return len(self.states) > MAX_STATES or self._items > MAX_ITEMS

    def row_of(self, state: State) -> int:
        with self._lock:
            number = self._numbers.setdefault(state, len(self.states))
            if number == len(self.states):
                self.states.append(state)
                self._items += len(state)
                if 256 * number == len(self.moves):
                    self.moves = np.concatenate([self.moves, np.full_like(self.moves, _UNKNOWN)])
            return 256 * number

    def learn(self, number: int) -> None:
        row = np.zeros(256, np.int32)
        for byte_set, target in states.steps(self.states[number]):
            deadline.check()
            row[_members(byte_set)] = self.row_of(target)
        with self._lock:
            self.moves[256 * number : 256 * (number + 1)] = row


class MaskBuilder:
    def __init__(self, token_index: TokenIndex) -> None:
        self.token_index = token_index
        self.tokenizer = PlanTokenizer(token_index)
        self._trie = token_index.trie
        self._long = np.flatnonzero([len(piece) > _SHORT_TOKEN for piece in token_index.pieces])
        self._long_trie = Trie([token_index.pieces[token] for token in self._long.tolist()])
        self._short_mask = ~mask_of([self._long], token_index.words)
        self._exits = json_exits(token_index.pieces)
        self._automaton = _Automaton()
        self.entry = byte_cache(64 * MIB)(self._entry)
        self.by_target = byte_cache(32 * MIB)(self._by_target)
        self.heaviest = byte_cache(2 * MIB)(self._heaviest)
        self.plan = byte_cache(16 * MIB)(self._plan)
        self.token_classes = byte_cache(32 * MIB)(self._token_classes)
        self._exits_before = byte_cache(16 * MIB)(self._find_exits_before)
        self.leaving = byte_cache(16 * MIB)(self._leaving)
        holds_shared(self)

    def admit(self, grammar_bytes: int) -> None:
        """Counts a new grammar: its states will keep it in memory, even once its cache has dropped it."""
        count_shared(grammar_bytes)

    def cache_clear(self) -> None:
        self._automaton = _Automaton()

    def _plan(self, state: State) -> Plan:
        return Plan.of((item for item in state if item[1] is not PROBE), self.tokenizer)

    def _heaviest(self, state: State) -> float:
        """The most that finishing weighs after any token of the state's mask."""
        return max((self.plan(target).weight for target in self.entry(state).targets), default=0)

    def _leaving(self, state: State, last_bytes: bytes, depth: int) -> dict[bytes, list[int]]:
        """The texts that might end so deep a document in one of these bytes, with the tokens that then go on."""
        found: dict[bytes, list[int]] = {}
        for token, length in self._exits_before(states.next_bytes(state), last_bytes, depth):
            piece = self.token_index.pieces[token]
            if reduce(states.step, piece[length:], state):
                found.setdefault(piece[:length], []).append(token)
        return found

    def _find_exits_before(self, next_bytes: int, last_bytes: bytes, depth: int) -> list[tuple[int, int]]:
        """Each token that might end such a document and go on with one of `next_bytes`, and where it would end it."""
        return [
            (token, len(text))
            for text, tokens in self._exits.items()
            if text[-1] in last_bytes and text.count(b"}") + text.count(b"]") >= depth
            for token in tokens
            if next_bytes >> self.token_index.pieces[token][len(text)] & 1
        ]

    def _entry(self, state: State) -> MaskCacheEntry:
        if (reached := self._walk(state)) is not None:
            targets = list(filter(_is_real, reached))
            mask = np.zeros(self.token_index.words, np.int32)
            allow(mask, (token for target in targets for token in reached[target]))
            entering = [token for target, tokens in reached.items() if not _is_real(target) for token in tokens]
            return MaskCacheEntry(mask, entering, targets, _metered(targets))
        if (loose := states.without_far_limits(state, self.token_index.longest)) != state:
            return self.entry(loose)
        if (loose := states.without_far_limits(state, _SHORT_TOKEN)) == state:
            return self._scanned_entry(state, self._trie, slice(len(self.token_index.pieces)))
        short, long = self.entry(loose), self._scanned_entry(state, self._long_trie, self._long)
        entering = [token for token in short.entering if allows(self._short_mask, token)] + long.entering
        mask = short.mask & self._short_mask | long.mask
        return MaskCacheEntry(mask, entering, short.targets + long.targets, short.metered | long.metered)

    def _scanned_entry(self, state: State, trie: Trie, tokens: Tokens | slice) -> MaskCacheEntry:
        """For the tokens that the trie holds."""
        reached, targets = self._scan(state, trie)
        real = {row: target for row, target in targets.items() if _is_real(target)}
        bits = np.zeros(32 * self.token_index.words, np.bool_)
        entering: list[int] = []
        if probing := list(targets.keys() - real):
            bits[tokens] = enters = np.isin(reached, probing)
            entering, reached = np.flatnonzero(bits).tolist(), reached * ~enters
        bits[tokens] = reached != 0
        return MaskCacheEntry(pack(bits), entering, list(real.values()), _metered(real.values()))

    def _token_classes(self, state: State) -> bytes | None:
        """Tokens share a number if they lead to one state, and into no document on their way."""
        if self._walk(state) is not None:
            return None  # So few tokens fit that each may as well have an edge of its own.
        reached, targets = self._scan(state, self._trie)
        plain = [row >> 8 for row, target in targets.items() if all(slot is not PROBE for _, slot, _ in target)][:255]
        numbers = np.zeros(1 + (max(targets, default=0) >> 8), np.uint8)
        numbers[plain] = np.arange(1, len(plain) + 1)
        return numbers[reached >> 8].tobytes()

    def _by_target(self, state: State) -> list[tuple[State, Tokens]]:
        reached, targets = self._scan(state, self._trie)
        live = np.flatnonzero(reached)
        order = live[np.argsort(reached[live], kind="stable")]
        groups = np.split(order, np.searchsorted(reached[order], list(targets)[1:]))
        return [pair for pair in zip(targets.values(), groups, strict=False) if _is_real(pair[0])]

    def _walk(self, start: State) -> dict[State, list[int]] | None:
        """The tokens that lead to each state, found one by one. None unless only a few bytes fit at every step.

        A tool's name is such a place. It is new in each grammar, and a scan takes as long however few tokens fit.
        """
        index, waiting = self.token_index, [(b"", start)]
        reached: defaultdict[State, list[int]] = defaultdict(list)
        for prefix, state in waiting:
            if all(lexeme is Special.ANY_BYTES and slot is PROBE for lexeme, slot, _ in state):
                reached[state] += index.longer_than(prefix).tolist()
                continue
            next_bytes = states.next_bytes(state)
            if len(waiting) + next_bytes.bit_count() > _MAX_WALKED_PREFIXES:
                return None
            deadline.check()
            for byte in _members(next_bytes).tolist():
                text = prefix + bytes([byte])
                tokens, goes_on = index.by_piece.get(text), index.longer_than(text).size
                if tokens:
                    reached[states.step(state, byte)] += tokens
                if goes_on:
                    waiting.append((text, states.step(state, byte)))
        return {state: tokens for state, tokens in reached.items() if state and tokens}

    def _scan(self, start: State, trie: Trie) -> tuple[NDArray[np.int32], dict[int, State]]:
        """The row of the state that each token leads to, and those states by rising row."""
        if self._automaton.is_full:
            self.cache_clear()
        automaton = self._automaton
        at_node = np.zeros(trie.size, np.int32)
        at_node[0] = automaton.row_of(start)
        # One level of the trie at a time, from the first live node's children to the last one's.
        first, end = 1, 1 + trie.child_counts.item(0)
        while first < end:
            cells = at_node.take(trie.parents[first:end], mode="clip") + trie.last_bytes[first:end]
            rows = automaton.moves.take(cells, mode="clip", out=at_node[first:end])
            if rows.min() == _UNKNOWN:
                for number in np.unique(cells[rows == _UNKNOWN] >> 8).tolist():
                    automaton.learn(number)
                continue
            is_live = (rows != 0).tobytes()
            if (offset := is_live.find(1)) < 0:
                break
            last = first + is_live.rfind(1)
            first = trie.first_children.item(first + offset)
            end = trie.first_children.item(last) + trie.child_counts.item(last)
        at_node[0] = 0  # Tokens without text end there.
        reached = at_node.take(trie.token_nodes, mode="clip")
        used = np.flatnonzero(np.bincount(reached >> 8)).tolist()
        return reached, {256 * number: automaton.states[number] for number in used if number}


def _metered(targets: Iterable[State]) -> set[Slot]:
    return {slot for target in targets for _, slot, _ in target if slot.max_tokens}


def _is_real(state: State) -> bool:
    return any(slot is not PROBE for _, slot, _ in state)


@byte_cache(4 * MIB)
def _members(byte_set: int) -> NDArray[np.intp]:
    return tokens_of(np.frombuffer(byte_set.to_bytes(32, "little"), np.int32))
