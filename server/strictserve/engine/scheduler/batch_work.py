"""The requests of batches give way to online requests.

On any device an online request is admitted first, and takes a batch's slot or KV blocks if none are free. On a CPU
that is not enough, because each row makes a pass slower. There a batch also sits out while online requests run, and
its own passes are kept short, since an online request that arrives has to wait for the end of one.
"""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

from vllm.v1.request import Request, RequestStatus

from strictserve.engine.scheduler.seam import Seam

# An online request that is passed over in this many steps lacks KV blocks or room for its adapter.
_BLOCKED_STEPS = 3
# A batch that sits out still gets a pass after this many times the length of its last, so it never stalls.
_PATIENCE = 10
_LONGEST_PAUSE_SECONDS = 30
# Scoring, for one, sends its next request to the engine just after the last has ended.
_LINGER_SECONDS = 0.05
# Short passes cost some throughput, so they are shortest only while online requests keep coming.
_RECENT_SECONDS = 3
_PASS_TOKENS, _PASS_TOKENS_AFTER_ONLINE = 384, 96


class BatchWork:
    def __init__(self, seam: Seam, requests: Mapping[str, Request], is_on_cpu: bool) -> None:
        self.sits_out = is_on_cpu
        self.clock = time.monotonic
        self._seam = seam
        self._requests = requests
        self._ids: set[str] = set()
        self._online_at = -math.inf
        self._turn_began: float | None = None
        self._next_turn = 0.0
        self._first_waiting: str | None = None
        self._steps_waited = 0

    def add(self, request: Request) -> None:
        self._ids.add(request.request_id)
        self._seam.give_lowest_priority(request)

    def forget(self, request_id: str) -> None:
        self._ids.discard(request_id)
        if not self._ids:
            self._turn_began = None

    @contextmanager
    def giving_way(self) -> Iterator[None]:
        """The next pass is planned inside this block."""
        if not self._ids:
            yield
            return
        has_online = len(self._requests) > len(self._ids)
        needs_room = has_online and self._put_online_first()
        is_paused, most_tokens = self._pace(has_online) if self.sits_out else (False, None)
        running, waiting = self._seam.queues()
        held = self._of_batches(running) if is_paused else []
        unadmitted = self._of_batches(list(waiting)) if is_paused or needs_room else []
        with self._seam.planning_without(held, unadmitted, most_tokens):
            yield

    def _put_online_first(self) -> bool:
        """Returns whether an online request is short of room, which a batch then gives up one request at a time."""
        self._seam.move_to_back(self._ids)
        running, waiting = self._seam.queues()
        first = next(iter(waiting), None)
        if first is None or first.request_id in self._ids:
            return False
        is_ready = first.status in (RequestStatus.WAITING, RequestStatus.PREEMPTED)
        # A long online prompt takes all of a pass's tokens, and preempting a batch would not help against that.
        is_passed_over = is_ready and not any(
            each.is_prefill_chunk for each in running if each.request_id not in self._ids
        )
        is_same = first.request_id == self._first_waiting
        self._first_waiting = first.request_id
        self._steps_waited = self._steps_waited + 1 if is_same and is_passed_over else 0
        if self._seam.has_free_slot() and self._steps_waited < _BLOCKED_STEPS:
            return False
        if running and (youngest := running[-1]).request_id in self._ids:
            if youngest.num_in_flight_tokens:
                self._seam.hold(youngest)  # Its pass ends first, so that no sample is lost.
            else:
                self._seam.preempt(youngest)
        return True

    def _pace(self, has_online: bool) -> tuple[bool, int | None]:
        """Whether batches sit out the next pass, and otherwise how many tokens that pass may have."""
        now = self.clock()
        if has_online:
            self._online_at = now
        if self._turn_began is not None:
            self._next_turn = now + min(_PATIENCE * (now - self._turn_began), _LONGEST_PAUSE_SECONDS)
        is_paused = now < min(self._online_at + _LINGER_SECONDS, self._next_turn)
        self._turn_began = None if is_paused else now
        if is_paused:
            return True, None
        return False, _PASS_TOKENS_AFTER_ONLINE if now < self._online_at + _RECENT_SECONDS else _PASS_TOKENS

    def _of_batches(self, requests: Sequence[Request]) -> list[Request]:
        return [request for request in requests if request.request_id in self._ids]
