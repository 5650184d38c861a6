"""The last check, on answers that a faulty mask could let through."""

import asyncio
import json
from types import SimpleNamespace

import httpx
import pytest
from prometheus_client import REGISTRY

from strictserve.api.app import build_app
from strictserve.api.services import Services
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta
from strictserve.core.settings import Settings
from strictserve.serving.output_validator import OutputValidator
from strictserve.workers.pools import validation_pool
from strictserve_grammar import Compiler
from tests.support.calls import CHAT, PET, chat_body, events, refusal
from tests.support.models import MODEL, tokenizer

DRAFT_4 = "http://json-schema.org/draft-04/schema#"
DRAFT_7 = "http://json-schema.org/draft-07/schema#"
NUMBER = {"definitions": {"number": {"type": "number"}}}
IGNORED_SIBLING = {"$ref": "#/definitions/number", "maximum": 1}
RECURSIVE = {"$schema": DRAFT_7, "multipleOf": 0.01, "items": {"$ref": "#"}}

# A schema, an answer that passes and one that fails.
CASES = [
    (PET, '{"kind": "cat", "age": 3, "indoors": true}', '{"kind": "cat", "age": 31, "indoors": true}'),
    ({}, '{"a": 1}', '{"a": 1'),
    (True, '{"a": 1, "b": 1}', '{"a": 1, "a": 1}'),
    ({}, "1e308", "1e999"),
    ({}, "null", "NaN"),
    ({"format": "date"}, '"2024-02-29"', '"2023-02-29"'),
    ({"format": "date-time"}, '"2024-02-29T10:00:00Z"', '"2024-02-29"'),
    ({"format": "date-time-local"}, '"2024-02-29T10:00:00"', '"2024-02-29T10:00:00Z"'),
    ({"format": "time-local"}, '"19:30:00"', '"19:30:00+02:00"'),
    ({"format": "iri"}, '"http://example.com/é"', '"no scheme"'),
    ({"multipleOf": 0.01}, "0.07", "0.075"),
    (RECURSIVE, "[" * 400 + "0.07" + "]" * 400, "[[0.075]]"),
    ({"pattern": r"^\p{L}+$"}, '"é"', '"é\\n"'),
    ({"pattern": r"^(?P<digit>\d)\Z"}, '"1"', '"1Z"'),
    ({"patternProperties": {r"^\p{Lu}": {}}, "additionalProperties": False}, '{"É": 1}', '{"é": 1}'),
    ({"type": "integer", "nullable": True}, "null", "1.5"),
    ({"items": [{"type": "string"}], "additionalItems": False}, '["a"]', '["a", "b"]'),
    ({"dependencies": {"a": ["b"]}}, '{"a": 1, "b": 1}', '{"a": 1}'),
    ({"minimum": 1, "exclusiveMinimum": True}, "2", "1"),
    ({"$schema": DRAFT_4, "maximum": 1, "exclusiveMaximum": False}, "1", "2"),
    ({"$schema": "https://json-schema.org/draft-07/schema", "items": IGNORED_SIBLING, **NUMBER}, "[5]", '["5"]'),
    ({"exclusiveMaximum": 1}, "0", "1"),
]


def failures():
    return REGISTRY.get_sample_value("strictserve_last_check_failures_total")


def test_wrong_answers_are_errors_and_are_counted():
    async def run():
        pool = validation_pool()
        check = OutputValidator(pool)
        for schema, right, wrong in CASES:
            constraint = Constraint(json.dumps(schema), "guided_json")
            await check.require_valid(constraint, right)
            with pytest.raises(ApiError, match=r"not JSON|breaks") as caught:
                await check.require_valid(constraint, wrong)
            assert (caught.value.status, caught.value.code) == (500, "last_check_failed")
        await pool.close()

    before = failures()
    asyncio.run(run())
    assert failures() - before == len(CASES)


def test_an_invalid_answer_never_ends_with_stop():
    """The engine's pieces are played back, since real masks do not let an invalid answer through."""

    async def generate(job):
        yield Delta('{"kind": ')
        yield Delta('"bird"}', finish_reason="stop")

    async def run():
        engine = SimpleNamespace(
            generate=generate,
            tokenizer=tokenizer(),
            vocabulary=Compiler.from_pretrained(MODEL).vocabulary,
            model_names=[MODEL],
            context_tokens=1000,
            default_max_tokens=None,
            forces_opening=True,
            jumps_forward=True,
            has_priorities=False,
            images=SimpleNamespace(max_images=0, attach=None),
            media_domains=[],
            spelling=None,
        )
        service = Services(engine, Settings())
        async with httpx.AsyncClient(transport=httpx.ASGITransport(build_app(service)), base_url="http://test") as http:
            responses = [await http.post(CHAT, json=chat_body(PET, stream=stream)) for stream in (False, True)]
        await service.close()
        return responses

    whole, streamed = asyncio.run(run())
    assert refusal(whole, 500)["code"] == "last_check_failed"
    *chunks, last = events(streamed)
    assert last["error"]["code"] == "last_check_failed"
    assert [chunk["choices"][0]["finish_reason"] for chunk in chunks] == [None, None]


def test_a_lost_validator_is_a_503_and_no_verdict_on_the_answer():
    async def run():
        pool = validation_pool()
        await pool.close()
        await OutputValidator(pool).check(Constraint("{}", "schema"), "1", ())

    with pytest.raises(ApiError) as caught:
        asyncio.run(run())
    assert (caught.value.status, caught.value.code) == (503, "worker_lost")
