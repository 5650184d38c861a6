"""Large schemas are served beside small ones, and those past the limits are refused."""

import functools
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.calls import CHAT, PET, answer, chat_body, closed, document, refusal


def optional(properties):
    return {"type": "object", "properties": properties, "additionalProperties": False}


LARGE = {
    "enum": {"enum": [f"product-{number}" for number in range(10_000)]},
    "optional keys": optional({f"key_{number}": {"type": "boolean"} for number in range(500)}),
    "lengths": optional({f"text_{length}": {"type": "string", "maxLength": length} for length in range(1, 301)}),
    "maxLength": closed(text={"type": "string", "maxLength": 100_000}),
    "maxItems": {"type": "array", "items": {"type": "integer"}, "maxItems": 10_000},
    "depth": functools.reduce(lambda inner, _: closed(a=inner), range(20), {"type": "boolean"}),
}


def test_large_schemas_are_served_beside_a_small_one(http):
    def send(schema):
        body = chat_body(schema, max_tokens=90 if schema is LARGE["depth"] else 20, close_on_limit=True)
        return document(answer(http.post(CHAT, json=body))["choices"][0], schema)

    with ThreadPoolExecutor(len(LARGE) + 1) as threads:
        assert len(list(threads.map(send, [*LARGE.values(), PET]))) == len(LARGE) + 1


@pytest.mark.parametrize(
    ("schema", "cause"),
    [
        ({"enum": list(range(300_000))}, "enum"),
        ({"description": "x" * 7_000_000}, "bytes"),
    ],
    ids=["enum", "size"],
)
def test_a_schema_past_the_limits_is_refused(http, schema, cause):
    error = refusal(http.post(CHAT, json=chat_body(schema)))
    assert error["code"] == "invalid_schema"
    assert cause in error["message"]
