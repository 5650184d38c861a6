"""The server's three pools. Work gets a pool of its own only where it must be kept apart from the other work."""

import asyncio

from strictserve.workers.checking import SourceChecker
from strictserve.workers.compiling import SchemaCompiler
from strictserve.workers.pool import Caps, WorkerPool
from strictserve_grammar import Vocabulary

SCHEMA_CAPS = Caps(seconds=10, memory_bytes=1 << 30)
_BULK_CAPS = Caps(seconds=20, memory_bytes=4 << 30)


def grammar_pool(vocabulary: Vocabulary, caps: Caps = SCHEMA_CAPS) -> WorkerPool:
    """For all work on grammars. Its processes are the only ones that pay for a copy of the vocabulary."""
    return WorkerPool("grammar", caps, (vocabulary,), standby=SchemaCompiler)


def validation_pool() -> WorkerPool:
    """For the last check, so that a finished answer never waits while other requests' schemas are compiled."""
    return WorkerPool("validation", SCHEMA_CAPS, standby=SourceChecker)


def bulk_pool() -> WorkerPool:
    """For decoding images and fitting calibrations, which need far more memory or time than a schema may have.

    Native decoders read the callers' files here, away from the processes that build and check grammars.
    """
    return WorkerPool("bulk", _BULK_CAPS)


class Workers:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self.grammar = grammar_pool(vocabulary)
        self.validation = validation_pool()
        self.bulk = bulk_pool()

    async def close(self) -> None:
        await asyncio.gather(self.grammar.close(), self.validation.close(), self.bulk.close())
