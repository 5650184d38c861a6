"""Regexes, choices and templates, and what all kinds of constraint share."""

import gc
import json
import pickle
import re
import weakref
from contextlib import suppress
from itertools import count

import pytest
import regex

from strictserve_grammar import Compiler, ConstraintError
from strictserve_grammar.base import caches, deadline
from strictserve_grammar.matchers.earley import mask_builder, network, states
from tests.grammar.frontends.driving import both_compilers, compiler, replays, sampled_tokens, takes, tokens_of, walks
from tests.grammar.matchers.walking import allowed
from tests.grammar.support import default_compiler, record, small_vocabulary

CARD = "Name: {name}\nAge: {age}. {{Pet}}: {pet}, {more}!"
SLOTS = {
    "name": {"regex": "[A-Z][a-z]{1,8}"},
    "age": {"json": {"type": "integer", "minimum": 0, "maximum": 120}},
    "pet": {"choice": ["cat", "caterpillar", "dog"]},
    "more": {"json": record(ok={"type": "boolean"})},
}


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"\d{3}-\d{4}", "555-0199", "555-01999"),
        (r"^(?:a|ab)(?:c|bcd)$", "abcd", "abd"),
        (r"(?i)yes|no", "YeS", "yesno"),
        (r"\A(?P<user>[\w.]+)@\w+\.(com|org)\Z", "a.b@c.org", "a@b.net"),
        (r"[^a-z]{2,4}é?", "晴😀é", "晴"),
        (r"(?s).{0,5}x", "\n晴x", "aaaaaax"),
        (r"(?=.*\d)(?!.*ab)[a-c\d]{3,}", "ba1", "ab1"),
        (r"Dear Sir or Madam, (?:(?!ab).)*", "Dear Sir or Madam, ba", "Dear Sir or Madam, bab"),
        (r"[ab]{0,6}a[ab]{2,4}", "bbbbbbaabab", "abbbbb"),
        (r"\p{Greek}+\b?|", "", "a"),
    ],
)
def test_regexes(pattern, good, bad):
    for using in both_compilers():
        grammar = using.regex(pattern)
        assert all(regex.fullmatch(pattern, text) for text in walks(grammar, 12 if using is compiler() else 6, using))
        assert takes(grammar, good, using) and not takes(grammar, bad, using)


def test_a_mask_holds_exactly_the_tokens_that_can_go_on():
    pattern, using = r"[a-z]+( [a-z]{2,5}){0,2}\.", default_compiler()
    matcher = using.regex(pattern).matcher()
    assert all(map(matcher.advance, tokens_of("the big", using)))
    partial = regex.compile(pattern.encode()).fullmatch
    pieces = enumerate(using.vocabulary.pieces)
    assert allowed(matcher) == [token for token, piece in pieces if piece and partial(b"the big" + piece, partial=True)]


def test_choices_are_literal_and_may_start_each_other():
    values = ["", "a", "a.*", "a.* b", "晴", "<|im_end|>", 'say "hi"\n']
    for using in both_compilers():
        grammar = using.choice(values)
        assert set(walks(grammar, 24, using)) <= set(values)
        assert all(replays(grammar, using.vocabulary.encode(value.encode()), using) for value in values)
        assert not takes(grammar, "ab", using)


def test_a_budget_counts_tokens_and_says_when_it_steered():
    using = default_compiler()
    grammar = using.choice(["xqzj", "information"])
    assert grammar.min_tokens == 1
    assert set(walks(grammar, 2, using)) == {"information"}
    for budget, steered in ((1, True), (20, False), (None, False)):
        matcher = grammar.matcher(budget)
        assert matcher.advance(*tokens_of("information", using)) and matcher.closed_early == steered
    with pytest.raises(ConstraintError, match="needs 1 tokens, but the limit is 0"):
        grammar.matcher(0)


def test_an_answer_that_could_have_gone_on_is_closed_early():
    for grammar in (compiler().regex("[0-9]+"), compiler().json_schema({"type": "integer"})):
        for budget, steered in ((2, True), (50, False)):
            matcher = grammar.matcher(budget)
            assert all(map(matcher.advance, [*tokens_of("77"), *compiler().vocabulary.end_tokens]))
            assert matcher.closed_early == steered


def test_counters_that_overlap_make_few_states(monkeypatch):
    learnt, steps = [], states.steps
    monkeypatch.setattr(states, "steps", lambda state: learnt.append(state) or steps(state))
    using = Compiler(default_compiler().vocabulary)
    template = using.template("{a}e{b}", {"a": {"regex": "[a-z ]{0,30}"}, "b": {"regex": "[a-z ]{0,30}"}})
    assert takes(using.regex("[a-z ]{0,30}e[a-z ]{0,30}"), "seven trees", using) and takes(template, "seven", using)
    assert 0 < len(learnt) < 3000


def test_templates():
    shape = r"Name: [A-Z][a-z]{1,8}\nAge: (\d+)\. \{Pet\}: (?:cat|caterpillar|dog), (.*)!"
    text = 'Name: Ada\nAge: 36. {Pet}: dog, {"ok": true}!'
    for using in both_compilers():
        grammar = using.template(CARD, SLOTS)
        for age, more in (re.fullmatch(shape, text).groups() for text in walks(grammar, 12, using)):
            assert int(age) <= 120 and json.loads(more) in ({"ok": True}, {"ok": False})
        assert takes(grammar, text, using) and not takes(grammar, text.replace("36", "136"), using)
    assert sampled_tokens(grammar, text, using) == [" Ada", "\n", "3", "6", " dog", " true"]


