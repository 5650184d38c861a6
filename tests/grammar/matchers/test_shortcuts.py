"""The ways to skip planning give the masks that planning for every single token gives."""

from random import Random

import pytest

from strictserve_grammar import ConstraintError
from strictserve_grammar.matchers.json.planner import Effort
from tests.grammar.matchers.test_walks import random_schema
from tests.grammar.matchers.walking import allowed, compiler, pieces, walk


def compare(seed):
    """Returns how many steps were compared."""
    random = Random(seed)
    schema = {"type": "array", "uniqueItems": True, "minItems": 1, "items": random_schema(random, seed % 3)}
    try:
        grammar = compiler().json_schema(schema, open_objects=seed % 2 == 0)
    except ConstraintError:
        return 0
    tokens = walk(grammar.matcher(grammar.min_tokens + 12), random, 1000)
    matcher, checks = grammar.matcher(), grammar._checks
    # Going round again over the same items is what invites repeats.
    again = [pieces().index(bytes([byte])) for byte in b"".join(pieces()[token] for token in tokens)[1:-1]]
    steps = 0
    for token in [pieces().index(b"["), *again, pieces().index(b", "), *again]:
        engine_mask = matcher.mask()
        matcher._parser.fill(engine_mask)
        live, bound = set(), checks.completion_bound.down_to(matcher._state.frame.depth + checks.token_index.max_opened)
        tried = [t for t in range(len(pieces()) - 1) if t >= 256 or pieces()[t] in b'ab012",]}[{\\ ']
        for other in (t for t in tried if engine_mask[t >> 5] >> (t & 31) & 1):
            state = checks.reader.read(matcher._state, pieces()[other])
            if state and (plan := checks.plan(state, True, Effort())) is not None:
                live.add(other)
                assert checks.token_index.cost(plan) <= bound, schema
        assert set(allowed(matcher)) & set(tried) == live, (schema, matcher._state.text)
        steps += 1
        if not matcher.advance(token):
            break
    return steps


@pytest.mark.parametrize("first", range(0, 30, 10))
def test_shortcuts_change_no_mask(first):
    assert sum(map(compare, range(first, first + 10))) > 50
