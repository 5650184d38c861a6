"""Checks and indexes a list of examples once, however many requests bring it."""

import asyncio
import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain

from cachetools import LRUCache

from strictserve.core.admission import current_request
from strictserve.core.calibration import examples_digest
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.features.examples.pool import Example, FixedExamples, NearestExamples, as_turns
from strictserve.validation.examples import ExampleChecker
from strictserve.workers.pool import Overrun
from strictserve.workers.pools import Workers

# Counted in bytes of the examples' JSON. A pool takes about ten times that in memory.
_CACHED_BYTES = 16 << 20
_BYTES_OF_ANY_POOL = 4 << 10
_CHECKED_IN_ONE_CALL = 250
_MAX_NAMED_PROBLEMS = 100


@dataclass(frozen=True)
class Prepared:
    pool: FixedExamples
    digest: str
    """That of the examples in a calibration."""
    size: int


class ExampleStore:
    def __init__(self, workers: Workers) -> None:
        self._workers = workers
        self._prepared = LRUCache[bytes, Prepared](_CACHED_BYTES, getsizeof=lambda prepared: prepared.size)
        self._preparing: dict[bytes, asyncio.Task[Prepared]] = {}

    async def prepare(
        self, schema: Constraint, examples: Sequence[Example], nearest: int | None, cache_salt: str | None
    ) -> Prepared:
        """Raises ApiError, which names every example that breaks the schema."""
        # As with the prefix cache, a quick reply must not tell one user what another has sent.
        owner = [context.api_key_number if (context := current_request.get()) else None, cache_salt]
        key, size = await asyncio.to_thread(_key_and_size, [owner, schema.schema, nearest, examples])
        if prepared := self._prepared.get(key):
            return prepared
        if key not in self._preparing:
            self._preparing[key] = asyncio.create_task(self._prepare(schema, examples, nearest, size))
            self._preparing[key].add_done_callback(lambda task: self._finish(key, task))
        # Other batches may be waiting for the same pool, so one that hangs up does not end the work.
        return await asyncio.shield(self._preparing[key])

    def _finish(self, key: bytes, task: asyncio.Task[Prepared]) -> None:
        del self._preparing[key]
        if not (task.cancelled() or task.exception()) and task.result().size <= _CACHED_BYTES:
            self._prepared[key] = task.result()

    async def _prepare(
        self, schema: Constraint, examples: Sequence[Example], nearest: int | None, size: int
    ) -> Prepared:
        checked = await self._checked(schema, examples)

        def build() -> Prepared:
            pool = NearestExamples(checked, nearest) if nearest else FixedExamples(checked)
            return Prepared(pool, examples_digest(as_turns(examples)), size)

        return await asyncio.to_thread(build)

    async def _checked(self, schema: Constraint, examples: Sequence[Example]) -> list[Example]:
        chunks = []
        for start in range(0, len(examples), _CHECKED_IN_ONE_CALL):
            chunk = [tuple(example) for example in examples[start : start + _CHECKED_IN_ONE_CALL]]
            try:
                chunks.append(await self._workers.validation.call(ExampleChecker, schema.schema, chunk))
            except Overrun as overrun:
                message = f"Checking the examples against the schema {overrun}."
                raise ApiError(message, param="examples", code="invalid_value") from None
        results = list(chain.from_iterable(chunks))
        if problems := {f"examples[{at}].value": each.problem for at, each in enumerate(results) if each.problem}:
            lines = [f"{param} does not follow the schema: {problem}." for param, problem in problems.items()]
            if (unnamed := len(lines) - _MAX_NAMED_PROBLEMS) > 0:
                lines[_MAX_NAMED_PROBLEMS:] = [f"Nor do {unnamed:,} more."]
            raise ApiError("\n".join(lines), param=next(iter(problems)), code="invalid_value")
        return [Example(example.input, result.value) for example, result in zip(examples, results, strict=True)]


def _key_and_size(contents: object) -> tuple[bytes, int]:
    text = json.dumps(contents).encode()
    return hashlib.sha256(text).digest(), len(text) + _BYTES_OF_ANY_POOL
