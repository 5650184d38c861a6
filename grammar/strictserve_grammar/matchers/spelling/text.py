"""Turns JSON text in any layout of `json.dumps`, and with any escapes, into the fixed spelling and back.

It knows no schema. The first place where layouts differ chooses one, and all later whitespace follows from it.
Only a container inside an indented one has a choice left: models often keep it on one line.
"""

import re
from enum import IntEnum, auto
from typing import NamedTuple

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.base.seen import common_start
from strictserve_grammar.matchers.spelling import escapes

INDENTS = (*(b" " * width for width in range(1, 9)), b"\t")
_FENCES = (b"```\n", b"```json\n")
_TRAILING = b"\n\n"
_VALUE_STARTS = b'"{[0123456789-tfn'
_VALUE_TEXTS = tuple(bytes([byte]) for byte in _VALUE_STARTS)
_CONTENT = re.compile(rb'[^"\\]*')
_BARE = re.compile(rb"[-+.0-9a-zE]*")
_REST_OF_STRING = re.compile(rb'(?:[^"\\]|\\.?)*"?', re.DOTALL)
_LEXEME = re.compile(rb'"(?:[^"\\]|\\.?)*"?|[-+.0-9a-zE]+|[^ ]', re.DOTALL)


class Phase(IntEnum):
    AT_START = auto()
    AFTER_OPENER = auto()
    AFTER_COMMA = auto()
    AFTER_KEY = auto()
    AFTER_COLON = auto()
    AFTER_VALUE = auto()
    IN_BARE = auto()
    IN_STRING = auto()
    IN_KEY = auto()


AT_START, AFTER_OPENER, AFTER_COMMA, AFTER_KEY, AFTER_COLON, AFTER_VALUE, IN_BARE, IN_STRING, IN_KEY = Phase


class Layout(NamedTuple):
    """None stands for what the text has not shown yet."""

    indent: bytes | None = None
    space: bytes | None = None
    """What follows a colon."""
    inline_depth: int = 0
    """Inside a container that stays on one line of an indented document, its depth."""

    @property
    def unit(self) -> bytes | None:
        """The indent that holds here."""
        return b"" if self.inline_depth else self.indent


class TextState(NamedTuple):
    """Where a JSON text stands: its layout, its open brackets and its phase. No schema is needed to know that."""

    fence: bool = False
    """Whether the text is a whole answer, which may open with a code fence and end in a token with newlines."""
    layout: Layout = Layout()
    closers: bytes = b""
    phase: Phase = AT_START
    held: bytes = b""
    """An unfinished escape, or the whitespace or fence before the next lexeme. The fixed text does not show it yet."""

    @property
    def in_string(self) -> bool:
        return self.phase >= IN_STRING

    @property
    def is_complete(self) -> bool:
        return self.phase is AFTER_VALUE and not self.closers


class _Gap(NamedTuple):
    """What may stand before the next lexeme, the bytes that this may start with, and the layout that follows."""

    text: bytes
    starts: bytes
    layout: Layout


def read(where: TextState, data: bytes) -> tuple[TextState, bytes] | None:
    """The state after the data, and its fixed text. None if no layout has such text."""
    fence, layout, closers, phase, held = where
    fixed, at = b"", 0
    while at < len(data):
        if (phase >= IN_STRING and not held) or phase is IN_BARE:
            run = (_BARE if phase is IN_BARE else _CONTENT).match(data, at)
            assert run
            fixed, at = fixed + run[0], run.end()
            if at == len(data):
                break
        byte, at = data[at : at + 1], at + 1
        if phase >= IN_STRING:
            if held:
                if not (step := escapes.extend(held, byte)):
                    return None
                held, fixed = step[0], fixed + step[1]
            elif byte == b'"':
                phase, fixed = AFTER_KEY if phase is IN_KEY else AFTER_VALUE, fixed + byte
            else:
                held = byte
            continue
        if phase is AFTER_VALUE and not closers:
            held += byte
            if not fence or not _TRAILING.startswith(held):
                return None
            continue
        gaps = _gaps(fence or bool(held), layout, closers[-1:], len(closers), phase)
        if gap := next((gap for gap in gaps if gap.text == held and byte in gap.starts), None):
            closers, phase = _after_start(closers, phase, byte)
            layout, held, fixed = gap.layout, b"", fixed + byte
            if layout.inline_depth > len(closers):
                layout = layout._replace(inline_depth=0)
        elif any(gap.text.startswith(held + byte) for gap in gaps):
            held, phase = held + byte, AFTER_VALUE if phase is IN_BARE else phase
        else:
            return None
        # The fixed space comes as the shortest gap ends, so that the token after it is mostly its own fixed text.
        if phase is AFTER_COMMA or phase is AFTER_COLON:
            fixed += b" " * (held == _gaps(False, layout, closers[-1:], len(closers), phase)[-1].text)
    return TextState(fence, layout, closers, phase, held), fixed


