"""One worker process, as its pool sees it."""

import asyncio
import contextlib
import pickle
import signal
import sys
from typing import Any, Self

import psutil

from strictserve.core.errors import ApiError
from strictserve.workers.worker import HEADER, Handler

# A process gets these signals from its own code, where SIGKILL and SIGTERM come from outside.
_CRASHES = (-signal.SIGSEGV, -signal.SIGBUS, -signal.SIGABRT)


class WorkerLost(ApiError):
    """A worker died during a call, or none could be started. The request fails, and its client may send it again."""

    def __init__(self, cause: str, has_crashed: bool = False) -> None:
        super().__init__(f"The request was not finished: {cause}.", code="worker_lost", status=503)
        self.cause = cause
        self.has_crashed = has_crashed


class WorkerHandle:
    def __init__(self, process: asyncio.subprocess.Process) -> None:
        self.process = process
        self._prepared: set[Handler] = set()
        self._pipes = asyncio.Lock()
        self._usage: psutil.Process | None = None
        with contextlib.suppress(psutil.NoSuchProcess):
            self._usage = psutil.Process(process.pid)

    @classmethod
    async def start(cls, pool_name: str) -> Self:
        pipe = asyncio.subprocess.PIPE
        # The worker does not read the pool's name, which is there for `ps`.
        command = (sys.executable, "-P", "-m", "strictserve.workers.worker", pool_name)
        return cls(await asyncio.create_subprocess_exec(*command, stdin=pipe, stdout=pipe))

    async def prepare(self, handler: Handler) -> None:
        """Has the process import and make a handler, unless it has done so before."""
        if handler not in self._prepared:
            await self.exchange(pickle.dumps((handler, None)))
            self._prepared.add(handler)

    async def exchange(self, message: bytes) -> Any:
        stdin, stdout = self.process.stdin, self.process.stdout
        assert stdin and stdout
        try:
            async with self._pipes:
                stdin.write(HEADER.pack(len(message)) + message)
                await stdin.drain()
                (length,) = HEADER.unpack(await stdout.readexactly(HEADER.size))
                return pickle.loads(await stdout.readexactly(length))
        except asyncio.IncompleteReadError as error:
            raise WorkerLost("its worker process died", await self.process.wait() in _CRASHES) from error
        except (ConnectionError, RuntimeError) as error:
            raise WorkerLost("its worker process died") from error

    def resident_bytes(self) -> int:
        with contextlib.suppress(psutil.NoSuchProcess):
            return self._usage.memory_info().rss if self._usage else 0
        return 0

    def processor_seconds(self) -> float:
        with contextlib.suppress(psutil.NoSuchProcess):
            return sum(self._usage.cpu_times()[:2]) if self._usage else 0
        return 0

    def kill(self) -> None:
        with contextlib.suppress(ProcessLookupError):
            self.process.kill()

    async def discard_reply(self) -> None:
        """Reads a killed process's pipe to its end. Until then, asyncio may not report that the process has exited."""
        assert self.process.stdout
        async with self._pipes:
            await self.process.stdout.read()
