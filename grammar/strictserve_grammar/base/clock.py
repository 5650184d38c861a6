"""A thread's processor time, less its garbage collections.

One of those can take a second in a large process, and is no fault of the grammar that it happens to interrupt.
"""

import gc
import time
from threading import local


class _Collections(local):
    began = 0.0
    seconds = 0.0


_collections = _Collections()


def working_seconds() -> float:
    return time.thread_time() - _collections.seconds


def _time_collection(phase: str, facts: dict[str, int]) -> None:
    if not facts["generation"]:
        return  # These are short and many.
    if phase == "start":
        _collections.began = time.thread_time()
    else:
        _collections.seconds += time.thread_time() - _collections.began


gc.callbacks.append(_time_collection)
