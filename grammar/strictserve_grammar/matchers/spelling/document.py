"""A document in the model's spelling: the masks and plans of the fixed text, turned into those of its own."""

import math
import re
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from strictserve_grammar.backends.llguidance import LlguidanceParser
from strictserve_grammar.base.bitmasks import Mask, allows, mask_of, unpack
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.likely import likely_bytes
from strictserve_grammar.matchers.json.lookahead import Branch
from strictserve_grammar.matchers.json.reader import IN_STRING, State
from strictserve_grammar.matchers.spelling import escapes, runs, text
from strictserve_grammar.matchers.spelling.tables import HexGroup, Rewritten, Table, Tables, Texts
from strictserve_grammar.matchers.spelling.text import Layout, Spelling

_UNFINISHED_CHARACTER = re.compile(rb"(?:[\xc2-\xf4]|[\xe0-\xf4][\x80-\xbf]|[\xf0-\xf4][\x80-\xbf]{2})\Z")
_MAX_TRIED_SINGLY = 32


class Spellings:
    """What all documents of one schema share."""

    def __init__(self, ir: SchemaIR, tables: Tables) -> None:
        self.tables = tables
        self.escapable = escapes.escapable(ir)
        self.containers = sum(bool(node.arrays or node.objects) for node in ir)

    def open(self, fixed: Document, fence: bool = False) -> "SpelledDocument":
        return SpelledDocument(self, fixed, Spelling(fence))


class _Known(NamedTuple):
    """Branches, and those of the fixed text that they came from."""

    spelling: Spelling
    fixed: list[Branch]
    branches: list[Branch]


class _Run(NamedTuple):
    """The mask that holds for as long as `runs.key` stays the same."""

    key: object = None
    mask: Mask | None = None


