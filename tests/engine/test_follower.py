"""A matcher's failure stays with its request, and drafts can be taken back."""

import numpy as np
import pytest
import torch

from strictserve.generation import GrammarEnding
from strictserve_grammar import Compiler, ConstraintError
from tests.models import MODEL, tokenizer


@pytest.fixture(scope="module")
def module():
    tokenizer()
    from strictserve.engine import follower

    return follower


@pytest.fixture
def follower(module):
    compiler = Compiler.from_pretrained(MODEL)
    ending = GrammarEnding(compiler.json_schema({"type": "integer", "minimum": 10, "maximum": 129}).dump())
    return module.Follower.start(compiler, ending, max_drafts=2)


def mask_of(follower):
    masks = torch.zeros((2, 49152 // 32), dtype=torch.int32)
    follower.fill_bitmask(masks, 1)
    assert not masks[0].any()
    return masks[1].numpy()


def test_drafts_are_checked_and_rolled_back(follower):
    digits = tokenizer().encode("1299")
    start = mask_of(follower)
    assert follower.validate_tokens(digits) == digits[:3]
    assert follower.accept_tokens("id", digits[:2])
    assert not np.array_equal(mask_of(follower), start)
    follower.rollback(2)
    assert np.array_equal(mask_of(follower), start)


def test_a_mask_that_overruns_fails_the_request(follower, module, monkeypatch):
    monkeypatch.setattr(module, "MASK_SECONDS", -1)
    assert mask_of(follower).all()
    assert not follower.accept_tokens("id", tokenizer().encode("1"))
    assert follower.outcome.too_costly_because.startswith("one token's mask")


@pytest.mark.parametrize(
    ("error", "reason"), [(ConstraintError("At a limit", way_out="Simplify."), "limit"), (KeyError(), "None")]
)
def test_a_matchers_exception_does_not_reach_the_engine(follower, monkeypatch, error, reason):
    def fail(matcher):
        raise error

    monkeypatch.setattr("strictserve_grammar.Matcher.forced_tokens", fail)
    assert follower.forced_tokens() == []
    assert not follower.accept_tokens("id", tokenizer().encode("1"))
    assert reason in str(follower.outcome.too_costly_because)
