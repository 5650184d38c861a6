"""Judged by the lark package, with its Earley parser and its default lexer."""

from itertools import product
from random import Random

import lark
import pytest

from strictserve_grammar import ConstraintError
from tests.grammar.frontends.driving import compiler, takes, tokens_of, walks
from tests.grammar.support import default_compiler

QUERY = r"""
// A comment
?start: "select"i columns "from"i CNAME [where]   # Another
columns: "*" | list{CNAME}
list{item}: item ("," item)~0..3
where: "where"i test (("and"i | "or"i) test)* -> filter
test: CNAME ("<" | "<=" | "=") (SIGNED_NUMBER | ESCAPED_STRING) | "(" test ")"
%import common (CNAME, SIGNED_NUMBER, ESCAPED_STRING, WS, C_COMMENT)
%ignore WS
%ignore C_COMMENT
"""


def parses(parser, text):
    try:
        parser.parse(text)
    except lark.UnexpectedInput:
        return False
    return True


def texts_up_to(grammar, alphabet, length):
    found, waiting = set(), [("", grammar.matcher())]
    for text, matcher in waiting:
        if matcher.copy().advance(compiler().vocabulary.end_tokens[0]):
            found.add(text)
        for character in alphabet * (len(text) < length):
            if (twin := matcher.copy()).advance(*tokens_of(character)):
                waiting.append((text + character, twin))
    return found


def check_same_language(source, alphabet, length):
    grammar, parser = compiler().cfg(source), lark.Lark(source)
    texts = ("".join(letters) for size in range(length + 1) for letters in product(alphabet, repeat=size))
    assert texts_up_to(grammar, alphabet, length) == {text for text in texts if parses(parser, text)}, source
    assert all(parses(parser, text) for text in walks(grammar, 8)), source


@pytest.mark.parametrize(
    ("source", "alphabet"),
    [
        ('start: "a" "b" "c" | "ab" "d" | "abcd" "a"', "abcd"),
        (r'start: /1+(\.1+)?/ "." "a"?', "1.a"),
        ('start: "a" NAME "b" NAME\nNAME: /[ab]+/\n%ignore " "', "ab "),
        ('start: INT INT | "." INT\n%import common.INT\n%import common.WS\n%ignore WS', "1. "),
        ('start: NUMBER ("e" | "." | "+") NUMBER?\n%import common.NUMBER', "1.e+"),
        ("start: ESCAPED_STRING+\n%import common.ESCAPED_STRING", '"\\a'),
        ('start: /<.*?>/ ">"? | /a.*a/ "<" /[a<]/', "<>a"),
        ('start: (A | "b")*\nA: /a(ba)?/\n%ignore /c+b/', "abc"),
        ('start: start start | "(" start ")" | "a"i', "(aA)"),
    ],
)
def test_the_language_is_exactly_larks(source, alphabet):
    check_same_language(source, alphabet, 9 - len(alphabet))


def test_generated_grammars():
    random, accepted = Random(0), 0
    atoms = ['"a"', '"b"', '"ab"', "/a+/", "/a*b/", "/[ab]+?/", "/(ab)+/", "/ba?/", "/a{1,2}/", "/b(ab|a)/", "x", "y"]
    for _ in range(40):
        options = (" ".join(random.choices(atoms, k=random.randint(1, 3))) for _ in range(6))
        source = "start: {} | {}\nx: {} | {} |\ny: {} | {}\n".format(*options) + random.choice(["", "%ignore /b+/"])
        try:
            check_same_language(source, "ab", 5)
            accepted += 1
        except ConstraintError as error:
            assert "matches nothing" in str(error)
    assert accepted >= 20


def test_a_query_language():
    using = default_compiler()
    grammar, parser = using.cfg(QUERY), lark.Lark(QUERY)
    assert all(parses(parser, text) for text in walks(grammar, 10, using))
    assert takes(grammar, 'SELECT a, b/* 晴 */FROM t where (a<=-1.5e3)or b = "x\\"y" ', using)
    assert not takes(grammar, "select afrom t", using)


def test_optional_parts_are_not_multiplied_out():
    grammar = compiler().cfg("start: " + " ".join(f'["{letter}"]' for letter in "abcdefghijklmnopqrstuvwxyz"))
    assert takes(grammar, "almost") and not takes(grammar, "ba")


def test_a_terminal_may_match_the_empty_text():
    grammar = compiler().cfg('start: ("+" /(.*)/ LF)+\n%import common.LF')
    assert takes(grammar, "+\n+a b\n") and not takes(grammar, "+a")


@pytest.mark.parametrize(
    ("source", "cause", "place"),
    [
        ('start: "a"\nb: ("c"\n', "end of the line is not expected", (2, 8)),
        ('start: "a" $', "unexpected input", (1, 12)),
        ('start: "a"\n  | other', "'other' used but not defined", (2, 5)),
        ('start: "a" B', "'B' used but not defined", (1, 12)),
        ('begin: "a"', "no rule named `start`", (1, 1)),
        ('start: "a" | /b(c/', "never closed", (1, 16)),
        ('start: A\nA: "a" | /b[c/', "never closed", (2, 12)),
        (r"start: /(a)\1/", "back-reference", (1, 13)),
        ("start: /a(?!b)/", "lookarounds", (1, 9)),
        ("start: A\n%declare A", "`A` has no definition", (1, 8)),
        ("start: A\n%import .secrets.A", "only `common`", (2, 1)),
        ("start: NAME\n%import python.NAME", "only `common`", (2, 1)),
        ("start: A\n%import common.A", "not defined", (1, 8)),
        ('%llguidance {"no_forcing": false}\nstart: "a"', "unexpected input", (1, 1)),
        ('start: %json {"type": "object"}', "unexpected input", (1, 8)),
        ("start: <|im_end|>", "unexpected input", (1, 8)),
        ('start: start "a"', "matches nothing", (None, None)),
        ('start: /[a-z]+/ "ing"', "The Lark grammar matches nothing", (1, 8)),
        ('start: "1" | TEXT "."\nTEXT: /.+/', "A part of the Lark grammar matches nothing", (2, 7)),
        ("start: /<|<=/", "can never match '<='", (1, 8)),
    ],
)
def test_refusals_name_the_cause_and_the_place(source, cause, place):
    with pytest.raises(ConstraintError, match=cause) as refusal:
        compiler().cfg(source)
    assert (refusal.value.line, refusal.value.column) == place
