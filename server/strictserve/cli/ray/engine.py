"""The real engine and routes inside the calling process, with no HTTP."""

import asyncio
import json
import logging
import math
import os
import threading
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import httpx
import uvloop

from strictserve.cli.batch.inputs import Line, batches
from strictserve.cli.batch.pacing import Pace
from strictserve.cli.batch.sender import Entry, Sender
from strictserve.core.admission import RequestContext
from strictserve.core.errors import StartError
from strictserve.core.settings import Settings
from strictserve.core.tasks import all_or_none
from strictserve.engine.environment import prepare_environment

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

logger = logging.getLogger(__name__)

# No restart or queue can be waited out here. A failure that lasts this long is left to Ray.
_MAX_WAIT_SECONDS = 300


class InProcessEngine:
    """Runs its event loop in a thread of its own, so that calls from several threads share the engine's batches."""

    def __init__(self, flags: Sequence[str], settings: Settings, task: dict[str, Any], batch_size: int) -> None:
        self._batch_size = batch_size
        engine = _start_engine(list(flags), settings)
        self._loop = uvloop.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()
        self._sender = asyncio.run_coroutine_threadsafe(self._open(engine, settings, task), self._loop).result()

    def extract(self, lines: Sequence[Line]) -> list[Entry]:
        """One entry for each line. Raises StartError for a fault of the whole task, such as an invalid schema."""
        sending = all_or_none(map(self._sender.send, batches(lines, self._batch_size)))
        try:
            answers = asyncio.run_coroutine_threadsafe(sending, self._loop).result()
        except StartError as error:
            raise StartError(str(error)) from None  # Ray must pickle it, which a subclass may not allow.
        return [entry for entries in answers for entry in entries]

    async def _open(self, engine: "Engine", settings: Settings, task: dict[str, Any]) -> Sender:
        from strictserve.api.app import build_app
        from strictserve.api.in_process import post
        from strictserve.api.services import Services

        app = build_app(Services(engine, settings))
        await engine.load_adapters()
        self._watching = [asyncio.create_task(each) for each in (engine.watchdog.run(), _exit_with(engine))]

        async def post_extraction(body: dict[str, Any]) -> httpx.Response:
            # A misspelt option must stop the job, and not be ignored for a million rows.
            reply = await post(app, "/v1/extractions", json.dumps(body).encode(), RequestContext(strict_fields=True))
            return httpx.Response(reply.status, content=reply.body)

        # The engine has no other caller, so it always gets enough to fill its sequences and to refill them at once.
        in_flight = max(4, math.ceil(2 * engine.max_sequences / self._batch_size))
        return Sender("", None, task, Pace(in_flight, in_flight), _MAX_WAIT_SECONDS, post_extraction)


def _start_engine(flags: list[str], settings: Settings) -> "Engine":
    # Ray sets OMP_NUM_THREADS to the actor's share of the cores, but vLLM would bind every engine to all of them.
    if os.environ.get("OMP_NUM_THREADS") != str(len(os.sched_getaffinity(0))):
        os.environ.setdefault("VLLM_CPU_OMP_THREADS_BIND", "nobind")
    prepare_environment()
    from strictserve.engine.client import Engine
    from strictserve.engine.config import configure

    try:
        return Engine(configure(flags, settings))
    except SystemExit:  # From vLLM's parser, which has printed the cause.
        raise StartError(f"the engine does not take the flags {' '.join(flags[1:])}.") from None


async def _exit_with(engine: "Engine") -> None:
    """Ray starts an actor again when its process ends, and sends its batches again."""
    while not (engine.is_dead or engine.watchdog.is_stalled):
        await asyncio.sleep(1)
    logger.error("The engine has %s, so its actor ends.", "died" if engine.is_dead else "stalled")
    os._exit(1)
