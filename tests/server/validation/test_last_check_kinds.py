"""The last check for everything but a bare JSON schema."""

import itertools
import json
import re
from random import Random

import pytest

from strictserve.validation import AnswerValidator, template_slots
from strictserve.validation.nodes import Preferred
from strictserve.validation.positions import Positions
from strictserve.validation.regexes import read_prefix

POINT = {"type": "object", "properties": {"x": {"type": "integer", "maximum": 9}}, "required": ["x"]}
CALL = {"type": "tag", "begin": "<f>", "content": {"type": "json_schema", "json_schema": POINT}, "end": "</f>"}
TRIGGERED = {"type": "triggered_tags", "triggers": ["<f"], "tags": [CALL]}
SEPARATED = {"type": "tags_with_separator", "tags": [CALL], "separator": "\n"}
TEXT = {"type": "any_text"}
ONE, BAD = '<f>{"x": 1}</f>', '<f>{"x": 10}</f>'
LS = {"commands": {"ls": {"flags": ["-l"], "max_args": 1}}}
QUOTES = """start: /'.*?'/ " " /[a-z]*/"""
SUMS = 'start: NUMBER ("+" NUMBER)*\n%import common.NUMBER\n%import common.WS -> GAP\n%ignore GAP'


def passes(kind, value, answer):
    return AnswerValidator()(json.dumps(value), answer, kind) is None


def tag(spec, right, wrong):
    return "structural_tag", {"type": "structural_tag", "format": spec}, right, wrong


def then(*elements):
    return {"type": "sequence", "elements": list(elements)}


# A kind, a constraint, answers that pass and answers that fail.
CASES = [
    ("regex", r"^\d{2,3}$", ["12", "123"], ["1", "1234", "12\n", "x12"]),
    ("regex", r"(?i)(?<word>é+)\p{Lu}\u{1F600}[\x{41}-\x{43}]", ["Éé" + "Z😀b"], ["é1😀b"]),
    ("regex", r"(?=.*\d)(?!.*x)\w{3}(?<!0)", ["a1b"], ["abc", "a1x", "a10"]),
    ("regex", r"a{,2}\{b}[^]", ["{b}\n", "aa{b}c"], ["aaa{b}c"]),
    ("lark", 'start: "1" ("+" "1")* -> sum\n  | "1"', ["1", "1+1"], ["1+"]),
    ("lark", "start: " + " ".join(f'["{each}"]' for each in "abcdefghijklmnopqrstuvwxyz"), ["", "almost"], ["ba"]),
    ("choice", ["", "yes", "yes.", "a|b"], ["", "yes", "yes.", "a|b"], ["ye", "Yes", "a"]),
    ("grammar", '# a: b\nroot ::= "a" # c\n  | [^\\x00-`b-\\U0010ffff-]{2} "\\n"', ["a", "aa\n"], ["", "bb\n"]),
    ("gbnf", 'root ::= my-list\nmy-list ::= "[" my-list{0,5} "]" | ', ["", "[[][[]]]"], ["[", "[" + "[]" * 6 + "]"]),
    ("grammar", SUMS, ["1 + 2.5e3", "7"], ["1 +", "1 2", "1. 5"]),
    ("lark", '?start: "go"i ["a".."c"] x~2..3 -> go\n  // or\n  | /z+/\nx.1: "!"', ["GOb!!", "zz"], ["go!", "god!!"]),
    ("lark", "start: ESCAPED_STRING\n%import common (ESCAPED_STRING, WS)", [r'"a\"b"'], ['"a"b"']),
    ("lark", 'start: NAME NAME | "<" /(.*)/\nNAME: /[a-z]+/\n%ignore " "', ["a b", "<", "<a"], ["ab"]),
    ("lark", QUOTES, ["'a' b", "'' "], ["'a'b' c"]),
    tag(then({"type": "grammar", "grammar": QUOTES}, {"type": "const_string", "value": "z"}), ["'a' bz"], ["'a'b' z"]),
    ("template", {"text": "{{{a}}} {b}0", "slots": {"a": {"regex": r"^\bx+$"}, "b": {"json": {"maximum": 5}}}},
     ["{xx} 50"], ["{xx} 60", "xx 50", "{} 50"]),
    ("structural_tag", {"structures": [{"begin": "<f>", "schema": POINT, "end": "</f>"}], "triggers": ["<f"]},
     ["", "a <b", f"a{ONE}b{ONE}"], [BAD, f"{ONE} <f", ONE[:-1], '<f>{"x": 1, "x": 1}</f>']),
    tag({**TRIGGERED, "at_least_one": True}, [ONE + "a"], ["", "a" + ONE]),
    tag({**TRIGGERED, "stop_after_first": True, "excludes": ["no"]}, ["a", "a" + ONE], [ONE + "a", "no"]),
    tag(SEPARATED, ["", ONE, f"{ONE}\n{ONE}"], [ONE + ONE, ONE + "\n", BAD]),
    tag({**SEPARATED, "at_least_one": True, "stop_after_first": True}, [ONE], ["", f"{ONE}\n{ONE}"]),
    tag({"type": "tag", "begin": "<", "content": TEXT, "end": [">", "]"]}, ["<a>", "<]"], ["<a>b>", "<a"]),
    tag({**TEXT, "not_starting_with": ["{", "<f"], "max_tokens": 1}, ["", "<", "a { b <f"], ["{", "<f>"]),
    tag(then({**TEXT, "max_chars": 2}, {"type": "regex", "pattern": r"^\d$"}), ["ab1", "11"], ["abc1", "ab"]),
    tag({"type": "repeat", "min": 2, "max": -1, "content": CALL}, [ONE * 2, ONE * 5], [ONE]),
    tag({"type": "dispatch", "rules": [["#", {"type": "grammar", "grammar": "root ::= [0-9]"}]]}, ["a#1b#2"], ["a#b"]),
    tag(then({"type": "constraint", "kind": "shell", "value": LS}, {"type": "const_string", "value": " now"}),
        ["ls -l a now", "ls now"], ["ls -a now", "ls a; now"]),
]  # fmt: skip


