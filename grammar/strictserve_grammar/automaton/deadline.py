"""Bounds the work for one mask, so that no grammar can stall the caller."""

import time

from strictserve_grammar.errors import TextError

# Processor time, so that a busy machine does not fail honest grammars.
SECONDS = 0.9


class Deadline:
    def __init__(self) -> None:
        self._end = time.thread_time() + SECONDS

    def check(self) -> None:
        if time.thread_time() > self._end:
            cause = f"Finding the tokens that may come next took more than {SECONDS:g} s"
            raise TextError(cause, way_out="Make the grammar less ambiguous, or lower its counts.")
