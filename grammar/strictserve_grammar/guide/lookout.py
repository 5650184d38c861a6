"""Names the few tokens that could lead to a repeat or a dead end, so that most steps need no planning."""

import math

import numpy as np

from strictserve_grammar.engines.protocol import Mask
from strictserve_grammar.scalars.cursor import is_extendable
from strictserve_grammar.scalars.terms import NOTHING

from .catalogue import Catalogue
from .levels import Level
from .lexicon import Lexicon
from .masks import unpack
from .places import ArrayPlace, Nodes, Place
from .planner import DEEPEST_UNIQUE_ITEM
from .reader import AFTER_VALUE, BEFORE_KEY, BEFORE_VALUE, IN_KEY, IN_STRING, State

_DEEPEST_LOOK = 3


class Lookout:
    def __init__(self, nodes: Nodes, catalogue: Catalogue, lexicon: Lexicon) -> None:
        self._nodes, self._catalogue, self._lexicon = nodes, catalogue, lexicon
        self._endless: dict[int, bool] = {}

    def suspects(self, state: State, mask: Mask) -> list[int] | None:
        """None if any token could."""
        level, lexicon = state.level, self._lexicon
        if state.diverged or self._is_scarce(level):
            return None
        suspects = lexicon.spanning
        if level.seen and (state.phase is IN_KEY or state.phase is BEFORE_KEY):
            text = state.text if state.phase is IN_KEY else b""
            if all(place.rules.keys_extend for place in level.places):
                suspects = suspects + lexicon.repeating(level.seen, text)
            elif text:
                suspects = [*suspects, *lexicon.following(level.seen, text)]
            else:
                return None
        if not level.recording:
            return suspects
        if level.depth + lexicon.most_opened > DEEPEST_UNIQUE_ITEM:
            return None
        more = self._in_item(state, mask)
        return None if more is None else suspects + more

    def _in_item(self, state: State, mask: Mask) -> list[int] | None:
        lexicon, leaves = self._lexicon, state.leaves
        level: Level | None = state.level
        can_grow = False  # Whether a fresh key can still tell the item from the others
        while (
            level
            and level.recording
            and (level.leaf_count < 0 or (level is state.level and state.phase is AFTER_VALUE))
        ):
            can_grow = can_grow or all(place.rules.takes_any_key for place in level.places)
            level = level.parent
        if not level or level.leaf_count != len(leaves):
            return []
        if state.phase is IN_STRING or state.phase is IN_KEY:
            if can_grow or (state.cursors and all(is_extendable(cursor.term) for _, cursor in state.cursors)):
                closing = lexicon.repeating(leaves, state.text)
                return [token for token in closing if not can_grow or b"}" in lexicon.pieces[token]]
            return list(lexicon.following(leaves, state.text))
        if can_grow:
            return lexicon.ending_objects[np.flatnonzero(unpack(mask)[lexicon.ending_objects])].tolist()
        if state.phase is BEFORE_VALUE and not state.just_opened and all(map(self._is_free_text, state.level.nodes)):
            return lexicon.repeating(leaves, b"")
        return None

    def _is_free_text(self, node: int) -> bool:
        opening = self._nodes[node]
        return (
            is_extendable(opening.string.term)
            and opening.bare.term is NOTHING
            and not (opening.objects or opening.arrays)
        )

    def _is_scarce(self, level: Level) -> bool:
        """Whether this level or an outer one may have no key or item left after the present one."""
        if level.scarce is None:
            outer = level.parent is not None and self._is_scarce(level.parent)
            level.scarce = outer or any(self._runs_out(place, len(level.seen) + 2) for place in level.places)
        return level.scarce

    def _runs_out(self, place: Place, needed: int) -> bool:
        if isinstance(place, ArrayPlace):
            nodes = place.rules.item_nodes if place.rules.unique else ()
            return not all(self.has_values(node, needed) for node in nodes)
        rules = place.rules
        return not rules.keys_extend and not all(self._catalogue.keys(keys).has(needed) for keys, _ in rules.extras)

    def has_values(self, node: int, count: int) -> bool:
        if node not in self._endless:
            self._endless[node] = self._looks_endless(node, _DEEPEST_LOOK)
        return self._endless[node] or self._catalogue.values(node).has(count)

    def _looks_endless(self, index: int, depth: int) -> bool:
        """True only if no document can use up the node's values."""
        node = self._nodes.form[index]
        if node.strings and node.strings.inner.plain and node.strings.inner.longest == math.inf:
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
