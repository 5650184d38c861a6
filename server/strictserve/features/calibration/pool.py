"""Fitting can take a minute, so the server does it in a process that it can kill."""

import operator
from collections.abc import Callable
from typing import Any

from strictserve.workers.pool import Caps, WorkerPool

FITTING_CAPS = Caps(seconds=120, memory_bytes=2 << 30)


def fitting_pool() -> WorkerPool:
    """Its `call` takes a function and that function's arguments."""
    return WorkerPool(_fitter, (), FITTING_CAPS, most=2)


def _fitter() -> Callable[..., Any]:
    return operator.call
