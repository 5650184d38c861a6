import pickle
from random import Random

import numpy as np
import pytest
from llguidance import LLParserLimits

from strictserve_grammar import Compiler, ConstraintError
from strictserve_grammar.analysis import Program
from strictserve_grammar.backends import llguidance as llg
from strictserve_grammar.backends.ebnf import to_ebnf
from strictserve_grammar.backends.lark import to_lark
from tests.grammar.support import accepts, allowed, decode_with_jumps, default_compiler, record, small_vocabulary

FLAT = record(
    sentiment={"enum": ["positive", "negative", "neutral"]},
    urgent={"type": "boolean"},
    topic={"enum": ["billing", "shipping", "other"]},
    language={"enum": ["en", "de", "fr"]},
    refund={"type": "boolean"},
    channel={"enum": ["email", "chat", "phone"]},
)
FLAT_DOCUMENT = dict(zip(FLAT["properties"], ["negative", True, "other", "de", False, "chat"], strict=True))
FIXED = [
    FLAT,
    record(
        a=record(b={"enum": [1, 12, -0.5, None, True]}, c={"const": {}}),
        d={"enum": ["", 'q"\\/\n\x01', "sta", "stage"]},
    ),
    {"enum": ["yes", "no", None]},
    record(**{"#{0}[a-z]": {"anyOf": [record(x={"type": "boolean"}), {"type": "null"}]}}),
]


def on_llguidance(schema):
    ir = default_compiler().schema_ir(schema)
    return default_compiler().load(pickle.dumps(Program(ir, to_lark(ir), ebnf=None)))


@pytest.fixture(params=["xgrammar", "llguidance"])
def flat(request):
    return on_llguidance(FLAT) if request.param == "llguidance" else default_compiler().json_schema(FLAT)


def test_six_closed_fields_take_six_sampled_tokens(flat):
    written, sampled = decode_with_jumps(flat, FLAT_DOCUMENT)
    assert sampled == [b"negative", b" true", b"other", b"de", b" false", b"chat"]
    vocabulary = default_compiler().vocabulary
    assert written[:-1] == [vocabulary.token_bytes(token) for token in vocabulary.encode(b"".join(written))]


def test_forcing_changes_nothing(flat):
    matcher = flat.matcher()
    before, forced = allowed(matcher), matcher.forced_tokens()
    assert forced == matcher.forced_tokens() == flat.opening
    assert allowed(matcher) == before


def test_the_tightest_opening_fits_every_budget(flat):
    assert flat.tightest_opening == flat.opening[: len(flat.tightest_opening)] != []
    for budget in (flat.min_tokens, flat.min_tokens + 1, 1000):
        assert all(map(flat.matcher(budget).advance, flat.tightest_opening))


def test_a_refused_token_changes_nothing_and_a_copy_goes_its_own_way(flat):
    matcher = flat.matcher()
    before, twin = allowed(matcher), matcher.copy()
    assert not any(matcher.advance(token) for token in range(400) if token not in before)
    assert twin.advance(np.int64(flat.opening[0]))
    assert allowed(matcher) == before != allowed(twin)
    assert not matcher.finished and not matcher.closed_early


@pytest.mark.parametrize(
    ("schema", "value", "sampled"),
    [
        ({"const": {"a": [1, "晴"]}}, {"a": [1, "晴"]}, []),
        ({"enum": ["international", "internal"]}, "international", [b"international"]),
        (record(n={"enum": [1, 12]}), {"n": 1}, [b"}"]),
        (record(n={"type": "integer", "minimum": 0, "maximum": 9}), {"n": 4}, [b"4"]),
        ({"enum": [1, 12]}, 1, [b""]),
    ],
)
def test_only_a_tail_that_a_longer_token_covers_is_held_back(schema, value, sampled):
    assert decode_with_jumps(default_compiler().json_schema(schema), value)[1] == sampled


def test_fill_writes_one_row_and_checks_it(flat):
    rows = np.full((2, len(flat.matcher().mask())), -1, np.int32)
    flat.matcher().fill(rows[1])
    assert (rows[1] == flat.matcher().mask()).all() and (rows[0] == -1).all()
    for wrong in (rows, rows[0, 1:], rows[0].astype(np.int64), rows.T.copy()[:, 0]):
        with pytest.raises(ValueError, match="int32"):
            flat.matcher().fill(wrong)


@pytest.mark.parametrize("schema", FIXED)
def test_xgrammar_is_exact_on_its_class(schema):
    grammar, reference = default_compiler().json_schema(schema), on_llguidance(schema)
    assert to_ebnf(*grammar.schemas)
    for seed in range(10):
        random, ours, theirs = Random(seed), grammar.matcher(), reference.matcher()
        while not ours.finished:
            assert ours.forced_tokens() == theirs.forced_tokens()
            assert allowed(ours) == allowed(theirs)
            token = random.choice(sorted(allowed(ours)))
            assert ours.advance(token) and theirs.advance(token)


@pytest.mark.parametrize(
    "schema",
    [
        record(a={"type": "string"}),
        record(a={"const": "é"}),
        record(next={"anyOf": [{"$ref": "#"}, {"type": "null"}]}),
        {"type": "object", "properties": {"a": {"const": 1}}},
    ],
)
def test_llguidance_takes_the_rest(schema):
    assert to_ebnf(default_compiler().schema_ir(schema)) is None


def test_an_engine_limit_fails_one_matcher_and_spares_the_next(monkeypatch):
    monkeypatch.setattr(llg, "LIMITS", LLParserLimits(max_lexer_states=400))
    compiler = Compiler(small_vocabulary())
    grammar = compiler.json_schema({"type": "string", "maxLength": 5000})
    with pytest.raises(ConstraintError, match="gave up"):
        accepts(grammar, "long text " * 400, compiler)
    assert accepts(grammar, "", compiler)
