"""Where each token that the parser allows would lead: to a dead end, or to a plan for the rest of the document."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from strictserve_grammar.base.bitmasks import Bits
from strictserve_grammar.base.seen import Seen, holds
from strictserve_grammar.ir.scalars.cursor import Cursor
from strictserve_grammar.ir.scalars.terms import is_run
from strictserve_grammar.matchers.json.containers import ObjectState
from strictserve_grammar.matchers.json.reader import IN_KEY, IN_STRING, Reader, State, free
from strictserve_grammar.matchers.json.sources import SourceCursor, token_tables
from strictserve_grammar.matchers.parser import Branch
from strictserve_grammar.vocab.token_classes import Cursors, Effect, without_limit
from strictserve_grammar.vocab.token_index import TokenIndex

_FEW_TOKENS = 16
_MAX_TRIED_SINGLY = 64
_STRING = re.compile(rb'"(?:[^"\\]|\\.)*"')


class Lookahead:
    def __init__(
        self, reader: Reader, token_index: TokenIndex, plan: Callable[[State], bytes | None], state: State
    ) -> None:
        self._reader, self._index, self._plan, self._state = reader, token_index, plan, state
        self._plans: dict[State, bytes | None] = {}

    def branches(self, bits: Bits) -> list[Branch[bytes]]:
        """The branches of the tokens in `bits`, which it overwrites."""
        bits[list(self._index.end_tokens)] = False
        in_string = self._state.phase is IN_STRING or self._state.phase is IN_KEY
        if self._state.is_sourced:
            found = list(self._along_sources(bits))
        else:
            found = list(self._by_class(bits)) if in_string and np.count_nonzero(bits) > _FEW_TOKENS else []
        singles: dict[bytes, list[int]] = {}
        for token in np.flatnonzero(bits).tolist():
            if (plan := self.plan_after(token)) is not None:
                singles.setdefault(plan, []).append(token)
        return found + [Branch(np.array(tokens, np.intp), plan) for plan, tokens in singles.items()]

    def plan_after(self, token: int) -> bytes | None:
        if not (state := self._reader.read(self._state, self._index.pieces[token])):
            return None
        if state.frame.recording or state.frame is not self._state.frame:
            return self._plan(state)
        state = state.settled()
        if state not in self._plans:
            self._plans[state] = self._plan(state)
        return self._plans[state]

    def _by_class(self, bits: Bits) -> Iterator[Branch[bytes]]:
        """Leaves in `bits` the tokens that need a plan of their own, because they may write a string that matters."""
        state, token_index = self._state, self._index
        if not (cursors := self._cursors()):
            return
        compared = state.phase is IN_KEY or state.frame.recording
        alike = bits.copy()
        if compared:
            alike[[token for texts in self._notable() for token in token_index.following(texts, state.text)]] = False
        bits &= ~alike
        for effect, tokens in token_index.classes.table(cursors).among(alike):
            if (plan := self.plan_after(int(tokens[0]))) is None:
                continue
            if not compared or not plan:  # An empty plan says that the state was safe without one.
                yield Branch(tokens, plan)
            elif not _carries_over(effect, plan):
                bits[tokens[:_MAX_TRIED_SINGLY]] = True
            else:
                whole = state.text + token_index.pieces[tokens[0]] + plan
                clashing = token_index.following(tuple(sorted(_STRING.findall(whole)[1:])), state.text)
                clashes = np.isin(tokens, list(clashing)) if clashing else np.zeros(len(tokens), np.bool_)
                bits[tokens[clashes]] = True
                yield Branch(tokens[~clashes], plan)

    def _along_sources(self, bits: Bits) -> Iterator[Branch[bytes]]:
        """As `_by_class`, for a string that may be a verbatim one."""
        state, index, allowed = self._state, self._index, bits.copy()
        bits[:] = False
        if unsourced := tuple(pair for pair in state.cursors if isinstance(pair[1], Cursor)):
            others = Lookahead(self._reader, index, self._plan, state._replace(cursors=unsourced))
            yield from others.branches(allowed.copy())
        quoted = token_tables(index).quoted
        for pair in state.cursors:
            alone = state._replace(cursors=(pair,))
            for _, cursor in alone.current_cursors():
                if isinstance(cursor, SourceCursor):
                    firsts = cursor.next_bytes | {ord('"')} if cursor.can_end else cursor.next_bytes
                    bits[[one for one in quoted[allowed[quoted]].tolist() if index.pieces[one][0] in firsts]] = True
                    yield from self._along_source(alone, cursor, allowed, bits)

    def _along_source(self, state: State, cursor: SourceCursor, allowed: Bits, singly: Bits) -> Iterator[Branch[bytes]]:
        """One plan for what follows the string serves all tokens, but for those whose string may repeat another."""
        compared = state.frame.recording
        if not compared and self._plan(state) == b"":
            yield Branch(cursor.tokens[allowed[cursor.tokens]], b"")
            return
        rest: bytes | None = None
        by_ending: dict[bytes, list[int]] = {}
        for token, ending in cursor.token_endings:
            if not allowed[token]:
                continue
            text = self._index.pieces[token] + ending + b'"'
            repeats = compared and (holds(state.leaves, state.text + text) or state.text + text in (rest or b""))
            if rest is None and not repeats and (closed := self._reader.read(state, text)):
                rest = self._plan(closed)
            if rest is None or repeats:
                singly[token] = True
            else:
                by_ending.setdefault(ending + b'"' + rest, []).append(token)
        yield from (Branch(np.array(tokens, np.intp), plan) for plan, tokens in by_ending.items())

    def _cursors(self) -> Cursors:
        state = self._state
        if state.phase is IN_STRING:
            cursors = tuple(free(state.current_cursors()))
            # The parser keeps a lone run within its length, and the ending does not depend on that limit.
            is_lone_run = len(cursors) == 1 and is_run(cursors[0].term) and not state.diverged
            return (without_limit(cursors[0])[1],) if is_lone_run else cursors
        starts = (keys for container in self._objects() for keys, _ in container.rules.key_patterns)
        return tuple(dict.fromkeys(cursor for keys in starts if (cursor := keys.advance(state.text[1:]))))

    def _objects(self) -> list[ObjectState]:
        return [container for container in self._state.frame.containers if isinstance(container, ObjectState)]

    def _notable(self) -> list[Seen]:
        state = self._state
        leaves = [state.leaves] if state.frame.recording else []
        if state.phase is IN_STRING:
            return leaves
        rules = [container.rules for container in self._objects()]
        excluded = (keys for one in rules for _, keys in one.key_patterns if keys != one.sorted_keys)
        return [*leaves, state.frame.seen, *(one.sorted_keys for one in rules), *excluded]


def _carries_over(effect: Effect, plan: bytes) -> bool:
    """Whether the plan ends the string in the way that the whole class shares."""
    return effect[-1] is not None or any(plan.startswith(ending + b'"') for ending in effect[:-1] if ending is not None)
