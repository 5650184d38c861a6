"""One worker process, as its pool sees it."""

import asyncio
import contextlib
import pickle
import signal
from typing import Any

import psutil

from strictserve.workers.worker import HEADER


class WorkerLost(Exception):
    """A worker died during a call, or none could be started."""


class WorkerCrashed(WorkerLost):
    """It died of a segmentation fault, as it does when a call overflows its stack."""


class WorkerHandle:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self.usage = psutil.Process(process.pid)

    async def exchange(self, message: bytes) -> Any:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout
        try:
            stdin.write(HEADER.pack(len(message)) + message)
            await stdin.drain()
            (length,) = HEADER.unpack(await stdout.readexactly(HEADER.size))
            return pickle.loads(await stdout.readexactly(length))
        except (asyncio.IncompleteReadError, ConnectionError, RuntimeError) as error:
            if isinstance(error, asyncio.IncompleteReadError) and await self.process.wait() == -signal.SIGSEGV:
                raise WorkerCrashed("its worker process crashed") from error
            raise WorkerLost("its worker process died") from error

    def resident_bytes(self) -> int:
        try:
            return self.usage.memory_info().rss
        except psutil.NoSuchProcess:
            return 0

    def processor_seconds(self) -> float:
        try:
            times = self.usage.cpu_times()
        except psutil.NoSuchProcess:
            return 0
        return times.user + times.system

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()
