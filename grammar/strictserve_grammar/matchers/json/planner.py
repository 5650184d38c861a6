"""Finds a short, valid way to finish the document from any state. A state without one is a dead end."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.base.seen import Seen, holds, starting_with
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.matchers.json.containers import ContainerState, ObjectState
from strictserve_grammar.matchers.json.enumerator import Value, ValueEnumerator
from strictserve_grammar.matchers.json.reader import (
    AFTER_VALUE,
    BEFORE_KEY,
    BEFORE_VALUE,
    IN_KEY,
    IN_STRING,
    StackFrame,
    State,
    bare_identity,
    container_identity,
)
from strictserve_grammar.matchers.json.sources import SourceCursor

DEEPEST_UNIQUE_ITEM = 100
_SHORTEST_TRIED_FIRST = 12
_LEAST_TRIES = 2000
MAX_STEPS = 20_000
_UNLIKE_ANY = b"?"  # No value has this identity. If it fails too, no other value need be tried.


class Effort:
    """Bounds the planning for one mask, so that no schema can stall the caller."""

    def __init__(self) -> None:
        self._left = MAX_STEPS

    def spend(self) -> None:
        self._left -= 1
        if self._left < 0:
            cause = f"Finding the tokens that leave a way to finish took more than {MAX_STEPS:,} steps"
            raise ConstraintError(cause, hint="Use fewer overlapping alternatives, above all inside uniqueItems.")


class Planner:
    """Makes one plan. Unless it is to be `whole`, it stops as soon as uniqueness can no longer stand in the way."""

    def __init__(self, enumerator: ValueEnumerator, state: State, whole: bool, effort: Effort) -> None:
        self._nodes, self._enumerator, self._index = enumerator.nodes, enumerator, enumerator.token_index
        self._state, self._whole, self._effort = state, whole, effort
        self._tries = _LEAST_TRIES + 8 * (len(state.leaves) + len(state.frame.seen))

    def plan(self) -> bytes | None:
        state, frame = self._state, self._state.frame
        if frame.recording and frame.depth > DEEPEST_UNIQUE_ITEM:
            return None
        if self._whole:
            self._remember_outer_endings(frame)
        if state.phase is AFTER_VALUE or state.just_opened:
            return self._to_end(frame)
        if state.phase is BEFORE_VALUE:
            return _joined(state.text, self._from_value(frame))
        if state.phase is BEFORE_KEY:
            return _joined(state.text + b'"', self._from_key(frame, b'"'))
        if state.phase is IN_KEY:
            return self._from_key(frame, state.text)
        return self._cheapest(self._from_scalar(node, cursor) for node, cursor in state.current_cursors())

    def _remember_outer_endings(self, frame: StackFrame) -> None:
        """From the outside in, so that deep nesting needs no deep recursion."""
        unknown = []
        while frame.parent and not frame.parent.endings:
            frame = frame.parent
            unknown.append(frame)
        for outer in reversed(unknown):
            for node in () if outer.recording else outer.nodes:
                self._after_value(outer, node, b"")

    def _cheapest(self, plans: Iterable[bytes | None]) -> bytes | None:
        found = (plan for plan in plans if plan is not None)
        if not self._whole:
            return next(found, None)
        options = list(found)
        return min(options, key=self._index.cost) if len(options) > 1 else next(iter(options), None)

    def _first(self, plans: Iterable[bytes | None]) -> bytes | None:
        for plan in plans:
            self._tries -= plan is None
            if plan is not None or self._tries <= 0:
                return plan
        return None

    def _first_value(self, frame: StackFrame, node: int, values: Iterable[tuple[bytes, bytes]]) -> bytes | None:
        """The first plan that starts with one of these texts, each of which makes a value with the given identity."""

        def plans() -> Iterator[bytes | None]:
            for index, (text, identity) in enumerate(values):
                yield _joined(text, self._after_value(frame, node, identity))
                if not frame.recording or (index == 0 and self._after_value(frame, node, _UNLIKE_ANY) is None):
                    return

        return self._first(plans())

    def _after_value(self, frame: StackFrame, node: int, identity: bytes) -> bytes | None:
        if frame.recording:
            return self._to_end(frame.with_value((node,), identity))
        if not self._whole:
            return b""
        if node not in frame.endings:
            frame.endings[node] = self._to_end(frame.with_value((node,), b""))
        return frame.endings[node]

    def _to_end(self, frame: StackFrame | None) -> bytes | None:
        """The plan from a place between two members of the frame."""
        self._effort.spend()
        if frame is None or frame.parent is None:
            return b"" if frame else None
        return self._cheapest(self._closing(frame, frame.parent, container) for container in frame.containers)

    def _closing(self, frame: StackFrame, parent: StackFrame, container: ContainerState) -> bytes | None:
        def closed(members: list[Value]) -> tuple[bytes, bytes]:
            texts = [b""] * (not frame.empty) + [member.text for member in members]
            identities = chain(frame.members, (member.identity for member in members))
            return b", ".join(texts) + frame.closer, container_identity(frame.closer, identities)

        if parent.recording:
            rests = self._enumerator.rests(container, frame.seen)
            return self._first_value(parent, container.rules.node, map(closed, rests))
        if not self._whole:
            return b""
        if (text := self._enumerator.closing(container, frame.seen)) is None:
            return None
        comma = b", " if text and not frame.empty else b""
        return _joined(comma + text + frame.closer, self._after_value(parent, container.rules.node, b""))

    def _from_value(self, frame: StackFrame) -> bytes | None:
        return self._cheapest(self._first_value(frame, node, self._values(node)) for node in frame.nodes)

    def _values(self, node: int) -> Iterator[tuple[bytes, bytes]]:
        if not (smallest := self._enumerator.smallest(node)):
            return
        yield smallest[:2]
        opening, values = self._nodes[node], (value[:2] for value in self._enumerator.values(node))
        yield from islice(values, 1, _SHORTEST_TRIED_FIRST)
        yield from ((text, bare_identity(text)) for text in opening.number.detours())
        yield from ((b'"%b"' % text, b'"%b"' % text) for text in opening.string.detours())
        yield from values

    def _endings(self, cursor: Cursor | SourceCursor) -> Iterator[bytes]:
        if (cheapest := self._enumerator.ending(cursor)) is None:
            return
        yield cheapest
        endings = cursor.endings()
        yield from chain(islice(endings, _SHORTEST_TRIED_FIRST), cursor.detours(), endings)

    def _from_scalar(self, node: int, cursor: Cursor | SourceCursor) -> bytes | None:
        frame, quote = self._state.frame, b'"' * (self._state.phase is IN_STRING)

        def finished(ending: bytes) -> tuple[bytes, bytes]:
            text = self._state.text + ending + quote
            return ending + quote, bare_identity(text) if frame.recording and not quote else text

        return self._first_value(frame, node, map(finished, self._endings(cursor)))

    def _from_key(self, frame: StackFrame, text: bytes) -> bytes | None:
        def plan(key: bytes) -> bytes | None:
            return _joined(key[len(text) :] + b": ", self._after_key(frame, key))

        def plans(container: ObjectState) -> Iterator[bytes | None]:
            required, optional = self._listed_keys(container, text)
            # A key that must come anyway costs nothing more.
            if (found := self._first(map(plan, required))) is not None:
                yield found
                return
            yield self._first(map(plan, optional))
            for keys, node in container.rules.extras if container.takes_extras else ():
                if (cursor := keys.advance(text[1:])) and self._enumerator.smallest(node):
                    candidates = (text + ending + b'"' for ending in self._endings(cursor))
                    yield self._first(map(plan, _new_keys(frame, self._state.leaves, candidates)))

        objects = (container for container in frame.containers if isinstance(container, ObjectState))
        return self._cheapest(chain.from_iterable(map(plans, objects)))

    def _after_key(self, frame: StackFrame, key: bytes) -> bytes | None:
        if self._whole and key in frame.endings:
            return frame.endings[key]
        plan = self._from_value(keyed) if (keyed := frame.with_key(key)) else None
        if self._whole:
            frame.endings[key] = plan
        return plan

    def _listed_keys(self, container: ObjectState, text: bytes) -> tuple[list[bytes], Iterator[bytes]]:
        """The required keys that may start with the text; and the others, the cheapest first."""
        rules = container.rules
        keys = [key for key in starting_with(rules.sorted_keys, text) if not container.passed >> rules.indexes[key] & 1]
        required = [key for key in keys if rules.required >> rules.indexes[key] & 1]
        required.sort(key=rules.indexes.__getitem__)

        def optional() -> Iterator[bytes]:
            slots = ((key, container.take(key)) for key in keys if not rules.required >> rules.indexes[key] & 1)
            values = ((key, self._enumerator.smallest(slot[0])) for key, slot in slots if slot)
            if not self._whole:  # Any key shows that there is a way, so they need no order.
                yield from (key for key, value in values if value)
                return
            weighed = [(self._index.cost(key[len(text) :]) + value.weight, key) for key, value in values if value]
            yield from (key for _, key in sorted(weighed))

        if not rules.shape.any_order:
            required = list(filter(container.take, required if rules.shape.early else required[:1]))
        return required, optional()


def _new_keys(frame: StackFrame, leaves: Seen, keys: Iterable[bytes]) -> Iterator[bytes]:
    """Stops after a key that no item has had, since no other could do better."""
    for key in keys:
        if not holds(frame.seen, key):
            yield key
            if not frame.recording or not holds(leaves, key):
                return


def _joined(text: bytes, rest: bytes | None) -> bytes | None:
    return None if rest is None else text + rest
