"""The watchdog, with real processes in the place of workers."""

import asyncio
import multiprocessing
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from strictserve.engine import watchdog


def stalls_seen(worker_code, silent_seconds):
    """Whether it was stalled at the end of a silent step, and after the step."""

    async def watch(worker):
        step_done = asyncio.Event()
        dog = watchdog.Watchdog(step_done.wait, [psutil.Process(worker.pid)])
        task = asyncio.create_task(dog.run())
        seen = []
        for _ in range(10):
            await asyncio.sleep(silent_seconds / 10)
            seen.append(dog.is_stalled)
        step_done.set()
        await asyncio.sleep(0.2)
        task.cancel()
        return any(seen), dog.is_stalled

    with subprocess.Popen([sys.executable, "-S", "-c", worker_code]) as worker:
        try:
            return asyncio.run(watch(worker))
        finally:
            worker.kill()


def test_a_step_that_never_ends_is_a_stall_and_a_long_pass_is_not(monkeypatch):
    monkeypatch.setattr(watchdog, "STALL_SECONDS", 1)
    monkeypatch.setattr(watchdog, "_LEAST_BUSY_SHARE", 0.015)
    assert stalls_seen("import time; time.sleep(60)", 2) == (True, False)
    assert stalls_seen("import time\nwhile time.process_time() < 10: pass", 2) == (False, False)


@pytest.mark.parametrize(
    ("ending", "cause"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL) or time.sleep(9), "EngineCore was ended by SIGKILL"),
        (lambda: os._exit(3), "EngineCore exited with status 3"),
    ],
)
def test_a_death_is_named(ending, cause):
    process = multiprocessing.get_context("fork").Process(target=ending, name="EngineCore")
    process.start()
    process.join()
    assert watchdog.cause_of_death([process]).startswith(cause)
