"""The parser for a document in any spelling.

It turns the model's text into the fixed text, which a `Document` follows, and turns that one's masks and plans back.
"""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from strictserve_grammar.base.bitmasks import Mask, allows, mask_of, tokens_of, unpack
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.matchers.forcing import Trial
from strictserve_grammar.matchers.json.document import Document, JsonParser
from strictserve_grammar.matchers.json.likely import likely_bytes
from strictserve_grammar.matchers.json.reader import IN_STRING, State
from strictserve_grammar.matchers.parser import Branch
from strictserve_grammar.matchers.spelling import escapes, runs, text
from strictserve_grammar.matchers.spelling.tables import HexGroup, Rewritten, Table, Tables, Texts
from strictserve_grammar.matchers.spelling.text import Layout, TextState

_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_MAX_TRIED_SINGLY = 32


class AnySpelling:
    """What all documents of one schema share, when they may be written in any spelling."""

    def __init__(self, ir: SchemaIR, tables: Tables) -> None:
        self.tables = tables
        self.escapable = escapes.escapable(ir)
        self.containers = sum(bool(node.arrays or node.objects) for node in ir)

    def open(self, fixed: Document, fence: bool = False) -> "SpelledDocument":
        return SpelledDocument(self, fixed, TextState(fence))


class _Known(NamedTuple):
    """The branches at an earlier place. They hold again wherever the fixed document gives the same ones."""

    where: TextState
    fixed: list[Branch[bytes]]
    branches: list[Branch[bytes]]


class _Run(NamedTuple):
    """The mask inside a free string. It holds for as long as `runs.key` stays the same."""

    key: object = None
    mask: Mask | None = None


