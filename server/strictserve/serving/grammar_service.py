"""Compiles each constraint once, in a process that can be killed, and caches the result within a byte limit."""

import asyncio
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from cachetools import LRUCache

from strictserve.core import metrics
from strictserve.core.constraint_sources import error_code
from strictserve.core.constraints import NO_SOURCE_FITS, Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Prompt
from strictserve.core.value_types import estimate_bytes
from strictserve.workers.compiling import EMBEDDING_KINDS, Compiled, SchemaCompiler
from strictserve.workers.fitting import SourceFitter
from strictserve.workers.pool import Overrun, WorkerPool
from strictserve_grammar import ConstraintError, SourceError
from strictserve_grammar.analysis import Outline

_ENTRY_OVERHEAD_BYTES = 600
_BYTES_A_TOKEN = 40


@dataclass
class _Compilation:
    task: asyncio.Task[Compiled]
    waiters: int = 0


def _key(constraint: Constraint, closing: bool) -> tuple[bytes, bool]:
    return hashlib.sha256(f"{constraint.kind} {constraint.schema}".encode()).digest(), closing


def _size(compiled: Compiled) -> int:
    dumps = len(compiled.grammar) + len(compiled.outline or b"")
    return _ENTRY_OVERHEAD_BYTES + dumps + estimate_bytes(compiled.types) + _BYTES_A_TOKEN * len(compiled.opening)


@contextmanager
def as_refusals(constraint: Constraint) -> Iterator[None]:
    """Turns a grammar worker's refusal or overrun into a 400 that names the constraint."""
    param = constraint.param
    try:
        yield
    except ConstraintError as error:
        raise ApiError(f"{param}: {error}", param=param, code=error_code(constraint.kind)) from None
    except Overrun as overrun:
        message = f"{param}: compiling it {overrun}. Simplify it, or split it over several requests."
        raise ApiError(message, param=param, code="schema_too_costly") from None


class GrammarService:
    def __init__(self, pool: WorkerPool, cache_bytes: int) -> None:
        self._pool = pool
        self._cache: LRUCache[tuple[bytes, bool], Compiled] = LRUCache(cache_bytes, getsizeof=_size)
        self._running: dict[tuple[bytes, bool], _Compilation] = {}

    async def compile(self, constraint: Constraint, closing: bool = False) -> Compiled:
        with as_refusals(constraint):
            return await self._shared(constraint, closing)

    async def with_sources(self, compiled: Compiled, constraint: Constraint, prompt: Prompt) -> Compiled:
        """What holds for this prompt. Raises ApiError if a required verbatim string fits no part of its sources."""
        if not constraint.may_need_sources:
            return compiled
        if prompt.images and not any(text.strip() for text in prompt.source_texts):
            message = f"x-verbatim needs a text to quote from, but {prompt.param} has only images."
            raise ApiError(message, param=prompt.param, code=NO_SOURCE_FITS)
        closing = compiled.min_tokens is not None
        with as_refusals(constraint):
            try:
                fit = await self._pool.call(SourceFitter, compiled.grammar, prompt.source_texts, closing)
            except SourceError as error:
                raise ApiError(f"{prompt.param}: {error}", param=prompt.param, code=NO_SOURCE_FITS) from None
        return replace(compiled, opening=fit[0], min_tokens=fit[1]) if fit else compiled

    async def outline(self, constraint: Constraint | None, closing: bool) -> Outline | None:
        """Where the JSON documents in a template or a tag may stand."""
        if constraint is None or constraint.kind not in EMBEDDING_KINDS:
            return None
        compiled = self._cache.get(_key(constraint, closing)) or await self.compile(constraint, closing)
        with as_refusals(constraint):
            return await asyncio.to_thread(Outline, compiled.outline) if compiled.outline else None

    async def _shared(self, constraint: Constraint, closing: bool) -> Compiled:
        key = _key(constraint, closing)
        is_known = key in self._cache or key in self._running
        (metrics.grammar_cache_hits if is_known else metrics.grammar_cache_misses).inc()
        if key in self._cache:
            return self._cache[key]
        if not is_known:
            self._running[key] = _Compilation(asyncio.create_task(self._compile(key, constraint, closing)))

        compilation = self._running[key]
        compilation.waiters += 1
        try:
            return await asyncio.shield(compilation.task)
        finally:
            compilation.waiters -= 1
            if not compilation.waiters:
                compilation.task.cancel()
                del self._running[key]

    async def _compile(self, key: tuple[bytes, bool], constraint: Constraint, closing: bool) -> Compiled:
        try:
            with metrics.compile_seconds.time():
                compiled: Compiled = await self._pool.call(SchemaCompiler, constraint.schema, closing, constraint.kind)
        finally:
            metrics.compile_peak_memory.set(self._pool.peak_memory_bytes)
        if _size(compiled) <= self._cache.maxsize:
            self._cache[key] = compiled
            metrics.grammar_cache_bytes.set(self._cache.currsize)
        return compiled
