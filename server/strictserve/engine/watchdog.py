"""Tells an engine that has stopped stepping from one that is in a long pass, and says why one has died."""

import asyncio
import logging
import multiprocessing.connection
import signal
import threading
import time
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from multiprocessing.process import BaseProcess

import psutil

logger = logging.getLogger(__name__)

STALL_SECONDS = 30.0
_PROBES_A_STALL = 30
# A worker that only waits takes a fiftieth of a core.
_LEAST_BUSY_SHARE = 0.1
_HINTS = {signal.SIGKILL: ", which is what the kernel sends when memory runs out"}


class Watchdog:
    """The engine answers a probe between two steps. A step reads only a chunk of a prompt, which on a GPU is quick.

    On a CPU one step can take minutes, so there the processor time of the `workers` counts as progress too.
    """

    def __init__(self, probe: Callable[[], Awaitable[object]], workers: Iterable[psutil.Process]) -> None:
        self.is_stalled = False
        self._probe, self._workers = probe, list(workers)

    async def run(self) -> None:
        """Until the probe fails."""
        while True:
            probe = asyncio.ensure_future(self._probe())
            try:
                await self._wait_for(probe)
            finally:
                probe.cancel()
            if probe.exception():
                return
            self._note(is_stalled=False)
            await asyncio.sleep(STALL_SECONDS / _PROBES_A_STALL)

    async def _wait_for(self, probe: asyncio.Future[object]) -> None:
        progress_at, worked = time.monotonic(), self._worked_seconds()
        while not (await asyncio.wait([probe], timeout=STALL_SECONDS / _PROBES_A_STALL))[0]:
            if (now_worked := self._worked_seconds()) - worked > _LEAST_BUSY_SHARE * STALL_SECONDS:
                progress_at, worked = time.monotonic(), now_worked
            self._note(is_stalled=time.monotonic() - progress_at > STALL_SECONDS)

    def _note(self, is_stalled: bool) -> None:
        if is_stalled and not self.is_stalled:
            logger.error("The engine has made no step for %g s.", STALL_SECONDS)
        elif self.is_stalled and not is_stalled:
            logger.warning("The engine is stepping again.")
        self.is_stalled = is_stalled

    def _worked_seconds(self) -> float:
        """Of the worker that has done least, since a pass needs them all."""
        with suppress(psutil.NoSuchProcess):
            return min((sum(worker.cpu_times()[:2]) for worker in self._workers), default=0)
        return 0


def workers_of(cores: Iterable[BaseProcess]) -> list[psutil.Process]:
    """The processes that run the passes: a core's children, or the core itself if it has none."""
    workers = []
    for core in (psutil.Process(core.pid) for core in cores):
        workers += [child for child in core.children() if "Worker" in " ".join(child.cmdline())] or [core]
    return workers


def report_worker_deaths() -> None:
    """In the engine's core, whose children the workers are. vLLM would give only a number, or None."""

    def wait(workers: list[BaseProcess]) -> None:
        ended = multiprocessing.connection.wait([worker.sentinel for worker in workers])
        for worker in (worker for worker in workers if worker.sentinel in ended):
            worker.join(1)
            if worker.exitcode not in (None, 0, -signal.SIGTERM):
                logger.error("A worker died: %s.", cause_of_death([worker]))

    if workers := multiprocessing.active_children():
        threading.Thread(target=wait, args=(workers,), name="worker-deaths", daemon=True).start()


def cause_of_death(processes: Iterable[BaseProcess]) -> str:
    causes = []
    for process in processes:
        process.join(1)  # Its pipes close a moment before it can be reaped.
        if (status := process.exitcode) and status < 0:
            killer = signal.Signals(-status)
            causes.append(
                f"{process.name} was ended by {killer.name} ({signal.strsignal(killer)}){_HINTS.get(killer, '')}"
            )
        elif status is not None:
            causes.append(f"{process.name} exited with status {status}, and its last words are above")
    return "; ".join(causes) or "its last words are above"
