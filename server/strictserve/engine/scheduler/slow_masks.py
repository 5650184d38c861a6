"""A slow mask makes its own request wait, and not the batch."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any
from weakref import WeakValueDictionary

from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.scheduler.grammar import VllmGrammar
from strictserve.engine.scheduler.mask_budget import MaskBudget
from strictserve.engine.scheduler.seam import Seam, grammar_of

_SHORTEST_TURN, _LONGEST_TURN = 0.005, 0.05
# In case the loop waits for a lock that the thread holds.
_LONGEST_PAUSE = 0.5


class _MaskThread:
    """Takes turns with the loop. Running freely, it would cost the loop 5 ms each time that it let go of the GIL."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "slow-masks")
        self._turn, self._done = Event(), Event()
        self._turn_ends_at = self._last_turn_at = 0.0
        self._last: Future[None] | None = None

    def prepare(self, grammar: VllmGrammar) -> Future[None]:
        self._last = self._executor.submit(self._prepare, grammar)
        self._last.add_done_callback(lambda job: self._done.set() if job is self._last else None)
        return self._last

    def give_turn(self) -> None:
        """For half as long as a step takes, which a pass under way hides."""
        now = time.monotonic()
        seconds = min(max((now - self._last_turn_at) / 2, _SHORTEST_TURN), _LONGEST_TURN)
        self._last_turn_at, self._turn_ends_at = now, now + seconds
        self._done.clear()
        self._turn.set()
        if self._last and not self._last.done():
            self._done.wait(seconds)

    def shutdown(self) -> None:
        self._turn_ends_at = float("inf")
        self._turn.set()
        self._executor.shutdown(wait=False, cancel_futures=True)

    def _prepare(self, grammar: VllmGrammar) -> None:
        self._wait_for_turn()
        grammar.prepare(self._wait_for_turn)

    def _wait_for_turn(self) -> None:
        self._turn.clear()
        if time.monotonic() > self._turn_ends_at and not self._turn.wait(_LONGEST_PAUSE):
            self._turn_ends_at = time.monotonic() + _LONGEST_TURN


class SlowMasks:
    """A slow sequence is scheduled only once its mask is prepared.

    It may be in a pass already when it turns slow. Then its sample is dropped, and it is preempted, which is the one
    way to compute a token again that every runner and every kind of cache knows.
    """

    def __init__(self, seam: Seam, requests: dict[str, Request]) -> None:
        self._seam, self._requests = seam, requests
        self._budgets: WeakValueDictionary[str, MaskBudget] = WeakValueDictionary()
        self._thread = _MaskThread()
        self._slow: dict[str, Future[None] | None] = {}  # With the job for the next mask
        self._dropped: dict[str, int] = {}  # With the number of times that the request had been preempted

    def __len__(self) -> int:
        return len(self._slow)

    def supervision(self, request: Request, ending: GrammarEnding) -> dict[str, Any]:
        """The arguments that put a `VllmGrammar` under this object's care."""
        budget = self._budgets.setdefault(ending.request_key, MaskBudget())
        return {"budget": budget, "on_slow": partial(self._take_over, request.request_id)}

    def hold_unprepared(self) -> None:
        """Before a pass is planned."""
        for request, grammar in self._slow_requests():
            if not self._is_ready(request, grammar):
                self._seam.hold(request)

    def drop_unmasked(self) -> None:
        """Once a pass has its masks."""
        for request, grammar in self._slow_requests():
            if grammar.missed_mask:
                grammar.missed_mask = False
                self._seam.drop_sample(request)
                self._dropped[request.request_id] = request.num_preemptions

    def fail_exceeded(self) -> None:
        """Before a pass's output is read."""
        self._seam.fail(request.request_id for request, grammar in self._slow_requests() if grammar.failed)

    def give_turn(self) -> None:
        """Lets the thread work, while the loop has nothing else to do."""
        if self._slow:
            self._thread.give_turn()

    def forget(self, request_id: str) -> None:
        self._dropped.pop(request_id, None)
        if job := self._slow.pop(request_id, None):
            job.cancel()

    def shutdown(self) -> None:
        self._thread.shutdown()

    def _take_over(self, request_id: str) -> bool:
        """A sequence that is alone in the engine holds nobody up, so its masks stay in the loop."""
        if len(self._requests) > 1 and request_id in self._requests:
            self._slow[request_id] = None
        return request_id in self._slow

    def _slow_requests(self) -> list[tuple[Request, VllmGrammar]]:
        requests = [self._requests[request_id] for request_id in self._slow]
        return [(request, grammar) for request in requests if (grammar := grammar_of(request))]

    def _is_ready(self, request: Request, grammar: VllmGrammar) -> bool:
        request_id = request.request_id
        if grammar.failed or ((job := self._slow[request_id]) and not job.done()):
            return False
        if not grammar.is_prepared:
            if not request.num_in_flight_tokens:
                self._slow[request_id] = self._thread.prepare(grammar)
            return False
        if self._dropped.pop(request_id, None) == request.num_preemptions:
            self._seam.preempt(request)
        if grammar.recover():
            del self._slow[request_id]
        return True