class SpelledDocument(JsonParser):
    """`where` follows the text as the model writes it, and `fixed` follows the same document in the fixed spelling."""

    def __init__(self, shared: AnySpelling, fixed: Document, where: TextState, earlier: Self | None = None) -> None:
        self._shared, self._tables = shared, shared.tables
        self._known: _Known | None = earlier._known if earlier else None
        self._run: _Run = earlier._run if earlier else _Run()
        self.fixed, self.where = fixed, where
        self.checks, self.native, self.needs_plans = fixed.checks, fixed.native, fixed.needs_plans

    @property
    def depth(self) -> int:
        return self.fixed.depth

    @property
    def json_state(self) -> State | None:
        """None in the middle of an escape, where the model's text is ahead of the fixed one."""
        return None if self.where.in_string and self.where.held else self.fixed.state

    def state_key(self) -> Hashable | None:
        key = self.fixed.state_key()
        return None if key is None else (key, self.where)

    def token_classes(self) -> Sequence[int] | None:
        return None if self.where.held else self.fixed.token_classes()

    def copy(self) -> Self:
        return type(self)(self._shared, self.fixed.copy(), self.where, self)

    def advance(self, token: int, is_allowed: bool = False) -> Self | None:
        if not (piece := self._tables.index.pieces[token]) or not (moved := self.read(piece)):
            return None
        if is_allowed or moved.is_live():
            return moved
        self.restore()
        return None

    def read(self, data: bytes) -> Self | None:
        if self.where.is_complete or not (step := text.remembered_read(self.where, data)):
            return None
        where, fixed_text = step
        if where.held and not any(self.fixed.parses(fixed_text + start) for start in self._promised(where)):
            return None
        fixed = self.fixed.read(fixed_text)
        return type(self)(self._shared, fixed, where, self) if fixed else None

    def restore(self) -> None:
        self.fixed.restore()

    def parses(self, data: bytes) -> bool:
        step = text.read(self.where, data)
        return step is not None and self.fixed.parses(step[1])

    def is_live(self) -> bool:
        return self._accepts((b"", self._promised(self.where))) if self.where.held else self.fixed.is_live()

    def mask(self) -> Mask:
        if self.where.in_string and (due := escapes.digits_due(self.where.held)):
            return self._hex_mask(due)
        key = None if self.where.held else runs.key(self.fixed, self._tables.index.longest)
        if key == self._run.key and self._run.mask is not None:
            return self._run.mask
        first, *others = self._tables.at(self.where)
        mask = self._table_mask(first)
        for table in others:
            mask |= self._table_mask(table)
        if key:
            self._run = _Run(key, mask)
        return mask

    def forced_bytes(self) -> bytes:
        """Where the schema leaves a single character, it is forced unescaped, although the mask may allow an escape."""
        where = self.where
        if where.in_string and where.held:
            return b""
        starts = self._promised(where)
        start = starts[0] if len(starts) == 1 else b""
        with self.fixed.after(start) as fixed:
            forced = start + fixed.forced_bytes() if fixed else b""
        return text.write_certain(where, _UNFINISHED_CHARACTER.sub(b"", forced))

    def forced_tokens(self) -> list[int]:
        # With a fence, the last token may end in newlines. Such a token is not worth a pass, so the trial has none.
        trial = Trial(type(self)(self._shared, self.fixed, self.where._replace(fence=False)))
        try:
            run = self.checks.forcing.advance_over(trial, self.forced_bytes())
            return [*run, self._tables.index.end_tokens[0]] if self.native.must_end() else run
        finally:
            self.restore()

    def likely_bytes(self) -> bytes:
        where = self.where
        if where.is_complete or (where.in_string and where.held):
            return b""
        starts = self._promised(where)
        likely = likely_bytes(self.fixed, starts[0] if len(starts) == 1 else b"")
        return text.write(where, _UNFINISHED_CHARACTER.sub(b"", likely))

    def plan(self) -> bytes | None:
        return self._plan_after(self.where, b"")

    def branches(self) -> list[Branch[bytes]]:
        if self.where.in_string and (due := escapes.digits_due(self.where.held)):
            return list(self._hex_branches(due))
        return [branch for table in self._tables.at(self.where) for branch in self._table_branches(table)]

    def cost(self, plan: bytes) -> float:
        return self._tables.cost(plan)

    def tokenize(self, plan: bytes) -> tuple[int, ...]:
        return self._tables.tokens(plan)

    def all_start(self, mask: Mask, written: Sequence[int]) -> bool:
        """The fixed texts are compared, since to forbid only other spellings of what is written is not to steer."""
        pieces = self._tables.index.pieces
        whole = text.read(self.where, b"".join(pieces[token] for token in written))
        assert whole
        for token in tokens_of(mask):
            step = text.read(self.where, pieces[token])
            starts = (text.promised(step[0]) or (escapes.BACKSLASH,)) if step else ()
            if not step or not any(whole[1].startswith(step[1] + start) for start in starts):
                return False
        return True

    def completion_bound(self, deeper: int = 0) -> float:
        fixed_bound, indent = self.fixed.completion_bound(deeper), self.where.layout.indent
        if indent == b"" or fixed_bound == math.inf:
            return fixed_bound + escapes.LONGEST
        # Each byte of the fixed text can start at most one line. A plan opens no node twice, which bounds its depth.
        depth = self.depth + deeper + self._tables.index.max_opened + min(self._shared.containers, int(fixed_bound))
        lines = (self._tables.line_cost(unit, depth | 7) for unit in ((indent,) if indent else text.INDENTS))
        return (fixed_bound + 1) * (1 + max((cost for cost in lines if cost < math.inf), default=0)) + escapes.LONGEST

    def _promised(self, where: TextState) -> tuple[bytes, ...]:
        return text.promised(where) or self._shared.escapable

    def _accepts(self, texts: Texts, mask: Mask | None = None) -> bool:
        """Whether the fixed document allows a token's fixed text. Its `mask`, if given, answers for most texts."""
        fixed, index, refused = self.fixed, self._tables.index, -1
        for start in texts[1] or self._shared.escapable:
            if not (data := texts[0] + start):
                return True
            if data[0] == refused:
                continue
            if mask is not None:
                if data[0] not in index.byte_tokens or not allows(mask, index.byte_tokens[data[0]]):
                    refused = data[0]
                    continue
                if whole := index.by_piece.get(data):
                    if allows(mask, whole[-1]):
                        return True
                    continue
            if fixed.parses(data) and (self._stays_in_free_text(data) or fixed.is_live(data)):
                return True
        return False

    def _stays_in_free_text(self, data: bytes) -> bool:
        return not self.fixed.checks.are_needed or (b'"' not in data and self._room == math.inf)

    @cached_property
    def _room(self) -> float:
        return runs.room(self.fixed)

    def _table_mask(self, table: Table) -> Mask:
        if not table.lead:
            fixed_mask = self.fixed.mask()
            mask = fixed_mask & table.kept
            if table.rewritten:
                self._allow_rewritten(table.rewritten, fixed_mask, mask)
            return mask
        with self.fixed.after(table.lead) as fixed:
            return self._at(fixed)._table_mask(table._replace(lead=b"")) if fixed else np.zeros_like(table.kept)

    def _at(self, fixed: Document) -> Self:
        return type(self)(self._shared, fixed, self.where)

    def _allow_rewritten(self, rewritten: Rewritten, fixed_mask: Mask, out: Mask) -> None:
        if tried := rewritten.sort(fixed_mask, out):
            accepted = [index for index in tried if self._accepts(rewritten.texts[index], fixed_mask)]
            np.bitwise_or.at(out, rewritten.words[0][accepted], rewritten.bits[0][accepted])

    def _takes(self, piece: bytes) -> bool:
        step = text.read(self.where, piece)
        return step is not None and self._accepts((step[1], text.promised(step[0])))

    def _hex_steps(self, due: int) -> Iterator[tuple[bytes, HexGroup, TextState, bytes]]:
        """Inside a `\\u` escape, the groups of tokens whose digits are allowed, with the state and text after those."""
        groups, allowed = self._tables.hex_groups(due), {b"": True}

        def is_allowed(digits: bytes) -> bool:
            if digits not in allowed:
                allowed[digits] = is_allowed(digits[:-1]) and self._takes(digits)
            return allowed[digits]

        for digits, group in groups.items():
            if is_allowed(digits) and (step := text.read(self.where, digits)):
                yield digits, group, *step

    def _hex_mask(self, due: int) -> Mask:
        """The mask inside a `\\u` escape. A token may end the escape and go on, as `fcber` does in `\\u00fcber`."""
        pieces, words = self._tables.index.pieces, self._tables.index.words
        mask, singles, fitted = np.zeros(words, np.int32), [], []
        for digits, group, _, character in self._hex_steps(due):
            singles += group.exact + [token for token in group.others if self._takes(pieces[token])]
            if not character or not len(group.ordinary):
                continue
            if self._room > group.lengths[-1]:
                fitted.append(group.ordinary)
            elif len(group.ordinary) <= _MAX_TRIED_SINGLY:
                tokens = group.ordinary.tolist()
                singles += [token for token in tokens if self._accepts((character + pieces[token][due:], (b"",)))]
            else:
                with self.fixed.after(character) as fixed:
                    assert fixed
                    rests, fixed_mask, after = self._tables.hex_rests(due, digits), fixed.mask(), self._at(fixed)
                    fitting = int(np.count_nonzero(group.lengths <= after._room))
                    fitted.append(group.ordinary[:fitting])
                    tried = (index for index in rests.sort(fixed_mask, mask) if index >= fitting)
                    singles += [int(rests.tokens[index]) for index in tried if after._accepts(rests.texts[index])]
        return mask | mask_of([singles, *fitted], words)

    def _write(self, where: TextState, plan: bytes) -> bytes:
        """A plan as the model would write it. While it has chosen no layout, the plan takes the cheapest one."""
        written = text.write(where, plan)
        if where.layout.space is None and not (where.held and where.closers and not where.in_string):
            compact = text.write(where._replace(layout=Layout(b"", b"")), plan)
            return min(written, compact, key=self._tables.cost)
        return written

    def _plan_after(self, where: TextState, data: bytes) -> bytes | None:
        """The plan after a token, given the state that the token leads to and its fixed text."""
        fixed = self.fixed
        starts = (start for start in self._promised(where) if not data + start or fixed.parses(data + start))
        plans = ((start, fixed.plan(data + start)) for start in starts)
        written = (self._write(where, start + plan) for start, plan in plans if plan is not None)
        # An escape has as many digits left, whichever character it becomes.
        return next(written, None) if where.in_string else min(written, key=self._tables.cost, default=None)

    def _singly(self, tokens: list[int]) -> Iterator[Branch[bytes]]:
        for token in tokens:
            step = text.read(self.where, self._tables.index.pieces[token])
            if step and (plan := self._plan_after(*step)) is not None:
                yield Branch(np.array([token], np.intp), plan)

    def _table_branches(self, table: Table) -> list[Branch[bytes]]:
        with self.fixed.after(table.lead) as fixed:
            if not fixed:
                return []
            found, known = fixed.branches(), self._known
            if known and known.where == self.where and found and known.fixed[0] is found[0]:
                return known.branches
            allowed = unpack(self._at(fixed)._table_mask(table._replace(lead=b"")))
        alike, branches = unpack(table.alike), []
        numbers = np.full(len(alike) + 1, -1, np.int32)  # Each token's branch. The last entry is for no stand-in.
        for number, (tokens, plan) in enumerate(found):
            numbers[tokens] = number
            if len(own := tokens[alike[tokens]]):
                branches.append(Branch(own, self._write(table.after, plan)))
        listed, stand_ins, outcomes = table.listed[allowed[table.listed[:, 0]]].T
        groups: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for token, number, outcome in zip(listed.tolist(), numbers[stand_ins].tolist(), outcomes.tolist(), strict=True):
            groups[number, outcome].append(token)
        for (number, outcome), group in groups.items():
            where, start = table.outcomes[outcome]
            if number < 0:
                branches += self._singly(group)
            else:
                branches.append(Branch(np.array(group, np.intp), self._write(where, start + found[number].plan)))
        if found and not self.where.held and not self.fixed.state.frame.recording:
            self._known = _Known(self.where, found, branches)
        return branches

    def _hex_branches(self, due: int) -> Iterator[Branch[bytes]]:
        state = self.fixed.state
        for _, group, where, character in self._hex_steps(due):
            if (plan := self._plan_after(where, character)) is None:
                continue
            yield Branch(np.array(group.exact, np.intp), plan)
            yield from self._singly(group.others)
            # If the string may end here, and need not differ from others, the same plan serves longer tokens.
            is_done = plan.startswith(b'"') and state.phase is IN_STRING and not state.frame.recording
            fitting = int(np.count_nonzero(group.lengths < self._room)) if is_done else 0
            yield Branch(group.ordinary[:fitting], plan)
            yield from self._singly(group.ordinary[fitting : fitting + _MAX_TRIED_SINGLY].tolist())
