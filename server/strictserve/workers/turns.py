"""Decides whose call gets a worker next, so that neither many calls nor slow calls can keep the others out."""

import asyncio
import math
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from strictserve.core.admission import RequestContext

SHORT_TURN_SECONDS = 2.0
# Even the smallest call takes a worker about as long as this many more bytes would.
_BYTES_A_CALL = 1000


@dataclass(eq=False)
class Turn:
    request: RequestContext | None
    size: int
    is_slow: bool = False
    """Whether the call has had to give way once. It never has to again."""
    began: float = math.inf
    place: float = 0
    """Its place in the queue, in bytes. The lowest goes first."""
    granted: asyncio.Event = field(default_factory=asyncio.Event)

    @property
    def caller(self) -> str | None:
        return self.request.caller if self.request else None


class Turns:
    """Three rules share the workers out:

    - One caller may hold all the workers but one, and the caller who holds the fewest goes first.
    - Requests take turns by the sizes of their calls, as in fair queueing on a network link. So a small request passes
      a batch of a thousand inputs, even behind a gateway, where all requests seem to have one caller.
    - When long calls hold every worker that a waiting call could get, the newest of them gives way and starts again
      later. Calls that gave way never get that last worker, which thus stays open to quick calls.
    """

    def __init__(self, workers: int, short_turn_seconds: float = SHORT_TURN_SECONDS) -> None:
        self._workers = workers
        self._short_turn_seconds = short_turn_seconds
        self._waiting: list[Turn] = []
        self._running: list[Turn] = []
        self._served_bytes = 0.0  # What one request would have been served by now, had it always been waiting.

    @asynccontextmanager
    async def take(self, turn: Turn) -> AsyncIterator[None]:
        ahead = [each.place for each in self._waiting if turn.is_slow or each.request is turn.request]
        turn.place = max([self._served_bytes, *ahead]) + turn.size + _BYTES_A_CALL
        self._waiting.append(turn)
        self._grant()
        try:
            await turn.granted.wait()
            yield
        finally:
            (self._running if turn.granted.is_set() else self._waiting).remove(turn)
            self._grant()

    def must_give_way(self, turn: Turn) -> bool:
        if turn.is_slow or time.monotonic() - turn.began <= self._short_turn_seconds:
            return False
        for waiting in self._waiting:
            held = self._held_by(waiting.caller)
            in_its_way = held if len(held) >= self._share(waiting.caller) else self._running
            may_give_way = [each for each in in_its_way if not each.is_slow]
            if not waiting.is_slow and len(in_its_way) > 1 and turn is max(may_give_way, key=_began, default=None):
                return True
        return False

    def _grant(self) -> None:
        while len(self._running) < self._workers and (allowed := list(filter(self._may_start, self._waiting))):
            turn = min(allowed, key=lambda each: (len(self._held_by(each.caller)), each.place))
            self._served_bytes += (turn.size + _BYTES_A_CALL) / len({each.request for each in self._waiting})
            self._waiting.remove(turn)
            self._running.append(turn)
            turn.granted.set()

    def _may_start(self, turn: Turn) -> bool:
        held, share = self._held_by(turn.caller), self._share(turn.caller)
        if turn.is_slow and (_count_slow(held) >= max(1, share - 1) or _count_slow(self._running) >= self._workers - 1):
            return False
        return len(held) < share

    def _held_by(self, caller: str | None) -> list[Turn]:
        return [turn for turn in self._running if turn.caller == caller]

    def _share(self, caller: str | None) -> int:
        return self._workers if caller is None else max(1, self._workers - 1)


def _began(turn: Turn) -> float:
    return turn.began


def _count_slow(turns: list[Turn]) -> int:
    return sum(turn.is_slow for turn in turns)
