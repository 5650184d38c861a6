import json
import pickle
import re
from itertools import product
from random import Random

import pytest

from strictserve_grammar.ir.scalars import ScalarError, StringSet
from tests.grammar.ir.engine import Terminal

TEXTS = ["".join(letters) for length in range(5) for letters in product("ab1.-", repeat=length)]
AWKWARD = [
    "\n",
    "a\n",
    "\r",
    "é",
    "aé",
    "٣",
    "\x1c",
    "\ufeff",
    "\u2028",
    '"',
    "\\",
    "\x00",
    "\x7f",
    "😀",
    "A",
    "ſ",
    " a",
]
EXACT = [
    "",
    "a",
    "^a",
    "a$",
    "^$",
    "^a|b$",
    "(^a|1)b",
    "a(b|$)",
    "^a*^b",
    "a?^b",
    "^(a|b){2,3}$",
    r"^[^\d.]+$",
    r"^\w+(\.\w+)*$",
    r"[\w-]{3}",
    r"^[\s\S]{2}$",
    r"^(\w+(\.|$))+$",
    "(^a$)+",
    r"\ba",
    r"a\b",
    r"a\Bb",
    r"^\b.+\b$",
    r"^(?!\.)(?!.*\.\.)[a-z.]+$",
    r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$",
    r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,1}|(?=[\d.]{1,3}0*$)\d{0,1}\.\d{0,1}0*$)",
    r"^(?=.*\d)(?=.*a).{3,}$",
    "a(?!b)",
    "^((?!ab).)*$",
    "^[ab-]+(?<!-)$",
    r"\w(?<=a)b",
    "(?i)^A[^B]$",
    r"\Aa{,2}\Z",
    r"^\x61\u0062+?$",
    "^(a{2}){1,2}$",
    "^(a?){3}b{0}$",
]


@pytest.mark.parametrize("pattern", EXACT)
def test_a_pattern_and_its_complement_agree_with_python(pattern):
    members = StringSet.from_pattern(pattern)
    for values, wanted in ((members, True), (~members, False)):
        terminal = Terminal(values)
        for text in TEXTS:
            assert (text in values) == terminal.takes(text) == (bool(re.search(pattern, text)) == wanted), text
        for text in AWKWARD:
            assert (text in values) == terminal.takes(text)
            assert text not in values or bool(re.search(pattern, text)) == wanted, text


def random_pattern(random, depth):
    if depth == 0:
        return random.choice(["a", "b", ".", r"\d", r"\W", "[^a]", r"\S", "^", "$", r"\b", r"\B"])
    first, second = random_pattern(random, depth - 1), random_pattern(random, random.randrange(depth))
    count = random.choice(["*", "+", "?", "{2}", "{1,2}", "{2,}", "{0,20}"])
    shapes = [first + second] * 3 + [f"(?:{first}|{second})", f"(?:{first}){count}", f"(?={first})", f"(?!{first})"]
    return random.choice(shapes)


def test_no_random_pattern_widens_on_either_side():
    random, decided = Random(0), 0
    texts = TEXTS[:156] + AWKWARD
    for _ in range(300):
        pattern = random_pattern(random, 4)
        members = StringSet.from_pattern(pattern)
        others = ~members
        for text in texts:
            assert text not in (others if re.search(pattern, text) else members), (pattern, text)
            decided += text in members or text in others
    assert decided > 0.9 * 300 * len(texts)


@pytest.mark.parametrize(("pattern", "text"), [(r"^\d$", "٣"), (r"^\w$", "é"), (r"^\s$", "\ufeff"), ("^a$", "a\n")])
def test_what_dialects_dispute_is_on_neither_side(pattern, text):
    members = StringSet.from_pattern(pattern)
    assert text not in members and text not in ~members


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        (r"^\p{Lu}\P{L}$", "É1", "é1"),
        (r"^\p{Script=Greek}+$", "αβ", "ab"),
        (r"^(?<year>\d)\u{1F600}\ud83d\ude00$", "1😀😀", "1😀"),
        (r"^[^]\cJ$", "\r\n", "\r\r"),
        (r"^[\w-.]{a}$", "-{a}", ",{a}"),
    ],
)
def test_ecma_spellings(pattern, inside, outside):
    terminal = Terminal(StringSet.from_pattern(pattern))
    assert terminal.takes(inside) and not terminal.takes(outside)


@pytest.mark.parametrize(
    ("pattern", "cause"),
    [
        ("(a", "never closed"),
        ("[a", "never closed"),
        ("a)", "closes no group"),
        ("*a", "nothing to repeat"),
        ("a{2,1}", "out of order"),
        ("[b-a]", "out of order"),
        ("a\\", "backslash"),
        (r"(a)\1", "back-reference"),
        (r"(?<x>a)\k<x>", "back-reference"),
        (r"\p{Nope}", "unknown Unicode property"),
        ("(?<!a)b", "lookbehind"),
        ("(?>a)", "kind of group"),
        ("[[:alpha:]]", "POSIX"),
        ("(" * 50 + ")" * 50, "deep"),
    ],
)
def test_a_bad_pattern_names_its_cause(pattern, cause):
    with pytest.raises(ScalarError, match=cause):
        StringSet.from_pattern(pattern)


def test_length_counts_code_points_however_they_are_spelled():
    terminal = Terminal(StringSet.of_length(2, 3))
    for character in AWKWARD:
        for length in range(5):
            assert terminal.takes(character[0] * length) == (2 <= length <= 3)
    assert len(StringSet.of_length(0, 100_000).lark("A")) < 300


def test_a_string_has_one_spelling():
    terminal = Terminal(StringSet.anything())
    for text in terminal.samples(Random(0), 100):
        assert json.dumps(json.loads(text), ensure_ascii=False) == text
    for text in [r'"\u0061"', r'"\/"', r'"\u000a"', r'"\u001F"', r'"\ud800"', '"\t"']:
        assert not terminal.takes_text(text)


def test_listed_values_and_their_complement():
    listed = StringSet.of_values(["", *AWKWARD, "\ud800"])
    inside, outside = Terminal(listed), Terminal(~listed)
    for text in ["", *AWKWARD]:
        assert inside.takes(text) and not outside.takes(text)
        assert outside.takes(text + "z") and not inside.takes(text + "z")
    assert "\ud800" not in listed


def test_emptiness():
    pairs = StringSet.from_pattern("^(ab)+$")
    assert (pairs & StringSet.of_length(3, 3)).is_empty()
    assert not (pairs & StringSet.of_length(3, 4)).is_empty()
    assert (pairs & ~StringSet.from_pattern("b")).is_empty()
    assert (StringSet.from_pattern("^a*$") & StringSet.from_pattern("^b*$") & StringSet.of_length(1)).is_empty()


def test_values_lists_a_small_set():
    small = StringSet.from_pattern("^[ab]*$") & StringSet.of_length(1, 2) & ~StringSet.of_values(["ab"])
    assert sorted(small.values(5)) == ["a", "aa", "b", "ba", "bb"]
    assert small.values(4) is None
    assert StringSet.anything().values(100) is None


def test_sets_are_values():
    def build():
        return StringSet.from_format("date") | StringSet.from_pattern("^a(?!b)") & StringSet.of_length(1, 9)

    assert len({build(), build(), pickle.loads(pickle.dumps(build()))}) == 1