@pytest.mark.parametrize(("kind", "value", "right", "wrong"), CASES)
def test_right_answers_pass_and_wrong_ones_fail(kind, value, right, wrong):
    assert [answer for answer in right + wrong if passes(kind, value, answer)] == right


# A backtracking matcher or a plain Earley parser would take minutes on each.
LONG = [
    ("regex", r"(a|aa)+b|(a*)*c|a+", "a" * 5000),
    ("regex", r"(\w+\s?){1,500}\.", "lorem " * 499 + "ipsum."),
    ("regex", r"(?:(?:..)*x|[a-z])*", "a" * 5000),
    ("gbnf", 'root ::= root root | "a"', "a" * 5000),
    ("gbnf", 'root ::= root "+" root | root "*" root | "(" root ")" | [0-9]+', "(1+22)*3+" * 400 + "4"),
    ("gbnf", 'root ::= [a-z] root gap | "."\ngap ::= " "*', "a" * 5000 + "."),
    ("gbnf", 'root ::= "(" root ")" | ""', "(" * 5000 + ")" * 5000),
    ("gbnf", 'root ::= sentence+\nsentence ::= word+\nword ::= [a-z]+ " "?', "lorem ipsum " * 400),
    ("gbnf", "root ::= r0\n" + "".join(f"r{n} ::= r{n + 1} r{n + 1}\n" for n in range(20)) + 'r20 ::= "a"?', "a" * 99),
    ("lark", SUMS, "12 + " * 1000 + "3"),
    ("lark", "start: (/(a+)+b|a+/ | /a*c/)+", "a" * 5000),
    ("structural_tag", {"format": TRIGGERED}, f"some text {ONE}" * 300),
]


@pytest.mark.parametrize(("kind", "value", "answer"), LONG, ids=range(len(LONG)))
def test_long_answers_to_ambiguous_constraints(kind, value, answer):
    assert passes(kind, value, answer)
    assert not passes(kind, value, answer + "<f")


def random_pattern(random, depth):
    if not depth:
        return random.choice(["a", "b", " ", "[ab]", ".", "", "^", "$", r"\b", "(?<=a)", "(?<!b)"])
    left, right = random_pattern(random, depth - 1), random_pattern(random, depth - 1)
    count = random.choice(["*", "+", "?", "{2}", "{0,2}", "{2,3}", "{2,}", "*?"])
    shapes = [left + right] * 3 + [f"(?:{left}|{right})", f"({left}){count}"] * 2 + [f"(?{random.choice('=!')}{left})"]
    return random.choice(shapes)


