"""Bounds the work of one call to a matcher, so that no grammar can stall its caller."""

import gc
import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from threading import local

from strictserve_grammar.base.errors import TextError

# The limit where no pace is set. It is processor time, so that a busy machine does not fail honest grammars.
SECONDS = 0.9
# Processor time takes a system call to read, so work reads it only this often.
TICK_SECONDS = 0.001


class _Collections(local):
    began = 0.0
    seconds = 0.0


_collections = _Collections()


def working_seconds() -> float:
    """The thread's processor time, less its garbage collections, which can take a second and are not its doing."""
    return time.thread_time() - _collections.seconds


def _time_collection(phase: str, facts: dict[str, int]) -> None:
    if not facts["generation"]:
        return  # These are short and many.
    if phase == "start":
        _collections.began = time.thread_time()
    else:
        _collections.seconds += time.thread_time() - _collections.began


gc.callbacks.append(_time_collection)


class _Work(local):
    next_tick = math.inf
    """On the monotonic clock. It is infinite where nothing is checked."""
    began: float | None = None
    """The processor time at the first tick."""
    pace: Callable[[], None] | None = None


_work = _Work()


def set_pace(pace: Callable[[], None] | None) -> None:
    """This thread's checked work calls `pace` at each tick. It may wait, or raise: a matcher then stays as it was.

    Whoever sets a pace also sets the limit, so `SECONDS` does not apply under one.
    """
    _work.pace = pace


def start() -> bool:
    """False within another deadline, which then holds. Otherwise `stop` must follow."""
    if _work.next_tick != math.inf:
        return False
    _work.next_tick, _work.began = time.monotonic() + TICK_SECONDS, None
    return True


def stop() -> None:
    _work.next_tick = math.inf


@contextmanager
def unchecked() -> Iterator[None]:
    """For work that has a bound of its own, and that an error would leave half done."""
    next_tick, _work.next_tick = _work.next_tick, math.inf
    try:
        yield
    finally:
        _work.next_tick = next_tick


def check() -> None:
    if time.monotonic() <= _work.next_tick:
        return
    if _work.pace:
        _work.pace()
    elif _work.began is None:
        _work.began = working_seconds()
    elif working_seconds() - _work.began > SECONDS:
        cause = f"Finding the tokens that may come next took more than {SECONDS:g} s"
        raise TextError(cause, hint="Make the grammar less ambiguous, or lower its counts.")
    _work.next_tick = time.monotonic() + TICK_SECONDS
