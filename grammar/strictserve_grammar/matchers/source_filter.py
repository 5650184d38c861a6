"""Keeps verbatim strings to the sources by narrowing the masks that all of a grammar's answers share.

That is enough where a source decides nothing but the text of one string at a time, as it does in most extractions.
Elsewhere the JSON checks follow the sources themselves, which takes several times as long.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from strictserve_grammar.base.bitmasks import Mask, mask_of, unpack
from strictserve_grammar.ir.scalars.terms import NOTHING, Term
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.matchers.json.reader import IN_STRING, STRING_CONTENT, State
from strictserve_grammar.matchers.json.sources import SourceCursor, SourceIndex, token_tables

_Opened = tuple[tuple[Term, bytes], ...]
"""The verbatim strings that a token opens: what each may hold, and the token's text after the quote."""


class SharedPlace(NamedTuple):
    """What the filter needs to know about a place, none of which depends on the sources."""

    notes: dict[Any, Any]
    """The filter's own findings: by a text, the string that it opens; under None, the tokens that open any."""
    state_after: Callable[[bytes], State | None]
    """The JSON reader's state after a text, or None if the grammar refuses the text."""


def has_lone_strings(ir: SchemaIR) -> bool:
    """Whether each place in a document has one node, whose strings are all verbatim or all free, and may repeat."""
    return all(
        len(node.objects) <= 1
        and len(node.arrays) <= 1
        and not any(shape.unique or shape.counted for shape in node.arrays)
        and (not node.strings or node.strings.unsourced in (None, NOTHING))
        for node in ir
    )


class SourceFilter:
    """Serves one request. Its caller keeps the cursor, which is None outside verbatim strings."""

    def __init__(self, ir: SchemaIR, sources: SourceIndex) -> None:
        self._ir, self._sources, self._index = ir, sources, sources.token_index
        self._unfit: dict[tuple[tuple[int, _Opened], ...], Mask] = {}

    def narrow(self, mask: Mask, place: SharedPlace, cursor: SourceCursor | None) -> None:
        """Forbids the tokens that leave the sources."""
        index, quoted = self._index, token_tables(self._index).quoted
        if None not in place.notes:
            opened = ((token, self._opened(token, place)) for token in quoted[unpack(mask)[quoted]].tolist())
            place.notes[None] = tuple(pair for pair in opened if pair[1])
        if opening := place.notes[None]:
            if opening not in self._unfit:
                unfit = [token for token, strings in opening if not self._after_opening(strings)[0]]
                self._unfit[opening] = mask_of([unfit], index.words)
            mask &= ~self._unfit[opening]
        if cursor:
            firsts = cursor.next_bytes | {ord('"')}
            tried = (token for token in quoted[unpack(mask)[quoted]].tolist() if index.pieces[token][0] in firsts)
            mask &= mask_of([cursor.tokens, [one for one in tried if _read(cursor, index.pieces[one])[0]]], index.words)

    def advance(self, token: int, place: SharedPlace, cursor: SourceCursor | None) -> tuple[bool, SourceCursor | None]:
        """Whether the token keeps to the sources, and the cursor after it."""
        piece = self._index.pieces[token]
        fits, cursor = _read(cursor, piece) if cursor else (True, None)
        if fits and b'"' in piece and (opened := self._opened(token, place)):
            return self._after_opening(opened)
        return fits, cursor

    def _after_opening(self, opened: _Opened) -> tuple[bool, SourceCursor | None]:
        cursor = None
        for term, text in opened:
            fits, cursor = _read(start, text) if (start := self._sources.cursor(term)) else (False, None)
            if not fits:
                return False, None
        return True, cursor

    def _opened(self, token: int, place: SharedPlace) -> _Opened:
        piece, notes, opened = self._index.pieces[token], place.notes, []
        for end in (end for end, byte in enumerate(piece, 1) if byte == ord('"')):
            if (head := piece[:end]) not in notes:
                notes[head] = self._opened_by(head, place)
            if notes[head]:
                opened.append((notes[head], piece[end:]))
        return tuple(opened)

    def _opened_by(self, head: bytes, place: SharedPlace) -> Term | None:
        """The verbatim string, if any, that the quote at this text's end opens."""
        before = place.state_after(head[:-1])
        if not before or before.phase is IN_STRING or not (after := place.state_after(head)):
            return None
        strings = self._ir[after.cursors[0][0]].strings if after.phase is IN_STRING else None
        return strings.inner if strings and strings.unsourced is not None else None


def _read(cursor: SourceCursor, text: bytes) -> tuple[bool, SourceCursor | None]:
    """Whether the text fits up to the closing quote; and the cursor after it, if it has none."""
    content = STRING_CONTENT.match(text, cursor.unsourced.pending == b"\\")
    assert content
    is_closed = text.startswith(b'"', content.end())
    moved = cursor.advance(text[: content.end()] if is_closed else text)
    return (bool(moved and moved.can_end), None) if is_closed else (moved is not None, moved)