def test_long_fixed_text_is_forced_and_needs_no_more_than_its_tokens():
    using, fixed = default_compiler(), "All work and no play makes a dull day. " * 60
    grammar = using.template(fixed + "{end}", {"end": {"choice": ["Yes", "No"]}})
    assert sampled_tokens(grammar, fixed + "No", using) == [" No"]
    assert grammar.min_tokens == len(tokens_of(fixed + "No", using))
    assert grammar.tightest_opening == grammar.opening == tokens_of(fixed.rstrip(), using)


def test_grammars_are_cached_and_pass_between_compilers():
    first, second = Compiler(small_vocabulary()), Compiler(small_vocabulary())
    grammar = first.template(CARD, SLOTS)
    assert first.template(CARD, SLOTS) is grammar and first.regex("a") is not first.choice(["a"])
    for original in (grammar, first.cfg('start: /a+/ /b+/ "c"')):
        loaded = second.load(original.dump())
        assert list(walks(loaded, 4, second)) and loaded.opening == original.opening
        assert (loaded.matcher().mask() == original.matcher().mask()).all()


def test_a_matcher_outlives_what_the_scanner_forgets(monkeypatch):
    monkeypatch.setattr(mask_builder, "MAX_STATES", 5)
    grammar = compiler().cfg('root ::= "(" root ")" root | [ab]{0,3}')
    assert takes(grammar, "((ab)a)(b)aba") and not takes(grammar, "((ab)a")


def test_the_scanner_lets_go_of_grammars_that_the_cache_has_dropped(monkeypatch):
    rules = []

    def link(*arguments):
        rules.append(weakref.ref(top := network.link(*arguments)))
        return top

    monkeypatch.setattr("strictserve_grammar.grammar.link", link)
    caches.count_shared(caches.MAX_SHARED_BYTES)  # The next object that is counted starts the count afresh.
    using = Compiler(small_vocabulary(), cache_bytes=0)
    using.cfg('root ::= "(" root ")" | "a"')
    (rule,) = rules
    gc.collect()
    assert rule()
    monkeypatch.setattr(caches, "MAX_SHARED_BYTES", 1000)
    using.regex("b")
    gc.collect()
    assert not rule()


def test_a_mask_that_takes_too_long_is_an_error(monkeypatch):
    monkeypatch.setattr(deadline, "SECONDS", 0.005)
    with pytest.raises(ConstraintError, match="took more than"):
        default_compiler().regex(".*[aeiou].{40}")
    monkeypatch.undo()
    assert takes(default_compiler().regex("x+y"), "xxy", default_compiler())


def test_work_that_its_pace_stops_leaves_the_matcher_as_it_was(monkeypatch):
    monkeypatch.setattr(deadline, "TICK_SECONDS", 0)
    using = Compiler(default_compiler().vocabulary)
    text, stops = "a quiet evening", count(1)

    def stop_at_times():
        if next(stops).bit_count() <= 2:  # Ever more seldom, so that the work gets done.
            raise InterruptedError

    def retried(step, *arguments):
        while True:
            with suppress(InterruptedError):
                return step(*arguments)

    stopped, plain = (each.regex("[a-z ]*e[a-z]{6}").matcher(12) for each in (using, default_compiler()))
    for token in tokens_of(text, using):
        deadline.set_pace(stop_at_times)
        try:
            mask = retried(stopped.mask)
            assert retried(stopped.advance, token)
        finally:
            deadline.set_pace(None)
        assert (mask == plain.mask()).all() and plain.advance(token)
    assert next(stops) > 3


@pytest.mark.parametrize(
    ("kind", "value", "message"),
    [
        ("regex", "ab\nc(d", r"`\(` is never closed \(at line 2, column 2\)"),
        ("regex", "a[bc", r"`\[` is never closed \(at line 1, column 2\)"),
        ("regex", "a**", r"nothing to repeat \(at line 1, column 3\)"),
        ("regex", r"(a)\1", r"back-reference.*column 5"),
        ("regex", "a^b", "matches nothing"),
        ("regex", r"(\b\w+\b ?)+", "word boundary cannot stand in a repeat"),
        ("regex", "b|a{999999999}", "longer than"),
        ("regex", 5, "must be a string"),
        ("choice", [], "empty"),
        ("choice", ["a", 1], "list of strings"),
        ("choice", ["\ud800"], r"cannot write the character U\+D800"),
        ("template", {"text": "a\n {b}", "slots": {}}, r"blank {b} has no slot \(at line 2, column 2\)"),
        ("template", {"text": "a", "slots": {"b": {"regex": "b"}}}, "slot 'b' has no blank"),
        ("template", {"text": "{b}{b}", "slots": {"b": {"regex": "b"}}}, "occurs twice"),
        ("template", {"text": "a}", "slots": {}}, "lone `}`"),
        ("template", {"text": "{b}", "slots": {"b": {"regex": "b", "choice": ["b"]}}}, "exactly one of"),
        ("template", {"text": "{b}", "slots": {"b": {"regex": "("}}}, "at /slots/b/regex, line 1, column 1"),
        ("template", {"text": "{b}", "slots": {"b": {"json": False}}}, "at /slots/b/json"),
        ("shell", {"commands": {}}, "command"),
        ("other", "", "no kind of constraint"),
    ],
)
def test_refusals_name_the_cause_and_the_place(kind, value, message):
    with pytest.raises(ConstraintError, match=message) as refusal:
        compiler().constraint(kind, value)
    assert str(pickle.loads(pickle.dumps(refusal.value))) == str(refusal.value)
    assert "root of the schema" not in str(refusal.value)
