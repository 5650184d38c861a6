"""Follows the JSON text of a document through its schema IR, with a stack of the open objects and arrays.

A frame never changes, so copies and checkpoints share it. Where alternatives overlap, it holds a state for each that
still fits: the stack itself never forks.
"""

import json
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

from strictserve_grammar.base.seen import Seen, added, holds
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.ir.scalars.terms import NOTHING
from strictserve_grammar.ir.schema import ROOT
from strictserve_grammar.matchers.json.containers import ArrayState, ContainerState, Nodes, ObjectState
from strictserve_grammar.matchers.json.sources import SourceCursor

Slots = tuple[tuple[int, ContainerState], ...]
STRING_CONTENT = re.compile(rb'(?:[^"\\]+|\\.)*', re.DOTALL)
_BARE_CONTENT = re.compile(rb"[^,\]}]*")
_LONGEST_KEPT_TEXT = 256


@dataclass(slots=True, eq=False)
class StackFrame:
    parent: "StackFrame | None"
    closer: bytes
    depth: int
    recording: bool
    """Whether the values in here count towards an item that must be unique."""
    containers: tuple[ContainerState, ...] = ()
    slots: Slots = ()
    """Each node that the next value may be, and the container's state after it."""
    seen: Seen = ()
    """The keys of an object, or the identities of an array's items if they must be unique."""
    members: tuple[bytes, ...] = ()
    """The identities of the members, if the parent is recording."""
    key: bytes = b""
    empty: bool = True
    leaf_count: int = -1
    """In a unique array, how many distinct scalars had been recorded when its last item ended."""
    endings: dict[int | bytes, bytes | None] = field(default_factory=dict)
    """The planner's memory: the plan after a value of each node, or after each key."""
    scarce: bool | None = None
    """`RiskyTokenFilter`'s memory."""

    @classmethod
    def root(cls) -> "StackFrame":
        return cls(None, b"", 0, False)

    @property
    def nodes(self) -> Collection[int]:
        return dict.fromkeys(node for node, _ in self.slots) if self.parent else (ROOT,)

    def opened(self, closer: bytes, containers: tuple[ContainerState, ...]) -> "StackFrame":
        recording = self.recording or any(container.rules.unique for container in containers)
        return StackFrame(self, closer, self.depth + 1, recording, containers, _item_slots(containers))

    def with_key(self, key: bytes) -> "StackFrame | None":
        if holds(self.seen, key):
            return None
        objects = (container for container in self.containers if isinstance(container, ObjectState))
        if not (slots := tuple(filter(None, (container.take(key) for container in objects)))):
            return None
        seen = added(self.seen, key)
        return self._with(self.containers, slots, seen, self.members, key)

    def with_value(self, nodes: Collection[int], identity: bytes, leaf_count: int = -1) -> "StackFrame | None":
        """The frame after a value that fits just these nodes. None if no container takes it."""
        if self.parent is None:
            return self if nodes else None
        containers = tuple(dict.fromkeys(container for node, container in self.slots if node in nodes))
        seen, members = self.seen, self.members
        if not self.recording or not any(container.rules.unique for container in containers):
            leaf_count = -1
        elif holds(seen, identity):
            containers = tuple(container for container in containers if not container.rules.unique)
        else:
            seen = added(seen, identity)
        if not containers:
            return None
        if self.parent.recording:
            members += (self.key + identity,)
        return self._with(containers, _item_slots(containers), seen, members, b"", False, leaf_count)

    def _with(self, *fields: Any) -> "StackFrame":
        """The same open container, with new fields from `containers` on."""
        return StackFrame(self.parent, self.closer, self.depth, self.recording, *fields)

    def repeats(self, identity: bytes) -> bool:
        return self.closer == b"]" and holds(self.seen, identity)


def _item_slots(containers: tuple[ContainerState, ...]) -> Slots:
    return tuple(step for container in containers if isinstance(container, ArrayState) for step in container.steps())


