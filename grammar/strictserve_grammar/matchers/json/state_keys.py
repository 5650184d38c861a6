"""What the rest of a document depends on, without the text that led there."""

import math
from collections.abc import Hashable, Sequence

from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.ir.scalars.terms import ANY_CHAR, is_run
from strictserve_grammar.matchers.json.containers import ArrayState, ContainerState, ObjectState
from strictserve_grammar.matchers.json.reader import IN_BARE, IN_KEY, IN_STRING, StackFrame, State, free
from strictserve_grammar.vocab.token_index import TokenIndex

# Past these, states would hardly come again.
_MAX_DEPTH, _MAX_COUNTED_ITEMS, _MAX_COUNTED_CHARACTERS = 16, 64, 1024
# A larger term is slow to step through. Its text so far stands for its state just as well.
_MAX_STEPPED_TERM = 2000


def state_key(state: State) -> Hashable | None:
    """None where the text itself matters: in unique items, in a source, and among keys that the model makes up."""
    frame: StackFrame | None = state.frame
    if state.frame.recording or state.frame.depth > _MAX_DEPTH or state.diverged or state.is_sourced:
        return None
    frames = []
    while frame:
        containers = [container for _, container in frame.slots] if frame.key else frame.containers
        if any(map(_is_rare, containers)):
            return None
        nodes = tuple(node for node, _ in frame.slots)
        frames.append((tuple(map(_without_count, containers)), nodes, bool(frame.key), frame.empty))
        frame = frame.parent
    phase, text, cursors = state.phase, state.text, state.cursors
    if phase is IN_KEY and not all(map(_lists_its_keys, state.frame.containers)):
        return None
    if (phase is IN_STRING or phase is IN_BARE) and all(
        cursor.term.size < _MAX_STEPPED_TERM for cursor in free(cursors)
    ):
        text, cursors = b"", state.current_cursors()
        if any(_MAX_COUNTED_CHARACTERS < cursor.term.longest < math.inf for cursor in free(cursors)):
            return None
    return tuple(frames), phase, text, cursors, state.escaped


def token_classes(state: State, index: TokenIndex) -> Sequence[int] | None:
    """In a string that takes any characters, a token's length is all that counts, if anything."""
    if state.phase is not IN_STRING or state.escaped:
        return None
    cursors = free(state.current_cursors())
    if not cursors or not all(map(_takes_any_character, cursors)):
        return None
    return index.is_plain if all(cursor.term.data == (0, math.inf) for cursor in cursors) else index.plain_lengths


def _takes_any_character(cursor: object) -> bool:
    return (
        isinstance(cursor, Cursor) and not cursor.pending and is_run(cursor.term) and cursor.term.parts[0] is ANY_CHAR
    )


def _lists_its_keys(container: ContainerState) -> bool:
    return isinstance(container, ObjectState) and not container.rules.extras


def _is_rare(container: ContainerState) -> bool:
    if isinstance(container, ObjectState):
        return container.has_extra
    return _without_count(container).size > _MAX_COUNTED_ITEMS


def _without_count(container: ContainerState) -> ContainerState:
    """An array with no upper limit is the same after any item but its first few."""
    if isinstance(container, ArrayState) and (shape := container.rules.shape).max_items is None:
        enough = max(shape.min_items, len(shape.prefix))
        return ArrayState(container.rules, min(container.size, enough), container.counts)
    return container
