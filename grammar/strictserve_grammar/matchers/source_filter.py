"""Keeps verbatim strings to the sources in front of the states that all of a grammar's answers share.

That is enough where a source decides nothing but the text of one string at a time, as it does in most extractions.
Elsewhere the JSON checks follow the sources themselves, which takes several times as long.
"""

from strictserve_grammar.base.bitmasks import Mask, mask_of, unpack
from strictserve_grammar.ir.scalars.terms import NOTHING, Term
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.matchers.json.reader import IN_STRING, STRING_CONTENT, State
from strictserve_grammar.matchers.json.sources import SourceCursor, SourceIndex, token_tables
from strictserve_grammar.matchers.memo import MemoizedMatcher
from strictserve_grammar.matchers.protocol import FrontMatcher, MatcherInputs

_Opened = tuple[tuple[Term, bytes], ...]
"""The verbatim strings that a token opens: what each may hold, and the token's text after the quote."""


def has_lone_strings(ir: SchemaIR) -> bool:
    """Whether each place in a document has one node, whose strings are all verbatim or all free, and may repeat."""
    return all(
        len(node.objects) <= 1
        and len(node.arrays) <= 1
        and not any(shape.unique or shape.counted for shape in node.arrays)
        and (not node.strings or node.strings.unsourced in (None, NOTHING))
        for node in ir
    )


class SourceFilter(FrontMatcher):
    _inner: MemoizedMatcher

    def __init__(self, inner: MemoizedMatcher, ir: SchemaIR, sources: SourceIndex) -> None:
        super().__init__(inner, MatcherInputs())
        self.cursor: SourceCursor | None = None
        """Inside a verbatim string."""
        self._ir, self._sources = ir, sources
        self._unfit: dict[tuple[tuple[int, _Opened], ...], Mask] = {}

    def _fill(self, out: Mask) -> None:
        self._inner.fill(out)
        notes, index = self._inner.notes, self._vocabulary.index
        quoted = token_tables(index).quoted
        if None not in notes:
            opened = ((token, self._opened(token)) for token in quoted[unpack(out)[quoted]].tolist())
            notes[None] = tuple(pair for pair in opened if pair[1])
        if opening := notes[None]:
            if opening not in self._unfit:
                unfit = [token for token, strings in opening if not self._after_opening(strings)[0]]
                self._unfit[opening] = mask_of([unfit], self._words)
            out &= ~self._unfit[opening]
        if cursor := self.cursor:
            firsts = cursor.next_bytes | {ord('"')}
            tried = (token for token in quoted[unpack(out)[quoted]].tolist() if index.pieces[token][0] in firsts)
            out &= mask_of([cursor.tokens, [one for one in tried if _read(cursor, index.pieces[one])[0]]], self._words)

    def _advance(self, token: int) -> bool:
        piece = self._vocabulary.token_bytes(token)
        fits, cursor = _read(self.cursor, piece) if self.cursor else (True, None)
        if fits and b'"' in piece and (opened := self._opened(token)):
            fits, cursor = self._after_opening(opened)
        if not (fits and self._step(token)):
            return False
        self.cursor = cursor
        return True

    def _after_opening(self, opened: _Opened) -> tuple[bool, SourceCursor | None]:
        cursor = None
        for term, text in opened:
            fits, cursor = _read(start, text) if (start := self._sources.cursor(term)) else (False, None)
            if not fits:
                return False, None
        return True, cursor

    def _opened(self, token: int) -> _Opened:
        piece, notes, opened = self._vocabulary.pieces[token], self._inner.notes, []
        for end in (place for place, byte in enumerate(piece, 1) if byte == ord('"')):
            if (head := piece[:end]) not in notes:
                notes[head] = self._opened_by(head)
            if notes[head]:
                opened.append((notes[head], piece[end:]))
        return tuple(opened)

    def _opened_by(self, head: bytes) -> Term | None:
        """The verbatim string, if any, that the quote at this text's end opens."""
        trial, byte_tokens = self._inner.copy(), self._vocabulary.index.byte_tokens
        tokens = [byte_tokens.get(byte, -1) for byte in head]
        if not all(map(trial.advance, tokens[:-1])):
            return None
        before: State | None = trial.json_state
        if not before or before.phase is IN_STRING or not trial.advance(tokens[-1]):
            return None
        after: State = trial.json_state
        strings = self._ir[after.cursors[0][0]].strings if after.phase is IN_STRING else None
        return strings.inner if strings and strings.unsourced is not None else None


def _read(cursor: SourceCursor, text: bytes) -> tuple[bool, SourceCursor | None]:
    """Whether the text fits up to the closing quote; and the cursor after it, if it has none."""
    content = STRING_CONTENT.match(text, cursor.unsourced.pending == b"\\")
    assert content
    is_closed = text.startswith(b'"', content.end())
    moved = cursor.advance(text[: content.end()] if is_closed else text)
    return (bool(moved and moved.can_end), None) if is_closed else (moved is not None, moved)
