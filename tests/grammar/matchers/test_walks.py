"""Every path through the masks of a generated schema ends valid, and in time."""

from random import Random

import pytest

from strictserve_grammar import ConstraintError
from tests.grammar.matchers.walking import check, compiler, walk

SCALARS = [
    {},
    {"type": "boolean"},
    {"type": "number"},
    {"type": "integer", "minimum": 0, "maximum": 2},
    {"type": "integer", "minimum": 95, "multipleOf": 7},
    {"type": "number", "minimum": 0, "maximum": 1, "multipleOf": 0.5},
    {"type": "string"},
    {"type": "string", "minLength": 3},
    {"type": "string", "maxLength": 1},
    {"type": "string", "pattern": "^[ab]{1,2}$"},
    {"type": "string", "pattern": "^a.*[é\\n]$", "maxLength": 40},
    {"type": "string", "not": {"enum": ["", "a", "ab"]}},
    {"type": "string", "format": "date"},
    {"enum": ["a", "ab", "red", 1, None]},
    {"const": "a"},
    {"enum": [[1], {"a": 1}, []]},
]
NAMES = [{"maxLength": 1}, {"pattern": "^[ab]{1,7}$"}, {"pattern": "^a"}, {"pattern": "^[a-j][0-9]$"}]


def sometimes(random, chance, **keywords):
    return {name: value for name, value in keywords.items() if random.random() < chance}


def random_schema(random, depth):
    def child():
        return random_schema(random, random.randrange(depth)) if random.random() < 0.95 else {"$ref": "#"}

    if depth == 0:
        return random.choice(SCALARS)
    kind = random.random()
    if kind < 0.15:
        return {"anyOf": [random_schema(random, depth) for _ in range(2)]}
    if kind < 0.6:
        counts = sometimes(random, 0.35, minItems=random.randint(1, 3), maxItems=random.randint(2, 5))
        rare = sometimes(random, 0.15, prefixItems=[child(), child()], contains=random.choice(SCALARS), maxContains=2)
        return {"type": "array", "items": child(), "uniqueItems": random.random() < 0.8} | counts | rare
    names = random.sample(["a", "ab", "b", "name", 'é"'], random.randint(0, 3))
    members = {"properties": {name: child() for name in names}, "required": [n for n in names if random.random() < 0.5]}
    counts = sometimes(random, 0.2, minProperties=random.randint(1, 3), maxProperties=random.randint(1, 4))
    extras = sometimes(random, 0.3, additionalProperties=child(), propertyNames=random.choice(NAMES))
    return {"type": "object"} | members | counts | extras


def walk_schema(seed):
    """Returns whether the schema compiled."""
    random = Random(seed)
    schema = random_schema(random, random.randint(1, 3))
    try:
        grammar = compiler().json_schema(schema, open_objects=seed % 2 == 0)
    except ConstraintError:
        return False
    for spare in (0, 3, 12, 40):
        limit = grammar.min_tokens + spare
        tokens = walk(grammar.matcher(limit), random, limit, jump=random.random() < 0.5)
        assert tokens is not None, schema
        check(schema, tokens)
    for limit in (None, 100_000):
        if (tokens := walk(grammar.matcher(limit), random, 60, jump=random.random() < 0.5)) is not None:
            check(schema, tokens)
    return True


@pytest.mark.parametrize("first", range(0, 100, 10))
def test_walks_end_valid_and_in_time(first):
    assert sum(map(walk_schema, range(first, first + 10))) >= 5