def bare_identity(text: bytes) -> bytes:
    """An identity is a text that two values share just if JSON Schema holds them equal. A string's is its own text."""
    if text.isalpha() or text.lstrip(b"-").isdigit():
        return b"0" if text == b"-0" else text
    number = json.loads(text)
    return repr(int(number) if number.is_integer() else number).encode()


def container_identity(closer: bytes, members: Iterable[bytes]) -> bytes:
    return b"{%b}" % b",".join(sorted(members)) if closer == b"}" else b"[%b]" % b",".join(members)


class Phase(Enum):
    BEFORE_VALUE = auto()
    BEFORE_KEY = auto()
    IN_STRING = auto()
    IN_KEY = auto()
    IN_BARE = auto()
    AFTER_VALUE = auto()


BEFORE_VALUE, BEFORE_KEY, IN_STRING, IN_KEY, IN_BARE, AFTER_VALUE = Phase


class State(NamedTuple):
    frame: StackFrame
    phase: Phase = BEFORE_VALUE
    text: bytes = b""
    """Before a key or a value, the rest of the separator. In one, its text so far."""
    cursors: tuple[tuple[int, Cursor | SourceCursor], ...] = ()
    """In a scalar, where each node stood before `text`. They are moved on only when somebody asks."""
    escaped: bool = False
    leaves: Seen = ()
    """All scalars and keys so far inside unique arrays. An item with a new one is sure to be new itself."""
    diverged: bool = False
    """Whether a repeated item or a source may have ruled out an alternative that the parser still allows."""

    @property
    def just_opened(self) -> bool:
        frame = self.frame
        return frame.empty and not frame.key and frame.parent is not None and self.phase in (BEFORE_KEY, BEFORE_VALUE)

    @property
    def is_sourced(self) -> bool:
        """Whether this is inside a string that may be a verbatim one."""
        return self.phase is IN_STRING and any(isinstance(cursor, SourceCursor) for _, cursor in self.cursors)

    def current_cursors(self) -> tuple[tuple[int, Cursor | SourceCursor], ...]:
        if not (content := self.text[self.phase is IN_STRING :]):
            return self.cursors
        return tuple((node, moved) for node, cursor in self.cursors if (moved := cursor.advance(content)))

    def settled(self) -> "State":
        """Without the text of a value that nothing will be compared with."""
        if self.frame.recording or self.phase not in (IN_STRING, IN_BARE):
            return self
        text = b'"' if self.phase is IN_STRING else b""
        return State(self.frame, self.phase, text, self.current_cursors(), self.escaped, self.leaves, self.diverged)


def free(cursors: tuple[tuple[int, Cursor | SourceCursor], ...]) -> list[Cursor]:
    """The cursors that follow no source."""
    return [cursor for _, cursor in cursors if isinstance(cursor, Cursor)]


