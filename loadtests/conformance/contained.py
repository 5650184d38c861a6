"""Runs jobs in a child process, so that an engine that hangs, crashes or eats memory costs only that job."""

import multiprocessing
import os
import resource
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Generic, TypeVar

import psutil

Job = TypeVar("Job")
Result = TypeVar("Result")

_EXTRA_MEMORY = 2 * 2**30
_FORK = multiprocessing.get_context("fork")


class CrashError(Exception):
    pass


class Contained(Generic[Job, Result]):
    """The child is forked, so it starts at once with all that `work` has prepared."""

    def __init__(self, work: Callable[[Job], Result]) -> None:
        self._work = work
        self._start()

    def run(self, job: Job, seconds: float) -> Result:
        """Raises TimeoutError or CrashError, and is then ready for the next job."""
        self._pipe.send(job)
        try:
            if not self._pipe.poll(seconds):
                raise TimeoutError
            result = self._pipe.recv()
        except (TimeoutError, EOFError, ConnectionError) as error:
            self.close()
            self._start()
            raise (error if isinstance(error, TimeoutError) else CrashError("the process died")) from None
        if isinstance(result, CrashError):
            raise result
        return result

    def close(self) -> None:
        self._child.kill()
        self._child.join()
        self._pipe.close()

    def _start(self) -> None:
        self._pipe, theirs = _FORK.Pipe()
        self._child = _FORK.Process(target=self._serve, args=(theirs,), daemon=True)
        self._child.start()
        theirs.close()

    def _serve(self, pipe: Connection) -> None:
        self._pipe.close()
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # xgrammar warns of every keyword that it drops.
        limit = psutil.Process().memory_info().vms + _EXTRA_MEMORY
        resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
        while True:
            job = pipe.recv()
            try:
                pipe.send(self._work(job))
            except Exception as error:
                pipe.send(CrashError(repr(error)))
