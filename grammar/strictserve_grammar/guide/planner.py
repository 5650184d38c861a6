"""Finds a short, valid way to finish the document from any state. A state without one is a dead end."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice

from strictserve_grammar.scalars.cursor import Cursor

from .catalogue import Catalogue
from .levels import Level, bare_identity, container_identity
from .lexicon import Lexicon
from .members import Value
from .places import Nodes, ObjectPlace, Place
from .reader import AFTER_VALUE, BEFORE_KEY, BEFORE_VALUE, IN_KEY, IN_STRING, State
from .seen import starting_with

DEEPEST_UNIQUE_ITEM = 100
_SHORTEST_TRIED_FIRST = 12
_LEAST_TRIES = 2000


class Planner:
    """Makes one plan. Unless it is to be `whole`, it stops where uniqueness has no more say, and any will do."""

    def __init__(self, nodes: Nodes, catalogue: Catalogue, lexicon: Lexicon, state: State, whole: bool) -> None:
        self._nodes, self._catalogue, self._lexicon = nodes, catalogue, lexicon
        self._state, self._whole = state, whole
        # Some searches have no end, such as for a value that only a failure further out keeps rejecting.
        self._tries = _LEAST_TRIES + 8 * (len(state.leaves) + len(state.level.seen))

    def plan(self) -> bytes | None:
        state, level = self._state, self._state.level
        if level.recording and level.depth > DEEPEST_UNIQUE_ITEM:
            return None
        if self._whole:
            self._remember_outer_endings(level)
        if state.phase is AFTER_VALUE or state.just_opened:
            return self._to_end(level)
        if state.phase is BEFORE_VALUE:
            return _joined(state.text, self._from_value(level))
        if state.phase is BEFORE_KEY:
            return _joined(state.text + b'"', self._from_key(level, b'"'))
        if state.phase is IN_KEY:
            return self._from_key(level, state.text)
        return self._cheapest(self._from_scalar(node, cursor) for node, cursor in state.current_cursors())

    def _remember_outer_endings(self, level: Level) -> None:
        """From the outside in, so that deep nesting needs no deep recursion."""
        unknown = []
        while level.parent and not level.parent.endings:
            level = level.parent
            unknown.append(level)
        for outer in reversed(unknown):
            for node in () if outer.recording else outer.nodes:
                self._after_value(outer, node, b"")

    def _cheapest(self, plans: Iterable[bytes | None]) -> bytes | None:
        found = (plan for plan in plans if plan is not None)
        if not self._whole:
            return next(found, None)
        options = list(found)
        return min(options, key=self._lexicon.cost) if len(options) > 1 else next(iter(options), None)

    def _first(self, plans: Iterable[bytes | None]) -> bytes | None:
        for plan in plans:
            self._tries -= plan is None
            if plan is not None or self._tries <= 0:
                return plan
        return None

    def _after_value(self, level: Level, node: int, identity: bytes) -> bytes | None:
        if level.recording:
            return self._to_end(level.with_value((node,), identity))
        if not self._whole and level is not self._state.level:
            return b""
        if not self._whole:
            return self._to_end(level.with_value((node,), b""))
        if node not in level.endings:
            level.endings[node] = self._to_end(level.with_value((node,), b""))
        return level.endings[node]

    def _to_end(self, level: Level | None) -> bytes | None:
        """From between two members."""
        if level is None or level.parent is None:
            return b"" if level else None
        return self._cheapest(self._closing(level, level.parent, place) for place in level.places)

    def _closing(self, level: Level, parent: Level, place: Place) -> bytes | None:
        def plan(members: list[Value]) -> bytes | None:
            texts = [b""] * (not level.empty) + [member.text for member in members]
            identities = chain(level.members, (member.identity for member in members))
            identity = container_identity(level.closer, identities) if parent.recording else b""
            return _joined(b", ".join(texts) + level.closer, self._after_value(parent, place.rules.node, identity))

        rests = self._catalogue.rests(place, level.seen)
        return self._first(map(plan, rests if parent.recording else islice(rests, 1)))

    def _from_value(self, level: Level) -> bytes | None:
        def plans(node: int) -> Iterator[bytes | None]:
            for value in self._values(node, level.recording):
                yield _joined(value.text, self._after_value(level, node, value.identity))

        return self._cheapest(self._first(plans(node)) for node in level.nodes)

    def _values(self, node: int, many: bool) -> Iterator[Value]:
        if smallest := self._catalogue.smallest(node):
            yield smallest
        if many:
            opening, values = self._nodes[node], iter(self._catalogue.values(node))
            yield from islice(values, 1, _SHORTEST_TRIED_FIRST)
            yield from (Value(text, bare_identity(text)) for text in opening.number.detours())
            yield from (Value(b'"%b"' % text, b'"%b"' % text) for text in opening.string.detours())
            yield from values

    def _endings(self, cursor: Cursor, many: bool) -> Iterator[bytes]:
        if (cheapest := self._lexicon.ending(cursor)) is None:
            return
        yield cheapest
        if many:
            endings = cursor.endings()
            yield from chain(islice(endings, _SHORTEST_TRIED_FIRST), cursor.detours(), endings)

    def _from_scalar(self, node: int, cursor: Cursor) -> bytes | None:
        level, quote = self._state.level, b'"' * (self._state.phase is IN_STRING)

        def plan(ending: bytes) -> bytes | None:
            text = self._state.text + ending + quote
            identity = bare_identity(text) if level.recording and not quote else text
            return _joined(ending + quote, self._after_value(level, node, identity))

        return self._first(map(plan, self._endings(cursor, level.recording)))

    def _from_key(self, level: Level, text: bytes) -> bytes | None:
        def plan(key: bytes) -> bytes | None:
            keyed = level.with_key(key)
            return _joined(key[len(text) :] + b": ", self._from_value(keyed)) if keyed else None

        def plans(place: ObjectPlace) -> Iterator[bytes | None]:
            required, optional = self._listed_keys(place, text)
            # A key that must come anyway costs nothing more.
            if (found := self._first(map(plan, required))) is not None:
                yield found
                return
            yield self._first(map(plan, optional))
            for keys, node in place.rules.extras if place.rules.shape.any_order or not place.missing else ():
                if (cursor := keys.advance(text[1:])) and self._catalogue.smallest(node):
                    endings = self._endings(cursor, many=True)
                    first = next(endings, None)
                    if first is not None and place.take(text + first + b'"'):
                        yield self._first(plan(text + ending + b'"') for ending in chain([first], endings))

        return self._cheapest(plan for place in level.places if isinstance(place, ObjectPlace) for plan in plans(place))

    def _listed_keys(self, place: ObjectPlace, text: bytes) -> tuple[list[bytes], Iterator[bytes]]:
        """The required keys that may start with the text; and the others, the cheapest first."""
        rules = place.rules
        keys = [key for key in starting_with(rules.sorted_keys, text) if not place.passed >> rules.indexes[key] & 1]
        required = sorted(
            (key for key in keys if rules.required >> rules.indexes[key] & 1), key=rules.indexes.__getitem__
        )

        def optional() -> Iterator[bytes]:
            slots = ((key, place.take(key)) for key in keys if not rules.required >> rules.indexes[key] & 1)
            values = ((key, self._catalogue.smallest(slot[0])) for key, slot in slots if slot)
            weighed = [(self._lexicon.cost(key[len(text) :]) + value.weight, key) for key, value in values if value]
            yield from (key for _, key in sorted(weighed))

        return (required if rules.shape.any_order else list(filter(place.take, required[:1]))), optional()


def _joined(text: bytes, rest: bytes | None) -> bytes | None:
    return None if rest is None else text + rest
