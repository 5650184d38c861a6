"""A matcher's failure stays with its request, and drafts can be taken back."""

import numpy as np
import pytest
import torch

from strictserve.core.generation import GrammarEnding
from strictserve_grammar import Compiler, ConstraintError, Vocabulary
from strictserve_grammar.analysis import unpack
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


def test_a_mask_that_overruns_fails_the_request(grammar, module, monkeypatch):
    monkeypatch.setattr(module, "MASK_SECONDS", -1)
    assert mask_of(grammar).all()
    assert not grammar.accept_tokens("id", tokenizer().encode("1"))
    assert grammar.outcome.too_costly_because.startswith("one token's mask")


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
    from strictserve.engine.scheduler.branches import BranchMatcher

    vocabulary = Vocabulary.from_pretrained(MODEL)
    tokens = [vocabulary.markers["<|im_start|>"], *vocabulary.end_tokens, 31, 49151]
    grammar = module.VllmGrammar(BranchMatcher(tokens, vocabulary, max_drafts=1))
    assert not grammar.accept_tokens("id", [32])
    for token in tokens:
        assert grammar.accept_tokens("id", [token])
        grammar.rollback(1)
        assert np.flatnonzero(unpack(mask_of(grammar))).tolist() == sorted(tokens)
