import json
from itertools import islice
from random import Random

import pytest

from strictserve_grammar.ir.scalars import StringSet
from strictserve_grammar.ir.scalars.cursor import Cursor, is_extendable, least_count, longest_ending
from tests.grammar.ir.engine import Terminal

SETS = [
    StringSet.of_length(3, 5),
    StringSet.of_values(["é\n", '"晴😀', "\x01"]),
    StringSet.from_format("date-time"),
    StringSet.from_format("email") & StringSet.of_length(12, 20),
    StringSet.from_pattern(r"^[^a]{2}\\$"),
    ~StringSet.of_values(["", "a", "aa"]),
]


@pytest.mark.parametrize("values", SETS)
def test_every_byte_of_a_member_leaves_a_short_ending(values):
    terminal = Terminal(values)
    for text in terminal.samples(Random(0), 8):
        content, cursor = text.encode()[1:-1], Cursor(values.inner)
        for length in range(1, len(content) + 1):
            cursor = cursor.advance(content[length - 1 : length])
            finished = (b'"%b"' % (content[:length] + cursor.ending())).decode()
            assert terminal.takes_text(finished) and len(json.loads(finished)) <= len(json.loads(text))
            assert len(cursor.ending()) <= longest_ending(values.inner)
        assert cursor.can_end


@pytest.mark.parametrize("data", [b"\\/", b"\\u0061", b"\\u000a", b"\n", b"\xed\xa0", b"\xc0", b"\xe0\x80", b"\x80"])
def test_other_spellings_and_broken_utf8_are_refused(data):
    assert Cursor(StringSet.anything().inner).advance(data) is None


@pytest.mark.parametrize("pattern", ["^[ab]{1,3}$", "^a?a?a?$", "^(a|ab)(b|bc)[01]$", "^(ab|a){0,2}$"])
def test_endings_are_distinct_and_at_least_as_many_as_promised(pattern):
    term = StringSet.from_pattern(pattern).inner
    endings = list(islice(Cursor(term).endings(), 100))
    assert endings == sorted(endings, key=len) and least_count(term) <= len(set(endings)) == len(endings) < 100


@pytest.mark.parametrize(
    ("pattern", "extends"), [("^x-", True), ("^[a-z]+$", True), ("^a+b$", False), ("^a+$|^b$", False)]
)
def test_extendable(pattern, extends):
    assert is_extendable(StringSet.from_pattern(pattern).inner) == extends