class SpelledDocument:
    """It has the methods of `Document`, for the text as the model writes it."""

    def __init__(self, shared: Spellings, fixed: Document, spelling: Spelling, earlier: Self | None = None) -> None:
        self._shared, self._tables = shared, shared.tables
        self._known: _Known | None = earlier._known if earlier else None
        self._run: _Run = earlier._run if earlier else _Run()
        self.fixed, self.spelling = fixed, spelling

    @property
    def parser(self) -> LlguidanceParser:
        return self.fixed.parser

    @property
    def depth(self) -> int:
        return self.fixed.depth

    @property
    def json_state(self) -> State | None:
        """None while the model's text is ahead of the fixed one."""
        return None if self.spelling.held else self.fixed.state

    def state_key(self) -> Hashable | None:
        key = self.fixed.state_key()
        return None if key is None else (key, self.spelling)

    def token_classes(self) -> Sequence[int] | None:
        return None if self.spelling.held else self.fixed.token_classes()

    def copy(self) -> Self:
        return type(self)(self._shared, self.fixed.copy(), self.spelling, self)

    def without_fence(self) -> Self:
        return type(self)(self._shared, self.fixed, self.spelling._replace(fence=False))

    def advance(self, data: bytes) -> Self | None:
        if self.spelling.is_complete or not (step := text.remembered_read(self.spelling, data)):
            return None
        spelling, fixed_text = step
        if spelling.held and not any(self.fixed.parses(fixed_text + start) for start in self._promised(spelling)):
            return None
        fixed = self.fixed.advance(fixed_text)
        return type(self)(self._shared, fixed, spelling, self) if fixed else None

    def restore(self) -> None:
        self.fixed.restore()

    def parses(self, data: bytes) -> bool:
        step = text.read(self.spelling, data)
        return step is not None and self.fixed.parses(step[1])

    def is_live(self) -> bool:
        return self._accepts((b"", self._promised(self.spelling))) if self.spelling.held else self.fixed.is_live()

    def mask(self) -> Mask:
        if self.spelling.in_string and (due := escapes.digits_due(self.spelling.held)):
            return self._hex_mask(due)
        key = None if self.spelling.held else runs.key(self.fixed, self._tables.index.longest)
        if key == self._run.key and self._run.mask is not None:
            return self._run.mask.copy()
        first, *others = self._tables.at(self.spelling)
        mask = self._table_mask(first)
        for table in others:
            mask |= self._table_mask(table)
        if key:
            self._run = _Run(key, mask.copy())
        return mask

    def forced_bytes(self) -> bytes:
        """Where the schema leaves one character, its fixed spelling is forced."""
        spelling = self.spelling
        if spelling.in_string and spelling.held:
            return b""
        starts = self._promised(spelling)
        start = starts[0] if len(starts) == 1 else b""
        with self.fixed.after(start) as fixed:
            forced = start + fixed.forced_bytes() if fixed else b""
        return text.write_certain(spelling, _UNFINISHED_CHARACTER.sub(b"", forced))

    def likely_bytes(self) -> bytes:
        spelling = self.spelling
        if spelling.is_complete or (spelling.in_string and spelling.held):
            return b""
        starts = self._promised(spelling)
        likely = likely_bytes(self.fixed, starts[0] if len(starts) == 1 else b"")
        return text.write(spelling, _UNFINISHED_CHARACTER.sub(b"", likely))

    def plan(self) -> bytes | None:
        return self._plan_after(self.spelling, b"")

    def branches(self) -> list[Branch]:
        """Each token that leaves a way to finish, with a plan for it."""
        if self.spelling.in_string and (due := escapes.digits_due(self.spelling.held)):
            return list(self._hex_branches(due))
        return [branch for table in self._tables.at(self.spelling) for branch in self._table_branches(table)]

    def completion_bound(self, deeper: int = 0) -> float:
        fixed_bound, indent = self.fixed.completion_bound(deeper), self.spelling.layout.indent
        if indent == b"" or fixed_bound == math.inf:
            return fixed_bound + escapes.LONGEST
        # A line holds a byte at least, and a plan opens no node twice.
        depth = self.depth + deeper + self._tables.index.max_opened + min(self._shared.containers, int(fixed_bound))
        lines = (self._tables.line_cost(unit, depth | 7) for unit in ((indent,) if indent else text.INDENTS))
        return (fixed_bound + 1) * (1 + max((cost for cost in lines if cost < math.inf), default=0)) + escapes.LONGEST

    def _promised(self, spelling: Spelling) -> tuple[bytes, ...]:
        return text.promised(spelling) or self._shared.escapable

    def _accepts(self, texts: Texts, mask: Mask | None = None) -> bool:
        """`mask`, the fixed text's, saves asking the parser."""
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
        return type(self)(self._shared, fixed, self.spelling)

    def _allow_rewritten(self, rewritten: Rewritten, fixed_mask: Mask, out: Mask) -> None:
        if tried := rewritten.sort(fixed_mask, out):
            accepted = [index for index in tried if self._accepts(rewritten.texts[index], fixed_mask)]
            np.bitwise_or.at(out, rewritten.words[0][accepted], rewritten.bits[0][accepted])

    def _takes(self, piece: bytes) -> bool:
        step = text.read(self.spelling, piece)
        return step is not None and self._accepts((step[1], text.promised(step[0])))

    def _hex_steps(self, due: int) -> Iterator[tuple[bytes, HexGroup, Spelling, bytes]]:
        """The groups whose digits are allowed, each with the state and the fixed text after them."""
        groups, allowed = self._tables.hex_groups(due), {b"": True}

        def is_allowed(digits: bytes) -> bool:
            if digits not in allowed:
                allowed[digits] = is_allowed(digits[:-1]) and self._takes(digits)
            return allowed[digits]

        for digits, group in groups.items():
            if is_allowed(digits) and (step := text.read(self.spelling, digits)):
                yield digits, group, *step

    def _hex_mask(self, due: int) -> Mask:
        """A token may end the escape and go on, as `fcber` does."""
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

    def _write(self, spelling: Spelling, plan: bytes) -> bytes:
        """The cheaper of the default layout and the one without spaces, while both are open."""
        written = text.write(spelling, plan)
        if spelling.layout.space is None and not (spelling.held and spelling.closers and not spelling.in_string):
            compact = text.write(spelling._replace(layout=Layout(b"", b"")), plan)
            return min(written, compact, key=self._tables.cost)
        return written

    def _plan_after(self, spelling: Spelling, data: bytes) -> bytes | None:
        """After fixed text that leads to this state."""
        fixed = self.fixed
        starts = (start for start in self._promised(spelling) if not data + start or fixed.parses(data + start))
        plans = ((start, fixed.plan(data + start)) for start in starts)
        written = (self._write(spelling, start + plan) for start, plan in plans if plan is not None)
        # An escape has as many digits left, whichever character it becomes.
        return next(written, None) if spelling.in_string else min(written, key=self._tables.cost, default=None)

    def _singly(self, tokens: list[int]) -> Iterator[Branch]:
        for token in tokens:
            step = text.read(self.spelling, self._tables.index.pieces[token])
            if step and (plan := self._plan_after(*step)) is not None:
                yield Branch(np.array([token], np.intp), plan)

    def _table_branches(self, table: Table) -> list[Branch]:
        with self.fixed.after(table.lead) as fixed:
            if not fixed:
                return []
            found, known = fixed.branches(), self._known
            if known and known.spelling == self.spelling and found and known.fixed[0] is found[0]:
                return known.branches
            allowed = unpack(self._at(fixed)._table_mask(table._replace(lead=b"")))
        alike, branches = unpack(table.alike), []
        numbers = np.full(len(alike) + 1, -1, np.int32)  # Each token's branch. The last is for "no stand-in".
        for number, (tokens, plan) in enumerate(found):
            numbers[tokens] = number
            if len(own := tokens[alike[tokens]]):
                branches.append(Branch(own, self._write(table.after, plan)))
        listed, stand_ins, outcomes = table.listed[allowed[table.listed[:, 0]]].T
        groups: defaultdict[tuple[int, int], list[int]] = defaultdict(list)
        for token, number, outcome in zip(listed.tolist(), numbers[stand_ins].tolist(), outcomes.tolist(), strict=True):
            groups[number, outcome].append(token)
        for (number, outcome), group in groups.items():
            spelling, start = table.outcomes[outcome]
            if number < 0:
                branches += self._singly(group)
            else:
                branches.append(Branch(np.array(group, np.intp), self._write(spelling, start + found[number].plan)))
        if found and not self.spelling.held and not self.fixed.state.frame.recording:
            self._known = _Known(self.spelling, found, branches)
        return branches

    def _hex_branches(self, due: int) -> Iterator[Branch]:
        state = self.fixed.state
        for _, group, spelling, character in self._hex_steps(due):
            if (plan := self._plan_after(spelling, character)) is None:
                continue
            yield Branch(np.array(group.exact, np.intp), plan)
            yield from self._singly(group.others)
            # A string that may end, and is compared with no other, may end after more characters too.
            is_done = plan.startswith(b'"') and state.phase is IN_STRING and not state.frame.recording
            fitting = int(np.count_nonzero(group.lengths < self._room)) if is_done else 0
            yield Branch(group.ordinary[:fitting], plan)
            yield from self._singly(group.ordinary[fitting : fitting + _MAX_TRIED_SINGLY].tolist())
