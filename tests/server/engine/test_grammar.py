"""A matcher's failure stays with its request, and drafts can be taken back."""

import time

import numpy as np
import pytest
import torch

from strictserve.core.generation import GrammarEnding
from strictserve.engine.scheduler import mask_budget
from strictserve_grammar import Compiler, ConstraintError, Vocabulary
from strictserve_grammar.analysis import matcher_among, unpack
from strictserve_grammar.base import deadline
from tests.support.models import MODEL, tokenizer


@pytest.fixture(scope="module")
def module():
    tokenizer()
    from strictserve.engine.scheduler import grammar

    return grammar


@pytest.fixture
def grammar(module):
    compiler = Compiler.from_pretrained(MODEL)
    ending = GrammarEnding(compiler.json_schema({"type": "integer", "minimum": 10, "maximum": 129}).dump())
    return module.VllmGrammar.start(compiler, ending, max_drafts=2)


def mask_of(grammar):
    masks = torch.zeros((2, 49152 // 32), dtype=torch.int32)
    grammar.fill_bitmask(masks, 1)
    assert not masks[0].any()
    return masks[1].numpy()


def test_drafts_are_checked_and_rolled_back(grammar):
    digits = tokenizer().encode("1299")
    start = mask_of(grammar)
    assert grammar.validate_tokens(digits) == digits[:3]
    assert grammar.accept_tokens("id", digits[:2])
    assert not np.array_equal(mask_of(grammar), start)
    grammar.rollback(2)
    assert np.array_equal(mask_of(grammar), start)


def test_a_walk_stops_at_a_jump_or_at_a_refused_token(module):
    grammar = module.VllmGrammar(Compiler.from_pretrained(MODEL).regex("[0-9]{2} apples[0-9]").matcher())
    digits, word = tokenizer().encode("123"), tokenizer().encode("a")
    assert grammar.walk([digits[0], *word]) == (1, [])
    count, forced = grammar.walk(digits[1:])
    assert (count, tokenizer().decode(forced)) == (1, " apples") and forced == grammar.forced_tokens()


def test_trying_out_slow_drafts_does_not_fail_the_request(grammar, monkeypatch):
    def validate(matcher, tokens):
        until = time.thread_time() + 0.004
        while time.thread_time() < until:
            pass
        return len(tokens)

    monkeypatch.setattr(mask_budget, "TOKEN_SECONDS", 0.01)
    monkeypatch.setattr(mask_budget, "GUESSING_SECONDS", 0.05)
    monkeypatch.setattr("strictserve_grammar.Matcher.validate", validate)
    digit = tokenizer().encode("1")
    allowed = [grammar.validate_tokens(digit) for _ in range(50)]
    assert (allowed[0], allowed[-1]) == (digit, [])
    assert grammar.accept_tokens("id", digit)


def never_ending(*arguments):
    """Stands in for a matcher's method whose work goes on until it is stopped."""
    deadline.start()
    try:
        while True:
            deadline.check()
    finally:
        deadline.stop()


def test_a_walk_that_would_never_end_is_given_up_and_the_request_goes_on(module, grammar, monkeypatch):
    monkeypatch.setattr(mask_budget, "TOKEN_SECONDS", 0.01)
    monkeypatch.setattr(mask_budget, "GUESSING_SECONDS", 0.05)
    digit = tokenizer().encode("1")
    with monkeypatch.context() as patch, module.engine_loop:
        patch.setattr("strictserve_grammar.Matcher.advance", never_ending)
        assert grammar.walk(digit) == (0, [])
    assert grammar.accept_tokens("id", digit)


@pytest.mark.parametrize("is_in_loop", [True, False])
def test_the_budget_stops_a_call_that_would_never_end(module, monkeypatch, is_in_loop):
    grammar = module.VllmGrammar(Compiler.from_pretrained(MODEL).regex("1+").matcher())
    monkeypatch.setattr(mask_budget, "TOKEN_SECONDS", 0.02)
    monkeypatch.setattr("strictserve_grammar.Matcher.fill", never_ending)
    with module.engine_loop:
        mask_of(grammar) if is_in_loop else grammar.prepare(wait_for_turn=lambda: None)
    assert "one token's masks" in grammar.outcome.too_costly_because


@pytest.mark.parametrize(("limit", "cause"), [("TOKEN_SECONDS", "one token's masks"), ("REQUEST_SECONDS", "in all")])
def test_the_choices_of_a_request_share_one_budget(module, monkeypatch, limit, cause):
    def fill(matcher, out):
        until = time.thread_time() + 0.011
        while time.thread_time() < until:
            out[:] = 0

    monkeypatch.setattr(mask_budget, limit, 0.025)
    monkeypatch.setattr("strictserve_grammar.Matcher.fill", fill)
    grammar, budget = Compiler.from_pretrained(MODEL).regex("1+"), mask_budget.MaskBudget()
    choices = [module.VllmGrammar(grammar.matcher(), budget) for _ in range(4)]
    assert [mask_of(choice).all() for choice in choices] == [False, False, True, True]
    for choice in choices:
        assert not choice.accept_tokens("id", tokenizer().encode("1"))
        assert cause in choice.outcome.too_costly_because


@pytest.mark.parametrize(
    ("error", "reason"), [(ConstraintError("At a limit", hint="Simplify."), "limit"), (KeyError(), "None")]
)
def test_a_matchers_exception_does_not_reach_the_engine(grammar, monkeypatch, error, reason):
    def fail(matcher):
        raise error

    monkeypatch.setattr("strictserve_grammar.Matcher.forced_tokens", fail)
    assert grammar.forced_tokens() == []
    assert not grammar.accept_tokens("id", tokenizer().encode("1"))
    assert reason in str(grammar.outcome.too_costly_because)


def test_a_branch_allows_just_its_tokens_whatever_they_are(module):
    vocabulary = Vocabulary.from_pretrained(MODEL)
    tokens = [vocabulary.markers["<|im_start|>"], *vocabulary.end_tokens, 31, 49151]
    grammar = module.VllmGrammar(matcher_among(tokens, vocabulary, max_rollback=1))
    assert not grammar.accept_tokens("id", [32])
    for token in tokens:
        assert grammar.accept_tokens("id", [token])
        grammar.rollback(1)
        assert np.flatnonzero(unpack(mask_of(grammar))).tolist() == sorted(tokens)