remembered_read = byte_cache(8 * MIB)(read)


def promised(where: TextState) -> tuple[bytes, ...] | None:
    """The texts with which the fixed text must go on, given what is held. None for any character worth escaping."""
    _, _, closers, phase, held = where
    if held and phase >= IN_STRING:
        return escapes.starts(held) if len(held) > len(rb"\u") else None
    if held and phase is AFTER_OPENER:
        return (b'"',) if closers.endswith(b"}") else _VALUE_TEXTS
    return (closers[-1:] if held and phase is AFTER_VALUE else b"",)


def write(where: TextState, fixed: bytes) -> bytes:
    """The fixed text in the layout so far. Where no layout has been chosen, in the default of `json.dumps`."""
    return _remembered_write(where, fixed, True, True)


def write_certain(where: TextState, fixed: bytes) -> bytes:
    """As `write`, but only as far as all layouts that are still open agree."""
    return _write(where, fixed, False, True)


def _write(where: TextState, fixed: bytes, chooses: bool, is_head: bool) -> bytes:
    parts = []
    if where.in_string:
        rest = _REST_OF_STRING.match(fixed)
        assert rest
        parts.append(escapes.finish(where.held, rest[0]) if where.held else rest[0])
        where, fixed = _after(where, parts[0]), fixed[rest.end() :]
    for lexeme in _LEXEME.finditer(fixed):
        gaps = _gaps_before(where, lexeme[0][:1])
        if len(gaps) > 1 and not chooses:
            return b"".join(parts) + common_start(gaps)
        parts.append(b"".join(gaps[:1]) + lexeme[0])
        where = _after(where, parts[-1])
        if is_head and lexeme[0] == b",":  # The plans of one step differ mostly before their first comma.
            return b"".join(parts) + _remembered_write(where, fixed[lexeme.end() :], chooses, False)
    gaps = [] if where.in_string else _gaps_before(where, b"")
    return b"".join(parts) + (b"".join(gaps[:1]) if chooses else common_start(gaps))


_remembered_write = byte_cache(8 * MIB)(_write)


def _after(where: TextState, data: bytes) -> TextState:
    step = read(where, data)
    assert step
    return step[0]


def _gaps_before(where: TextState, start: bytes) -> list[bytes]:
    """What may yet be written before a lexeme that starts so."""
    fence, layout, closers, phase, held = where
    gaps = _gaps(fence or bool(held), layout, closers[-1:], len(closers), phase)
    return [gap.text[len(held) :] for gap in gaps if gap.text.startswith(held) and start in gap.starts]


@byte_cache(4 * MIB)
def _gaps(fence: bool, layout: Layout, closer: bytes, depth: int, phase: Phase) -> tuple[_Gap, ...]:
    """The gaps that may come next. The default layout's is first, and after a separator the shortest is last."""
    indent, space = layout.unit, layout.space
    member = b'"' if closer == b"}" else _VALUE_STARTS
    if phase is AT_START:
        return tuple(_Gap(text, _VALUE_STARTS, layout) for text in (b"", *_FENCES * fence))
    if phase is AFTER_KEY:
        return (_Gap(b"", b":", layout),)
    if phase is AFTER_OPENER:
        if indent is None:
            layouts = [Layout(b"", space), *(Layout(unit, b" ") for unit in INDENTS)]
        else:
            layouts = [layout, layout._replace(inline_depth=depth)] if indent else [layout]
        return _Gap(b"", closer, layout), *(_Gap(_line(one.unit, depth), member, one) for one in layouts)
    if phase is AFTER_COMMA and indent:
        return (_Gap(_line(indent, depth), member, layout),)
    if phase is AFTER_COMMA or phase is AFTER_COLON:
        starts = member if phase is AFTER_COMMA else _VALUE_STARTS
        return tuple(_Gap(text, starts, layout._replace(space=text)) for text in (b" ", b"") if space in (None, text))
    return (_Gap(b"", b",", layout), _Gap(_line(indent, depth - 1), closer, layout)) if closer else ()


def _line(indent: bytes | None, depth: int) -> bytes:
    return b"\n" + indent * depth if indent else b""


def _after_start(closers: bytes, phase: Phase, byte: bytes) -> tuple[bytes, Phase]:
    """After the first byte of a lexeme."""
    if byte == b'"':
        return closers, IN_KEY if closers.endswith(b"}") and phase is not AFTER_COLON else IN_STRING
    if byte in b"{[":
        return closers + (b"}" if byte == b"{" else b"]"), AFTER_OPENER
    if byte in b"}]":
        return closers[:-1], AFTER_VALUE
    return closers, AFTER_COMMA if byte == b"," else AFTER_COLON if byte == b":" else IN_BARE
