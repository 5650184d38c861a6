"""Escapes that are under way, and the characters that they can still become. An escape is held in lower case."""

import json
import re
from collections.abc import Iterator

from strictserve_grammar.base.caches import MIB, byte_cache, flat_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.lowering import escape_json
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.terms import Kind
from strictserve_grammar.ir.schema import SchemaIR

BACKSLASH = b"\\"
LONGEST = len(r"\ud83d\ude00")
_UNIT = len(r"\u00e9")
_UNFINISHED = re.compile(rb"\\(?:u(?:[0-9a-f]{0,4}|d[89ab][0-9a-f]{2}\\(?:u[0-9a-f]{0,4})?))?")
_CHARACTER = re.compile(rb"\\u....|\\.|[\xc0-\xff][\x80-\xbf]+|.", re.DOTALL)


@flat_cache(2 * MIB)
def extend(escape: bytes, byte: bytes) -> tuple[bytes, bytes] | None:
    """The escape after one more byte; or, if that ends it, nothing and the fixed spelling of its character."""
    if escape == BACKSLASH and byte != b"u":
        return (b"", byte) if byte == b"/" else (b"", escape + byte) if byte in b'"\\bfnrt' else None
    escape += byte if byte == b"U" else byte.lower()
    if not _UNFINISHED.fullmatch(escape) or not (points := _points(escape)):
        return None
    return (b"", escape_json(chr(points[0][0])).encode()) if points[0][0] == points[-1][1] else (escape, b"")


def digits_due(escape: bytes) -> int:
    """How many hex digits come next."""
    return -len(escape) % _UNIT if len(escape) % _UNIT > 1 else 0


@byte_cache(4 * MIB)
def starts(escape: bytes) -> tuple[bytes, ...]:
    """Texts, in the fixed spelling, that begin just the characters which the escape can become."""
    return tuple(text for low, high in _points(escape) for text in _prefixes(low, high))


def finish(escape: bytes, fixed: bytes) -> bytes:
    """The fixed text, with its first character written as the rest of the escape."""
    first = _CHARACTER.match(fixed)
    assert first
    character = json.loads(b'"%b"' % first[0])
    if escape == BACKSLASH and first[0][:1] in b"\\/":
        written = BACKSLASH + first[0].removeprefix(BACKSLASH)
    else:
        written = b"\\u%04x" % ord(character) if character.isascii() else json.dumps(character)[1:-1].encode()
    return written[len(escape) :] + fixed[first.end() :]


def escapable(ir: SchemaIR) -> tuple[bytes, ...]:
    """The first bytes of the schema's characters that models escape. Where none may come, no escape may start.

    So a key or a date is free of escapes, and its masks cost no more than in the fixed spelling.
    """
    shapes = [shape for node in ir for shape in node.objects]
    texts = [member.name for shape in shapes for member in shape.properties]
    terms = [node.strings.inner for node in ir if node.strings]
    terms += [extra.keys.inner for shape in shapes for extra in shape.extras]
    visited, leads = set(terms), set[int]()
    for term in terms:
        if term.kind is Kind.WORDS:
            texts += term.data
        elif term.kind is Kind.CHARS and not ranges.intersect(term.data, ranges.of_characters("\\")):
            for low, high in ranges.intersect(term.data, ((ord("/"), ord("/")), (0x80, 0x10FFFF))):
                leads.update(range(chr(low).encode()[0], chr(high).encode()[0] + 1))
        terms += [part for part in term.parts if part not in visited]
        visited.update(term.parts)
    leads.update(byte for byte in set("".join(texts).encode()) if byte >= 0xC2 or byte == ord("/"))
    return BACKSLASH, *(bytes([lead]) for lead in sorted(leads))


def _points(escape: bytes) -> Ranges:
    """No lone surrogate is among them."""
    first, second = _bounds(escape[2:_UNIT]), _bounds(escape[_UNIT + 2 :])
    highs, lows = ranges.intersect(first, ((0xD800, 0xDBFF),)), ranges.intersect(second, ((0xDC00, 0xDFFF),))
    pairs = [(_paired(high[0], low[0]), _paired(high[1], low[1])) for high in highs for low in lows]
    return (*ranges.intersect(first, ranges.EVERY), *pairs)


def _bounds(digits: bytes) -> Ranges:
    return ((int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)),)


def _paired(high: int, low: int) -> int:
    return 0x10000 + (high - 0xD800 << 10) + low - 0xDC00


def _prefixes(low: int, high: int) -> Iterator[bytes]:
    """Each byte that is dropped from the end of a character's UTF-8 stands for 64 characters."""
    while low <= high:
        text = escape_json(chr(low)).encode()
        droppable = range(len(chr(low).encode()))
        dropped = max(count for count in droppable if low % 64**count == 0 and low + 64**count <= high + 1)
        yield text[: len(text) - dropped]
        low += 64**dropped
