"""Decides whose call gets a worker next, so that slow calls cannot keep out quick ones."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

SHORT_TURN_SECONDS = 2.0


@dataclass(eq=False)
class Turn:
    caller: str | None
    size: int
    is_slow: bool = False
    """It has had to give way once."""
    began: float = math.inf
    granted: asyncio.Event = field(default_factory=asyncio.Event)


class Turns:
    """One caller gets all the workers but one, and the last of those only briefly while it has other calls waiting.

    The second rule is for a gateway, behind which everyone looks like one caller.
    """

    def __init__(self, workers: int) -> None:
        self._workers = workers
        self._waiting: list[Turn] = []
        self._running: list[Turn] = []

    @asynccontextmanager
    async def take(self, turn: Turn) -> AsyncIterator[None]:
        self._waiting.append(turn)
        self._grant()
        try:
            await turn.granted.wait()
            yield
        finally:
            (self._running if turn.granted.is_set() else self._waiting).remove(turn)
            self._grant()

    def must_give_way(self, turn: Turn) -> bool:
        held = self._held_by(turn.caller)
        return (
            not turn.is_slow
            and time.monotonic() - turn.began > SHORT_TURN_SECONDS
            and 1 < self._share(turn.caller) <= len(held)
            and turn is max(held, key=lambda each: each.began)
            and any(each.caller == turn.caller and not each.is_slow for each in self._waiting)
        )

    def _grant(self) -> None:
        while len(self._running) < self._workers and (allowed := list(filter(self._may_start, self._waiting))):
            turn = min(allowed, key=lambda each: (len(self._held_by(each.caller)), each.is_slow, each.size))
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.granted.set()

    def _may_start(self, turn: Turn) -> bool:
        return len(self._held_by(turn.caller)) < self._share(turn.caller) - turn.is_slow

    def _held_by(self, caller: str | None) -> list[Turn]:
        return [turn for turn in self._running if turn.caller == caller]

    def _share(self, caller: str | None) -> int:
        return self._workers if caller is None else max(1, self._workers - 1)
