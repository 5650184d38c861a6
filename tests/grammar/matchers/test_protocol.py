"""On every engine, validating and rolling back leave a matcher as if it had seen only the accepted tokens."""

from itertools import takewhile
from random import Random

import pytest

from strictserve_grammar import MatcherInputs
from tests.grammar.matchers.walking import allowed, compiler, pieces, walk
from tests.grammar.support import record

DRAFTS = 4
WORDS = {"type": "array", "uniqueItems": True, "items": {"enum": ["a", "ab", "ba", "red"]}}
TEXT = {"type": "string", "maxLength": 4}
CONSTRAINTS = {
    "xgrammar": ("json_schema", record(name={"enum": ["red", "green", "ab"]}, a={"type": "boolean"})),
    "llguidance": ("json_schema", record(name=TEXT, a={"type": "array", "items": {"type": "integer"}})),
    "number": ("json_schema", {"type": "integer"}),
    "unique keys": ("json_schema", {"type": "object", "additionalProperties": {"enum": [1, "a"]}}),
    "unique items": ("json_schema", record(a=WORDS, name=TEXT)),
    "regex": ("regex", r"(ab|ba)+ red [01]{2,5}"),
    "recursive": ("gbnf", 'root ::= "[" root ("," root)* "]" | "abc"'),
    "embedded": ("template", {"text": "ab{x} green {y}", "slots": {"x": {"json": WORDS}, "y": {"regex": "[01]+"}}}),
}


def observe(matcher):
    return allowed(matcher), matcher.forced_tokens(), matcher.finished, matcher.closed_early


def draft(matcher, random):
    """Tokens that are allowed, with now and then one that may not be."""
    twin, tokens = matcher.copy(), []
    for _ in range(random.randint(1, DRAFTS)):
        options = allowed(twin)
        favoured = [token for token in options if token >= 256 or pieces()[token] in b'ab01",]}']
        tokens.append(random.randrange(len(pieces())) if random.random() < 0.15 else random.choice(favoured or options))
        twin.advance(tokens[-1])
    return tokens


@pytest.mark.parametrize("spare", [None, 5, 200], ids=["no budget", "tight", "roomy"])
@pytest.mark.parametrize("name", CONSTRAINTS)
def test_validate_and_rollback_equal_a_fresh_replay(name, spare):
    grammar = compiler().constraint(*CONSTRAINTS[name])
    budget = None if spare is None else grammar.min_tokens + spare

    def replay(tokens):
        fresh = grammar.matcher(budget)
        assert all(token in allowed(fresh) and fresh.advance(token) for token in tokens)
        return fresh

    outcomes = set()
    for seed in range(4):
        random, kept = Random(seed), []
        matcher = grammar.matcher(inputs=MatcherInputs(budget, max_rollback=DRAFTS))
        while not matcher.finished and len(kept) < 16:
            tokens, fresh = draft(matcher, random), replay(kept)
            valid = list(takewhile(lambda token, fresh=fresh: token in allowed(fresh) and fresh.advance(token), tokens))
            assert matcher.validate(tokens) == len(valid)
            outcomes.add(valid == tokens)
            # As vLLM does: a mask before each draft, and then back.
            assert all(allowed(matcher) and matcher.advance(token) for token in valid)
            wrong = random.randint(0, len(valid))
            matcher.rollback(wrong)
            kept += valid[: len(valid) - wrong]
            assert observe(matcher) == observe(replay(kept))
    assert outcomes == {True, False}


def test_a_mask_from_before_a_rollback_is_not_used_for_other_text():
    schema = {"anyOf": [record(a={"type": "string"}), record(b={"type": "string"}, c={"type": "null"})]}
    grammar, encode = compiler().json_schema(schema), compiler().vocabulary.encode
    matcher, fresh = grammar.matcher(inputs=MatcherInputs(max_rollback=8)), grammar.matcher()
    first, second = encode(b'{"a": "x'), encode(b'{"b": "x')
    assert all(map(matcher.advance, first))
    before = allowed(matcher)
    matcher.rollback(len(first))
    assert all(map(matcher.advance, second)) and all(map(fresh.advance, second))
    assert allowed(matcher) == allowed(fresh) != before


@pytest.mark.parametrize("name", ["xgrammar", "unique items", "embedded"])
def test_rollback_reaches_just_as_far_as_was_asked(name):
    grammar = compiler().constraint(*CONSTRAINTS[name])
    matcher = grammar.matcher(inputs=MatcherInputs(grammar.min_tokens + 5, max_rollback=2))
    tokens = walk(matcher, Random(0), 100)
    assert matcher.validate([*compiler().vocabulary.end_tokens, tokens[0]]) == 1
    for refusing, count in ((matcher, 3), (matcher, -1), (matcher.copy(), 1)):
        with pytest.raises(ValueError, match="max_rollback is 2"):
            refusing.rollback(count)
    assert matcher.finished
    matcher.rollback(2)
    assert not matcher.finished and matcher.validate([-1]) == matcher.validate([len(pieces())]) == 0
    assert matcher.advance(tokens[-1])


def test_a_budget_is_given_once():
    with pytest.raises(ValueError, match="inside inputs"):
        compiler().regex("a").matcher(5, inputs=MatcherInputs(6))