def texts(alphabet, longest):
    return ["".join(text) for length in range(longest + 1) for text in itertools.product(alphabet, repeat=length)]


def test_regexes_agree_with_python():
    random, matched = Random(0), 0
    for _ in range(150):
        pattern = random_pattern(random, 3)
        template = {"text": "a{x}b", "slots": {"x": {"regex": pattern}}}
        for text in texts("ab ", 2) + random.sample(texts("ab", 5), 6):
            expected = bool(re.fullmatch(pattern, text))
            assert passes("template", template, f"a{text}b") == expected, (pattern, text)
            matched += expected
    assert matched > 100


def test_a_lark_terminal_ends_where_python_ends_it():
    random = Random(0)
    for _ in range(400):
        pattern = random_pattern(random, 3)
        tree = Preferred(read_prefix(pattern), or_sooner=False)
        for text in random.sample(texts("ab ", 4), 8):
            found = re.match(pattern, text)
            assert Positions(text).ends(tree, 1) == (1 << found.end() if found else 0), (pattern, text)


def derivable(rules, longest):
    """Every short text of the first rule, by substituting until nothing is new."""
    found, size = {name: set() for name in rules}, -1
    while size < (size := sum(map(len, found.values()))):
        for name, alternatives in rules.items():
            for symbols in alternatives:
                prefixes = {""}
                for symbol, least, most in symbols:
                    pieces, grown = found.get(symbol, {symbol.strip('"')}), set()
                    for count in range((most or longest + least) + 1):
                        grown |= prefixes if count >= least else set()
                        prefixes = {p + piece for p in prefixes for piece in pieces if len(p + piece) <= longest}
                    prefixes = grown
                found[name] |= prefixes
    return found["root"]


def test_grammars_agree_with_enumeration():
    random, names, matched = Random(0), ["root", "x", "y"], 0
    counts = [(1, 1)] * 6 + [(0, 1), (0, ""), (1, ""), (2, 4)]

    def symbols():
        return [
            (random.choice([*names, '"a"', '"b"', '"ab"']), *random.choice(counts)) for _ in range(random.randrange(4))
        ]

    for _ in range(100):
        rules = {name: [symbols() for _ in range(random.randint(1, 3))] for name in names}
        grammar = "\n".join(
            f"{name} ::= " + " | ".join(" ".join(f"{s}{{{low},{high}}}" for s, low, high in each) for each in options)
            for name, options in rules.items()
        )
        expected = derivable(rules, 4)
        assert {text for text in texts("ab", 4) if passes("gbnf", grammar, text)} == expected, grammar
        matched += len(expected)
    assert matched > 300


def test_a_grammar_cannot_import_a_file(tmp_path, monkeypatch):
    (tmp_path / "private.lark").write_text('WORD: "secret"')
    monkeypatch.chdir(tmp_path)
    for module in ("private", ".private"):
        with pytest.raises(ValueError, match="cannot be read"):
            passes("lark", f"start: WORD\n%import {module}.WORD", "secret")


def test_blanks_come_back_by_name():
    slots = {
        "name": {"regex": ".+"},
        "point": {"json": POINT},
        "mood": {"choice": ["ok", "not ok"]},
        "rest": {"regex": "!*"},
    }
    source = json.dumps({"text": "{{{name}}}, {point} {mood}{rest}", "slots": slots})
    expected = {"name": "a}, b", "point": '{"x": 1}', "mood": "not ok", "rest": ""}
    assert template_slots(source, '{a}, b}, {"x": 1} not ok') == expected
    assert template_slots(source, '{a}, {"x": 10} ok') is None


@pytest.mark.parametrize("fence", [True, False])
def test_a_tags_json_may_follow_a_fence_only_if_it_says_so(fence):
    spec = {"type": "structural_tag", "format": {"type": "json_schema", "json_schema": POINT, "fence": fence}}
    assert passes("structural_tag", spec, '{"x": 1}')
    assert passes("structural_tag", spec, '```json\n{"x": 1}') == fence