class Reader:
    def __init__(self, nodes: Nodes) -> None:
        self._nodes = nodes

    def read(self, start: State, data: bytes) -> State | None:
        """Takes bytes that the parser allows. None if they leave the sources, or repeat something, in every reading."""
        state: State | None = start
        while data and state:
            if state.phase is IN_STRING or state.phase is IN_KEY:
                state, data = self._in_string(state, data)
            elif state.phase is IN_BARE:
                state, data = self._in_bare(state, data)
            else:
                state, data = self._between(state, data)
        return state

    def _in_string(self, state: State, data: bytes) -> tuple[State | None, bytes]:
        frame, phase, text, cursors, escaped, leaves, diverged = state
        content = STRING_CONTENT.match(data, escaped)
        assert content
        end = content.end()
        if not data.startswith(b'"', end):
            state = State(frame, phase, text + data, cursors, end < len(data), leaves, diverged)
            if self._nodes.sources and state.is_sourced:
                state = state.settled()
                return state if state.current_cursors() else None, b""
            return state.settled() if len(text) > _LONGEST_KEPT_TEXT else state, b""
        if phase is IN_STRING:
            return self._after_scalar(state, text + data[:end], b'"'), data[end + 1 :]
        key = text + data[: end + 1]
        if not (keyed := frame.with_key(key)):
            return None, b""
        leaves = added(leaves, key) if frame.recording else leaves
        return State(keyed, BEFORE_VALUE, b": ", (), False, leaves, diverged), data[end + 1 :]

    def _in_bare(self, state: State, data: bytes) -> tuple[State | None, bytes]:
        content = _BARE_CONTENT.match(data)
        assert content
        text, rest = state.text + content[0], data[content.end() :]
        if rest:
            return self._after_scalar(state, text, b""), rest
        return State(state.frame, IN_BARE, text, state.cursors, False, state.leaves, state.diverged), b""

    def _after_scalar(self, state: State, text: bytes, quote: bytes) -> State | None:
        nodes = [node for node, _ in state.cursors]
        if len(nodes) > 1 or state.diverged or state.is_sourced:  # Otherwise the native parser has checked it.
            moved = ((node, cursor.advance(text[len(quote) :])) for node, cursor in state.cursors)
            nodes = [node for node, cursor in moved if cursor and cursor.can_end]
        if not state.frame.recording or not nodes:
            return _after_value(state.frame, nodes, b"", state.leaves, state.diverged)
        identity = text + quote if quote else bare_identity(text)
        return _after_value(state.frame, nodes, identity, added(state.leaves, identity), state.diverged)

    def _between(self, state: State, data: bytes) -> tuple[State | None, bytes]:
        frame, phase, owed, _, _, leaves, diverged = state
        if owed:
            return State(frame, phase, owed[len(data) :], (), False, leaves, diverged), data[len(owed) :]
        first, rest = data[:1], data[1:]
        if first == frame.closer:
            return _closed(state), rest
        if phase is AFTER_VALUE:
            phase = BEFORE_KEY if frame.closer == b"}" else BEFORE_VALUE
            return State(frame, phase, b" ", (), False, leaves, diverged), rest
        if phase is BEFORE_KEY:
            return State(frame, IN_KEY, first, (), False, leaves, diverged), rest
        openings = [self._nodes[node] for node in frame.nodes]
        if first == b"{":
            inner = frame.opened(b"}", tuple(container for opening in openings for container in opening.objects))
            return State(inner, BEFORE_KEY, b"", (), False, leaves, diverged), rest
        if first == b"[":
            inner = frame.opened(b"]", tuple(container for opening in openings for container in opening.arrays))
            return State(inner, BEFORE_VALUE, b"", (), False, leaves, diverged), rest
        if first != b'"':
            bare = tuple((opening.index, opening.bare) for opening in openings if opening.bare.term is not NOTHING)
            return State(frame, IN_BARE, first, bare, False, leaves, diverged), rest
        cursors = tuple((opening.index, cursor) for opening in openings for cursor in opening.strings)
        if any(opening.is_sourced for opening in openings):
            if not cursors:
                return None, b""
            stringy = [opening for opening in openings if opening.node.strings]
            diverged = diverged or len(stringy) > 1 or stringy[0].string.term is not NOTHING
        return State(frame, IN_STRING, first, cursors, False, leaves, diverged), rest


def _closed(state: State) -> State | None:
    frame = state.frame
    assert frame.parent
    nodes = [container.rules.node for container in frame.containers if container.can_close]
    identity = container_identity(frame.closer, frame.members) if frame.parent.recording else b""
    return _after_value(frame.parent, nodes, identity, state.leaves, state.diverged)


def _after_value(frame: StackFrame, nodes: list[int], identity: bytes, leaves: Seen, diverged: bool) -> State | None:
    if not (after := frame.with_value(nodes, identity, len(leaves))):
        return None
    return State(after, AFTER_VALUE, b"", (), False, leaves, diverged or frame.repeats(identity))
