"""The front end's cache and caps, with real compile workers."""

import asyncio
import json

import pytest
from prometheus_client import REGISTRY

from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.serving.grammar_service import GrammarService
from strictserve.workers.pool import Caps
from strictserve.workers.pools import SCHEMA_CAPS, grammar_pool
from strictserve_grammar import Compiler
from tests.support.models import MODEL

SLOW = Constraint(json.dumps({"enum": [f"value {number}" for number in range(10_000)]}), "guided_json")


def constant(number):
    return Constraint(json.dumps({"const": f"value {number}"}), "guided_json")


def metric(name):
    return REGISTRY.get_sample_value(f"strictserve_grammar_cache_{name}")


def with_service(scenario, cache_bytes=1 << 24, caps=SCHEMA_CAPS):
    async def run():
        pool = grammar_pool(Compiler.from_pretrained(MODEL).vocabulary, caps)
        try:
            await scenario(GrammarService(pool, cache_bytes))
        finally:
            await pool.close()

    asyncio.run(run())


def test_the_cache_stays_within_its_bytes_and_keeps_what_is_used():
    async def scenario(service):
        for number in range(1, 40):
            await service.compile(constant(number))
            await service.compile(constant(0))
            assert 0 < metric("bytes") <= 10_000
        misses = metric("misses_total")
        await service.compile(constant(0))
        assert metric("misses_total") == misses
        await service.compile(constant(1))
        assert metric("misses_total") == misses + 1
        assert len((await service.compile(SLOW)).grammar) > 10_000 >= metric("bytes")

    with_service(scenario, cache_bytes=10_000)


def test_one_callers_hang_up_does_not_cancel_anothers_compilation():
    async def scenario(service):
        misses = metric("misses_total")
        leaving, staying = (asyncio.create_task(service.compile(SLOW)) for _ in range(2))
        await asyncio.sleep(0.01)
        leaving.cancel()
        assert (await staying).grammar
        assert metric("misses_total") == misses + 1

    with_service(scenario)


def test_a_schema_that_overruns_is_a_400():
    async def scenario(service):
        with pytest.raises(ApiError, match="takes more than") as caught:
            await service.compile(SLOW, closing=True)
        assert (caught.value.status, caught.value.code) == (400, "schema_too_costly")

    with_service(scenario, caps=Caps(seconds=0, memory_bytes=1 << 30))
