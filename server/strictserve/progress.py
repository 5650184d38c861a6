"""Tells the operator what start-up is doing, since some stages are silent for a minute."""

import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_REMINDER_SECONDS = 15


class Progress:
    def __init__(self) -> None:
        self._started = time.monotonic()

    def say(self, text: str) -> None:
        print(f"strictserve [{time.monotonic() - self._started:3.0f} s] {text}", file=sys.stderr, flush=True)

    @contextmanager
    def stage(self, doing: str) -> Iterator[None]:
        done = threading.Event()

        def remind() -> None:
            while not done.wait(_REMINDER_SECONDS):
                self.say(f"still {doing}")

        self.say(doing)
        threading.Thread(target=remind, daemon=True).start()
        try:
            yield
        finally:
            done.set()
