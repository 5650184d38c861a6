"""Bounds the work of one call to a matcher, so that no grammar can stall its caller."""

import gc
import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from threading import local

from strictserve_grammar.base.errors import TextError

# Processor time, so that a busy machine does not fail honest grammars.
SECONDS = 0.9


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


class _Ends(local):
    processor = math.inf
    wall = math.inf
    """It comes no later than the other, and its clock is quicker to read."""


_ends = _Ends()


@contextmanager
def running() -> Iterator[None]:
    """Within another deadline, that one holds."""
    outer = _ends.processor, _ends.wall
    if _ends.processor == math.inf:
        _ends.processor, _ends.wall = working_seconds() + SECONDS, time.monotonic() + SECONDS
    try:
        yield
    finally:
        _ends.processor, _ends.wall = outer


@contextmanager
def unchecked() -> Iterator[None]:
    """For work that has a bound of its own, and that an error would leave half done."""
    wall, _ends.wall = _ends.wall, math.inf
    try:
        yield
    finally:
        _ends.wall = wall


def check() -> None:
    if time.monotonic() > _ends.wall and working_seconds() > _ends.processor:
        cause = f"Finding the tokens that may come next took more than {SECONDS:g} s"
        raise TextError(cause, hint="Make the grammar less ambiguous, or lower its counts.")
