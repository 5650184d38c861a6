"""A request's examples are checked and indexed once."""

import asyncio
from types import SimpleNamespace

import pytest

from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.features.examples.pool import Example
from strictserve.features.examples.store import ExampleStore

SCHEMA = {"type": "object", "properties": {"brand": {"type": "string", "x-verbatim": True}, "note": {"type": "string"}}}
EXAMPLES = [Example(f"Yogi tea {number}", {"brand": "Yogi"}) for number in range(300)]


class CheckingInPlace:
    def __init__(self):
        self.checked = 0

    async def call(self, handler, schema, examples):
        self.checked += len(examples)
        return handler()(schema, examples)


def prepared(*requests):
    async def run():
        store, schema = ExampleStore(SimpleNamespace(validation=pool)), as_constraint("json_schema", SCHEMA, "schema")
        at_once = await asyncio.gather(*(store.prepare(schema, *request) for request in requests))
        return [*at_once, await store.prepare(schema, *requests[0])]

    pool = CheckingInPlace()
    return asyncio.run(run()), pool.checked


def test_batches_share_one_pool_unless_their_salts_differ():
    (first, second, salted, later), checked = prepared((EXAMPLES, 4, None), (EXAMPLES[:], 4, None), (EXAMPLES, 4, "a"))
    assert first is second is later and salted is not first
    assert checked == 2 * len(EXAMPLES)


def test_the_digest_of_the_examples_is_that_in_a_stored_calibration():
    (one, _), _ = prepared(([Example("Hello", {"team": "a"})], None, None))
    assert one.digest == "7e763c425af7a854"


def test_spaces_are_taken_off_only_where_they_break_the_schema():
    examples = [Example("Yogi tea", {"brand": "Yogi "}), Example("Tea", {"note": " as written "})]
    (one, _), _ = prepared((examples, None, None))
    assert [each.value for each in one.pool.examples] == [{"brand": "Yogi"}, {"note": " as written "}]


def test_all_bad_examples_are_named_with_their_values():
    with pytest.raises(ApiError) as refusal:
        prepared(([Example("Tea", {"brand": "Tazo"}), *EXAMPLES, Example("Tea", {"note": 7})], 4, None))
    assert refusal.value.param == "examples[0].value"
    assert str(refusal.value).splitlines() == [
        'examples[0].value does not follow the schema: /brand is "Tazo", which is not in the text (x-verbatim).',
        'examples[301].value does not follow the schema: /note is 7, which breaks `type`: "string".',
    ]
