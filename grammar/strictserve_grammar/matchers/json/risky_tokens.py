"""Names the few tokens that could lead to a repeat or a dead end, so that most steps need no planning."""

import math
from collections.abc import Iterable

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, unpack
from strictserve_grammar.base.seen import starting_with
from strictserve_grammar.ir.scalars.cursor import is_extendable, least_count, takes_any_digits
from strictserve_grammar.ir.scalars.derivatives import derive
from strictserve_grammar.ir.scalars.terms import NOTHING
from strictserve_grammar.matchers.json.containers import ArrayState, ContainerState, Nodes
from strictserve_grammar.matchers.json.enumerator import ValueEnumerator, set_bits
from strictserve_grammar.matchers.json.planner import DEEPEST_UNIQUE_ITEM
from strictserve_grammar.matchers.json.reader import (
    AFTER_VALUE,
    BEFORE_KEY,
    BEFORE_VALUE,
    IN_BARE,
    IN_KEY,
    IN_STRING,
    StackFrame,
    State,
    free,
)
from strictserve_grammar.matchers.json.sources import token_tables
from strictserve_grammar.vocab.token_index import TokenIndex

_DEEPEST_LOOK = 3
_ENDLESS_DIGITS = 8


class RiskyTokenFilter:
    def __init__(self, nodes: Nodes, enumerator: ValueEnumerator, token_index: TokenIndex) -> None:
        self._nodes, self._enumerator, self._index = nodes, enumerator, token_index
        self._endless: dict[int, bool] = {}

    def suspects(self, state: State, mask: Mask) -> list[int] | None:
        """The tokens that need a closer look, or None for all. It may forbid some in `mask` that surely fail."""
        suspects = self.outside_items(state)
        if suspects is not None and self._nodes.sources:
            suspects = None if state.is_sourced else suspects + self._opening_strings(state, mask)
        if suspects is None or not state.frame.recording:
            return suspects
        if state.frame.depth + self._index.max_opened > DEEPEST_UNIQUE_ITEM:
            return None
        more = self._in_item(state, mask)
        return None if more is None else suspects + more

    def outside_items(self, state: State) -> list[int] | None:
        """The suspects, but for those that could repeat an item of an array."""
        frame, token_index = state.frame, self._index
        if state.diverged or self._is_scarce(frame):
            return None
        suspects = token_index.spanning
        if frame.seen and (state.phase is IN_KEY or state.phase is BEFORE_KEY):
            text = state.text if state.phase is IN_KEY else b""
            if all(container.rules.keys_extend for container in frame.containers):
                suspects = suspects + token_index.repeating(frame.seen, text)
            elif text:
                suspects = [*suspects, *token_index.following(frame.seen, text)]
            else:
                return None
        return suspects

    def is_safe(self, state: State) -> bool:
        """True only if there is surely a way to finish from here."""
        frame, phase = state.frame, state.phase
        if state.diverged or (frame.recording and frame.depth > DEEPEST_UNIQUE_ITEM):
            return False
        if phase in (BEFORE_KEY, BEFORE_VALUE, IN_KEY) and not frame.key and self._is_scarce(frame):
            return False
        if phase is IN_KEY and not all(container.rules.keys_extend for container in frame.containers):
            return False
        if not (item := _frames_in_rivalled_item(state)):
            return True
        if phase is IN_STRING or phase is IN_BARE:
            if _outnumbers_rivals(state):
                return True
        elif phase is BEFORE_VALUE and (len(item) == 1 or (frame.key and all(map(self._is_endless, frame.nodes)))):
            return True
        return any(all(map(self._can_differ_later, _containers_ahead(inner))) for inner in item[:-1])

    def _opening_strings(self, state: State, mask: Mask) -> list[int]:
        """The allowed tokens that may open a verbatim string which no source fits."""
        tables, phase = token_tables(self._index), state.phase
        quotes = (
            2 if phase is IN_STRING or phase is IN_KEY else 3 if phase is BEFORE_KEY and not state.just_opened else 1
        )
        tokens = tables.quoted[unpack(mask)[tables.quoted] & (tables.quotes[tables.quoted] >= quotes)].tolist()
        if phase is not BEFORE_VALUE or not tokens:
            return tokens
        openings = [self._nodes[node] for node in state.frame.nodes]
        if any(opening.is_sourced for opening in openings):
            if len(openings) > 1 or not (cursor := openings[0].source) or openings[0].strings != [cursor]:
                return tokens
            mask &= ~cursor.unfit_openers
        return [token for token in tokens if token not in tables.openers]

    def _can_differ_later(self, container: ContainerState) -> bool:
        if isinstance(container, ArrayState) or container.rules.shape.max_properties is not None:
            return False
        later = (container.rules.shape.properties[index].value for index in set_bits(container.missing))
        return container.rules.takes_any_key or any(map(self._is_endless, later))

    def _in_item(self, state: State, mask: Mask) -> list[int] | None:
        token_index, leaves = self._index, state.leaves
        if not (item := _frames_in_rivalled_item(state)):
            return []
        can_grow = any(all(container.rules.takes_any_key for container in frame.containers) for frame in item)
        if state.phase is IN_STRING or state.phase is IN_KEY:
            if can_grow or (state.cursors and all(is_extendable(cursor.term) for cursor in free(state.cursors))):
                closing = token_index.repeating(leaves, state.text)
                return [token for token in closing if not can_grow or b"}" in token_index.pieces[token]]
            return list(token_index.following(leaves, state.text))
        if can_grow:
            return token_index.ending_objects[np.flatnonzero(unpack(mask)[token_index.ending_objects])].tolist()
        if state.phase is BEFORE_VALUE and not state.just_opened and all(map(self._is_free_text, state.frame.nodes)):
            return token_index.repeating(leaves, b"")
        if not self._takes_any_numeral(state):
            return None
        others = unpack(mask)
        others[token_index.numerals] = others[list(token_index.end_tokens)] = False
        return np.flatnonzero(others).tolist()

    def _takes_any_numeral(self, state: State) -> bool:
        """Whether every token of digits, but for those that start with 0, leaves more integers than have been used."""
        if state.phase is IN_BARE and state.text.lstrip(b"-").isdigit():
            cursors = free(state.current_cursors())
        elif state.phase is BEFORE_VALUE and not state.text:
            cursors = [self._nodes[node].number for node in state.frame.nodes]
        else:
            return False
        least = len(str(len(state.leaves)))
        counts = range(least, least + self._index.longest_numeral)
        terms = [derive(cursor.term, first) for cursor in cursors for first in "123456789"]
        return bool(terms) and all(takes_any_digits(term, count) for term in set(terms) for count in counts)

    def _is_free_text(self, node: int) -> bool:
        opening = self._nodes[node]
        return (
            is_extendable(opening.string.term)
            and not opening.is_sourced
            and opening.bare.term is NOTHING
            and not (opening.objects or opening.arrays)
        )

    def _is_scarce(self, frame: StackFrame) -> bool:
        """Whether this frame or an outer one may have no key or item left after the present one."""
        if frame.scarce is None:
            outer = frame.parent is not None and self._is_scarce(frame.parent)
            frame.scarce = outer or any(self._runs_out(one, len(frame.seen) + 2) for one in frame.containers)
        return frame.scarce

    def _runs_out(self, container: ContainerState, needed: int) -> bool:
        if isinstance(container, ArrayState):
            nodes = container.rules.item_nodes if container.rules.unique else ()
            return not all(self.has_values(node, needed) for node in nodes)
        rules = container.rules
        return not rules.keys_extend and not all(self._enumerator.keys(keys).has(needed) for keys, _ in rules.extras)

    def has_values(self, node: int, count: int) -> bool:
        return self._is_endless(node) or self._enumerator.values(node).has(count)

    def _is_endless(self, node: int) -> bool:
        if node not in self._endless:
            self._endless[node] = self._looks_endless(node, _DEEPEST_LOOK)
        return self._endless[node]

    def _looks_endless(self, index: int, depth: int) -> bool:
        """True only if no document can use up the node's values."""
        node, strings = self._nodes.ir[index], self._nodes[index].string.term
        if strings.plain and strings.longest == math.inf:
            return True
        if node.numbers and takes_any_digits(derive(node.numbers.term, "1"), _ENDLESS_DIGITS):
            return True
        if any(
            shape.items is not None and shape.max_items is None and not shape.unique and not shape.counted
            for shape in node.arrays
        ):
            return True
        shapes = [shape for shape in node.objects if shape.max_properties is None]
        if any(is_extendable(extra.keys.inner) for shape in shapes for extra in shape.extras):
            return True
        members = (member.value for shape in shapes for member in shape.properties)
        return depth > 0 and any(self._looks_endless(member, depth - 1) for member in members)


def _frames_in_rivalled_item(state: State) -> list[StackFrame]:
    """From the innermost out to a unique array whose present item may yet equal an earlier one. Empty if none may."""
    frames: list[StackFrame] = []
    frame: StackFrame | None = state.frame
    while frame and frame.recording:
        frames.append(frame)
        if frame.leaf_count >= 0 and not (frame is state.frame and state.phase is AFTER_VALUE):
            return frames if frame.leaf_count == len(state.leaves) else []
        frame = frame.parent
    return []


def _containers_ahead(frame: StackFrame) -> Iterable[ContainerState]:
    return (container for _, container in frame.slots) if frame.key else frame.containers


def _outnumbers_rivals(state: State) -> bool:
    """Whether the scalar has more endings than there are earlier ones that it could repeat."""
    cursors = free(state.current_cursors())
    if not cursors or cursors[0].pending or state.is_sourced:
        return False
    if state.phase is IN_BARE:
        digits = len(str(len(state.leaves)))
        return state.text.lstrip(b"-").isdigit() and all(takes_any_digits(cursor.term, digits) for cursor in cursors)
    rivals = len(starting_with(state.leaves, state.text))
    return all(least_count(cursor.term) > rivals for cursor in cursors)
