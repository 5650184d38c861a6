"""The stack of open objects and arrays. A frame never changes, so copies of a matcher share it.

Where alternatives overlap, a frame holds a state for each that still fits. The stack itself never forks.
"""

import json
from collections.abc import Collection, Iterable
from dataclasses import dataclass, field

from strictserve_grammar.base.seen import Seen, added, holds
from strictserve_grammar.ir.schema import ROOT
from strictserve_grammar.matchers.json.containers import ArrayState, ContainerState, ObjectState

Slots = tuple[tuple[int, ContainerState], ...]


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
        slots = tuple(
            slot
            for container in self.containers
            if isinstance(container, ObjectState) and (slot := container.take(key))
        )
        if not slots:
            return None
        seen = added(self.seen, key)
        return StackFrame(
            self.parent, self.closer, self.depth, self.recording, self.containers, slots, seen, self.members, key
        )

    def with_value(self, nodes: Collection[int], identity: bytes, leaf_count: int = -1) -> "StackFrame | None":
        """After a value that is of just these nodes."""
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
        slots = _item_slots(containers)
        return StackFrame(
            self.parent,
            self.closer,
            self.depth,
            self.recording,
            containers,
            slots,
            seen,
            members,
            b"",
            False,
            leaf_count,
        )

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
