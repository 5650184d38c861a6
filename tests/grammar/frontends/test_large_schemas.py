import threading
from concurrent.futures import ThreadPoolExecutor
from functools import reduce

import pytest

from strictserve_grammar import ConstraintError
from tests.grammar.matchers.walking import compiler
from tests.grammar.support import accepts, default_compiler, record

DEEP = reduce(lambda inner, _: {"a": inner}, range(20), 1)
STRINGS = {f"s{n}": {"type": "string", "maxLength": n + 1} for n in range(300)}
TAGGED = [record(kind={"const": f"k{n}"}, **{f"v{n}": {"type": "integer"}}) for n in range(300)]

LARGE = {
    "an enum of 10,000": ({"enum": [f"value {n}" for n in range(10_000)]}, "value 9999", "value 10000"),
    "10,000 numbers": ({"enum": list(range(0, 30_000, 3))}, 29_997, 29_998),
    "500 optional keys": (
        {"type": "object", "properties": {f"k{n}": {"type": "integer"} for n in range(500)}},
        {"k3": 1, "k499": 2},
        {"k3": "1"},
    ),
    "5,000 required keys": (record(**{f"k{n}": {"type": "null"} for n in range(5000)}), None, {"k0": None}),
    "300 bounded strings": (record(**STRINGS), dict.fromkeys(STRINGS, "a"), dict.fromkeys(STRINGS, "ab")),
    "maxLength 100,000": ({"type": "string", "maxLength": 100_000}, "word " * 200, 1),
    "maxItems 10,000": ({"type": "array", "items": {"type": "null"}, "maxItems": 10_000}, [None] * 500, [1]),
    "depth 20": (reduce(lambda inner, _: record(a=inner), range(20), {"type": "integer"}), DEEP, {"a": DEEP}),
    "a oneOf of 300 tagged objects": ({"oneOf": TAGGED}, {"kind": "k299", "v299": 1}, {"kind": "k299", "v1": 1}),
    "a oneOf of 2,000 constants": ({"oneOf": [{"const": f"c{n}"} for n in range(2000)]}, "c1999", "c2000"),
    "30 conditions on one key": (
        record(kind={"enum": list(range(30))}, size={"type": "integer"})
        | {"allOf": [{"if": record(kind={"const": n}), "then": record(size={"minimum": n})} for n in range(30)]},
        {"kind": 29, "size": 29},
        {"kind": 29, "size": 28},
    ),
}


@pytest.mark.parametrize(("schema", "valid", "invalid"), LARGE.values(), ids=LARGE)
def test_is_served(schema, valid, invalid):
    grammar = default_compiler().json_schema(schema)
    assert valid is None or accepts(grammar, valid)
    assert not accepts(grammar, invalid)


INTEGER = {"type": "integer"}
LINKS = {f"d{n}": {"properties": {"a": {"$ref": f"#/$defs/d{n + 1}"}}, "type": "object"} for n in range(1500)}
CHAINS = {
    "optional properties": (
        {"type": "object", "properties": {f"k{n}": INTEGER for n in range(1350)}},
        {"k7": 1, "k1349": 2},
    ),
    "prefixItems": ({"type": "array", "prefixItems": [INTEGER] * 3000}, [1, 2]),
    "references": ({"$defs": LINKS | {"d1500": INTEGER}, "$ref": "#/$defs/d0"}, {"a": {"a": {}}}),
}


@pytest.mark.parametrize("spelling", ["fixed", "any"])
@pytest.mark.parametrize(("schema", "valid"), CHAINS.values(), ids=CHAINS)
def test_a_long_chain_of_rules_fits_a_small_stack(schema, valid, spelling):
    def serve():
        grammar = compiler().json_schema(schema, spelling=spelling)
        return accepts(grammar, valid, compiler()), grammar.matcher(50).mask().any()

    usual = threading.stack_size(2**20)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert thread.submit(serve).result() == (True, True)
    finally:
        threading.stack_size(usual)


def test_a_chain_past_the_limit_is_refused():
    with pytest.raises(ConstraintError, match="chain of more than 30,000"):
        compiler().json_schema({"type": "array", "prefixItems": [True] * 30_001})
