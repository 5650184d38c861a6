"""Tells the operator what start-up is doing, since some stages are silent for a minute."""

import logging
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

logger = logging.getLogger(__name__)

_REMINDER_SECONDS = 15


class Progress:
    def __init__(self) -> None:
        self._started = time.monotonic()

    def say(self, text: str) -> None:
        logger.info("[%3.0f s] %s", time.monotonic() - self._started, text)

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
