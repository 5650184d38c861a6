"""Writes a term as llguidance terminals over JSON text.

Each character has one spelling, that of `json.dumps(ensure_ascii=False)`, and no spelling begins another. So
intersection and complement mean the same on the text as on the value.
"""

from collections import defaultdict
from json.encoder import encode_basestring

from strictserve_grammar.base.caches import MIB, byte_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.syntax import MAX_COUNT
from strictserve_grammar.ir.scalars.terms import ANYTHING, NOTHING, Kind, Term

# llguidance allows a whole slice of the vocabulary at once where it can prove that all of it fits. Its own slices hold
# the line separators that `.` leaves out, so they would never fit a pattern.
_TEXT = r'[^"\\\x00-\x1F\x7F\x{2028}\x{2029}]'
SLICES = [_TEXT + "{1,10}", _TEXT + "{1,30}", _TEXT + "+"]

ESCAPED: Ranges = ((0, 0x1F), (0x22, 0x22), (0x5C, 0x5C))
_AS_THEY_ARE, _WITH_BACKSLASH = "!\"%',:;=@_`", "$&()*+-.?[]^{|}~"
_COUNTS = {"{0,1}": "?", "{0,}": "*", "{1,}": "+"}
_LARGEST_REGEX = 1500
_LARGEST_UNNAMED = 12


def escape_json(text: str) -> str:
    """The text as it stands between JSON's quotes."""
    return encode_basestring(text)[1:-1]


def _point(point: int) -> str:
    character = chr(point)
    if character.isalnum() or character in _AS_THEY_ARE or point > 0xFFFF:
        return character
    if character in _WITH_BACKSLASH:
        return "\\" + character
    return f"\\x{point:02x}" if point < 0x80 else f"\\u{point:04x}"


def _escape(text: str) -> str:
    return text if text.isalnum() else "".join(_point(ord(character)) for character in text)


def _class(points: Ranges) -> str:
    if len(points) == 1 and points[0][0] == points[0][1]:
        return _point(points[0][0])
    return "[" + "".join(_point(low) + ("-" + _point(high)) * (high > low) for low, high in points) + "]"


def _group(options: list[str]) -> str:
    return "(?:" + "|".join(options) + ")"


@byte_cache(4 * MIB)
def _chars(points: Ranges) -> str:
    raw = ranges.subtract(points, ESCAPED)
    if raw == points:
        return _class(raw)
    endings = defaultdict(list)
    for low, high in ranges.intersect(points, ESCAPED):
        for point in range(low, high + 1):
            escape = escape_json(chr(point))
            endings[escape[1:-1]].append(escape[-1])
    escapes = [stem + _class(ranges.of_characters(last)) for stem, last in endings.items()]
    return _group([_class(raw)] * bool(raw) + ["\\x5c" + _group(escapes)])


def _counts(term: Term) -> str:
    low, high = term.data
    counts = f"{{{low},{'' if high > MAX_COUNT else high}}}"  # llguidance counts in 32 bits, and no text is that long.
    return _COUNTS.get(counts, counts)


@byte_cache(16 * MIB)
def _regex(term: Term) -> str:
    match term.kind:
        case Kind.CHARS:
            return _chars(term.data)
        case Kind.WORDS:
            options = [_escape(escape_json(text)) for text in term.data]
            return options[0] if len(options) == 1 and len(escape_json(term.data[0])) == 1 else _group(options)
        case Kind.CONCAT:
            return "".join(map(_regex, term.parts))
        case Kind.REPEAT:
            inner = _regex(term.parts[0])
            return (_group([inner]) if term.parts[0].kind in (Kind.CONCAT, Kind.REPEAT) else inner) + _counts(term)
        case _:
            return _group([_regex(part) for part in term.parts])


def _small_regex(term: Term, quote: str) -> str | None:
    if term is NOTHING or not term.plain or term.size > _LARGEST_REGEX:
        return None
    return quote + _regex(term) + quote


def _string(text: str) -> str:
    return encode_basestring(text).replace("\x7f", "\\u007f")


def to_lark(term: Term, name: str, quote: str, any_string: str | None = None) -> str:
    writer = _Writer(name, any_string)
    return "\n".join([f"{name}: {writer.expression(term, quote)}", *writer.definitions])


class _Writer:
    """Names the parts of a large term, which may be shared many times over."""

    def __init__(self, prefix: str, any_string: str | None) -> None:
        self.prefix, self.any_string = prefix, any_string
        self.names: dict[Term, str] = {}
        self.definitions: list[str] = []

    def expression(self, term: Term, quote: str = "") -> str:
        """The slicer sees through `A & ~B` only at the top, so the quotes go inside each operand."""
        if term is NOTHING:
            return '"a" & "b"'
        if term is ANYTHING and quote and self.any_string:
            return self.any_string
        if term.kind is Kind.WORDS:
            return " | ".join(_string(quote + escape_json(text) + quote) for text in term.data)
        if regex := _small_regex(term, quote):
            return f"/{regex}/"
        if term.kind is Kind.EITHER:
            return " | ".join(self.atom(part, quote) for part in term.parts)
        if term.kind in (Kind.BOTH, Kind.NOT):
            parts = term.parts if term.kind is Kind.BOTH else (term,)
            wanted = [self.atom(part, quote) for part in parts if part.kind is not Kind.NOT]
            unwanted = ["~" + self.atom(part.parts[0], quote) for part in parts if part.kind is Kind.NOT]
            return " & ".join((wanted or [self.atom(ANYTHING, quote)]) + unwanted)
        inner = " ".join(map(self.atom, term.parts)) + (_counts(term) if term.kind is Kind.REPEAT else "")
        return f"{_string(quote)} {inner} {_string(quote)}" if quote else inner

    def atom(self, term: Term, quote: str = "") -> str:
        if quote or term.size <= _LARGEST_UNNAMED:
            return f"({self.expression(term, quote)})"
        if term not in self.names:
            name = self.names[term] = f"{self.prefix}_{len(self.names)}"
            self.definitions.append(f"{name}: {self.expression(term)}")
        return self.names[term]
