"""The ways to skip planning give the masks that planning for every single token gives."""

from random import Random

import pytest

from strictserve_grammar import ConstraintError
from strictserve_grammar.backends.lark import to_lark
from strictserve_grammar.backends.llguidance import LlguidanceEngine, LlguidanceGrammar
from strictserve_grammar.base.bitmasks import tokens_of
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json.checks import JsonChecks
from strictserve_grammar.matchers.json.document import Document
from tests.grammar.matchers.test_walks import random_schema
from tests.grammar.matchers.walking import compiler, pieces, walk


def compare(seed):
    """Returns how many steps were compared."""
    random = Random(seed)
    schema = {"type": "array", "uniqueItems": True, "minItems": 1, "items": random_schema(random, seed % 3)}
    try:
        grammar = compiler().json_schema(schema, open_objects=seed % 2 == 0)
    except ConstraintError:
        return 0
    tokens = walk(grammar.matcher(grammar.min_tokens + 12), random, 1000)
    (ir,), vocabulary = grammar.schemas, compiler().vocabulary
    native = LlguidanceGrammar(LlguidanceEngine(vocabulary), to_lark(ir)).parser()
    document = Document.open(JsonChecks(ir, Forcing(vocabulary)), native)
    # Going round again over the same items is what invites repeats.
    again = [pieces().index(bytes([byte])) for byte in b"".join(pieces()[token] for token in tokens)[1:-1]]
    steps = 0
    for token in [pieces().index(b"["), *again, pieces().index(b", "), *again]:
        tried = {t for t in range(len(pieces()) - 1) if t >= 256 or pieces()[t] in b'ab012",]}[{\\ '}
        plans = {other: document.plan(pieces()[other]) for other in tried.intersection(tokens_of(native.mask()))}
        live = {other for other, plan in plans.items() if plan is not None}
        assert all(document.cost(plans[other]) <= document.completion_bound() for other in live), schema
        assert tried.intersection(tokens_of(document.mask())) == live, (schema, document.state.text)
        steps += 1
        if not (document := document.advance(token)):
            break
    return steps


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_shortcuts_change_no_mask(first):
    assert sum(map(compare, range(first, first + 10))) > 50
