"""Judged by xgrammar's own matcher."""

from itertools import product
from random import Random

import pytest
import xgrammar

from strictserve_grammar import ConstraintError, grammar_dialect
from tests.grammar.frontends.driving import both_compilers, compiler, sampled_tokens, takes, walks
from tests.grammar.frontends.test_lark import texts_up_to
from tests.grammar.support import default_compiler

JSON = r"""
# As llama.cpp's users write it
root   ::= object
value  ::= object | array | string | number | ("true" | "false" | "null") ws
object ::= "{" ws (
    string ":" ws value ("," ws string ":" ws value)*   # The members
  )? "}" ws
array  ::= "[" ws (value ("," ws value)*)? "]" ws
string ::= "\"" ([^"\\\x7F\x00-\x1F] | "\\" (["\\bfnrt] | "u" [0-9a-fA-F]{4}))* "\"" ws
number ::= "-"? ([0-9] | [1-9] [0-9]{0,15}) ("." [0-9]+)? ws
ws     ::= "" | [ \t\n] ws
"""
SUMS = 'root ::= root ("+" | "*") root | "(" root ")" | [a-b1]+ | "\\u6674"{2,3}'


def judge(source):
    tokens = xgrammar.TokenizerInfo([b"a", b"<end>"], stop_token_ids=[1])
    compiled = xgrammar.GrammarCompiler(tokens, max_threads=1).compile_grammar(source)

    def matches(text):
        matcher = xgrammar.GrammarMatcher(compiled)
        return matcher.accept_string(text.encode()) and matcher.is_completed()

    return matches


@pytest.mark.parametrize(
    ("source", "good", "bad"),
    [(JSON, '{"a": [1.5, {"é\\n" :null}],\n\t"b":"" } ', '{"a": 01}'), (SUMS, "(a+晴晴)*((b1))", "(a+晴)")],
    ids=["json", "sums"],
)
def test_walks_and_replays(source, good, bad):
    matches = judge(source)
    assert matches(good) and not matches(bad)
    for using in both_compilers():
        grammar = using.cfg(source)
        assert all(map(matches, walks(grammar, 12, using)))
        assert takes(grammar, good, using) and not takes(grammar, bad, using)


def test_generated_grammars_have_exactly_their_language():
    """They are ambiguous, nullable, and recursive on either side."""
    random, accepted = Random(0), 0
    atoms = ['"a"', '"b"', '"ab"', '""', "[ab]+", '"a"*', "x", "y", "x", "y", "root", "x?", "y*", '(x "b"){1,2}']
    texts = ["".join(letters) for size in range(7) for letters in product("ab", repeat=size)]
    for _ in range(60):
        options = (" ".join(random.choices(atoms, k=random.randint(1, 3))) for _ in range(6))
        source = "root ::= {} | {}\nx ::= {} | {}\ny ::= {} | {}".format(*options)
        matches = judge(source)
        try:
            grammar = compiler().cfg(source)
        except ConstraintError as error:
            assert "matches nothing" in str(error) and not any(map(matches, texts))
            continue
        accepted += 1
        assert texts_up_to(grammar, "ab", 6) == set(filter(matches, texts)), source
        assert all(map(matches, walks(grammar, 6))), source
    assert accepted >= 40


def test_the_spellings_of_both_dialects():
    source = "\ufeffroot ::=\r\n | my-rule.1{,2} .\r\n | 'it\\'s'\r\nmy-rule.1 ::= [\\]\\-^+-] |\r\n \"\\U0001F600#\""
    grammar = compiler().cfg(source)
    assert all(takes(grammar, text) for text in ("", "it's", "]-\n", "😀#+x"))
    assert not takes(grammar, "]]]x")


def test_the_dialect_is_told_from_the_text_unless_it_is_given():
    assert grammar_dialect("# start: a\n  root ::= a") == "gbnf"
    assert grammar_dialect('start: "a ::= b"') == "lark"
    with pytest.raises(ConstraintError, match="Lark grammar is invalid"):
        compiler().cfg('root ::= "a"', "lark")
    with pytest.raises(ConstraintError, match="no dialect"):
        compiler().cfg('root ::= "a"', "yacc")


def test_forced_text_runs_through_rules():
    grammar = default_compiler().cfg('root ::= "The answer is " v end\nv ::= "yes" | "no"\nend ::= ", I think."')
    assert sampled_tokens(grammar, "The answer is no, I think.", default_compiler()) == [" no"]


def test_a_character_that_no_token_writes_is_no_dead_end():
    using = default_compiler()
    lacking = next(byte for byte in range(32) if byte not in using.vocabulary.lone_bytes)
    grammar = using.cfg(f'root ::= "a" x | "b"\nx ::= "\\x{lacking:02x}"')
    assert set(walks(grammar, 12, using)) == {"b"}


@pytest.mark.parametrize(
    ("source", "cause", "place"),
    [
        ('root ::= "a"\nb ::= ("c" | "d"', "never closed", (2, 7)),
        ('root ::= "a', "never closed", (1, 10)),
        ("root ::= [a", "never closed", (1, 10)),
        ('root ::= "a")', "closes no group", (1, 13)),
        ('root ::= "a"\n  other', "`other` is not defined", (2, 3)),
        ('root ::= "a"\nroot ::= "b"', "defined twice", (2, 1)),
        ('main ::= "a"', "no rule named `root`", (1, 1)),
        ("root ::= [z-a]", "out of order", (1, 11)),
        ('root ::= "a"{3,2}', "out of order", (1, 13)),
        (r"root ::= [\d]", "no escape", (1, 11)),
        ("root ::= <[7]>", "angle brackets", (1, 10)),
        ('root ::= "a" (= "b")', "lookahead", (1, 14)),
        ("root ::= * ", "not expected", (1, 10)),
        ("root ::= " + "(" * 100, "nest more than", (1, 75)),
        ('root ::= "a" root', "matches nothing", (None, None)),
        ('root ::= "a"{999999999}', "longer than", (None, None)),
        ('root ::= a{0,999999999}\na ::= "a"', "repeated more than", (None, None)),
        ('root ::= a{999}\na ::= b{999}\nb ::= c{999}\nc ::= "a"', "longer than", (None, None)),
    ],
)
def test_refusals_name_the_cause_and_the_place(source, cause, place):
    with pytest.raises(ConstraintError, match=cause) as refusal:
        compiler().cfg(source)
    assert (refusal.value.line, refusal.value.column) == place
