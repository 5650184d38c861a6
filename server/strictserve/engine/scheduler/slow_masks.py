"""A slow mask makes its own request wait, and not the batch."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from threading import Event
from typing import Any
from weakref import WeakValueDictionary

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutputs
from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.scheduler.grammar import VllmGrammar
from strictserve.engine.scheduler.mask_budget import MaskBudget
from strictserve_grammar.analysis import set_pace

_SHORTEST_TURN, _LONGEST_TURN = 0.005, 0.05
# In case the loop waits for a lock that the thread holds.
_LONGEST_PAUSE = 0.5


class _MaskThread:
    """Takes turns with the loop. Running freely, it would cost the loop 5 ms each time that it let go of the GIL."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1, "slow-masks", initializer=set_pace, initargs=(self._wait_for_turn,))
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
        grammar.prepare()

    def _wait_for_turn(self) -> None:
        self._turn.clear()
        if time.monotonic() > self._turn_ends_at and not self._turn.wait(_LONGEST_PAUSE):
            self._turn_ends_at = time.monotonic() + _LONGEST_TURN


class SlowMaskScheduler(Scheduler):
    """A slow sequence is scheduled only once its mask is prepared.

    It may be in a pass already when it turns slow. Then its sample is dropped, and it is preempted, which is the one
    way to compute a token again that every runner and every kind of cache knows.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._mask_budgets: WeakValueDictionary[str, MaskBudget] = WeakValueDictionary()
        self._mask_thread = _MaskThread()
        self._slow: dict[str, Future[None] | None] = {}  # With the job for the next mask
        self._dropped_ids: set[str] = set()

    def mask_pacing(self, request: Request, ending: GrammarEnding) -> dict[str, Any]:
        """The arguments that put a `VllmGrammar` under this scheduler's care."""
        budget = self._mask_budgets.setdefault(ending.request_key, MaskBudget())
        return {"budget": budget, "on_slow": partial(self._take_over, request.request_id)}

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        for request, grammar in self._slow_requests():
            if not self._is_ready(request, grammar):
                request.next_decode_eligible_step = self.current_step + 2
        output = super().schedule(*args, **kwargs)
        if self._slow and not output.total_num_scheduled_tokens:
            self._mask_thread.give_turn()
        return output

    def after_masks(self) -> None:
        """To be called once a pass has its masks, while it runs."""
        for request, grammar in self._slow_requests():
            if grammar.missed_mask:
                grammar.missed_mask = False
                request.drop_stale_output, request.num_stale_output_tokens = True, request.num_in_flight_tokens
                self._dropped_ids.add(request.request_id)
        if self._slow:
            self._mask_thread.give_turn()

    def update_from_output(self, *args: Any) -> dict[int, EngineCoreOutputs]:
        failed = {request.request_id: request for request, grammar in self._slow_requests() if grammar.failed}
        self.grammar_compile_error_reqs.update(failed)  # vLLM ends these with an error, but leaves the reason out.
        by_client: dict[int, EngineCoreOutputs] = super().update_from_output(*args)
        for outputs in by_client.values() if failed else ():
            for output in outputs.outputs:
                if output.request_id in failed and output.finish_reason is not None:
                    output.stop_reason = failed[output.request_id].stop_reason
        return by_client

    def shutdown(self) -> None:
        self._mask_thread.shutdown()
        super().shutdown()

    def _take_over(self, request_id: str) -> bool:
        """Not while it is alone, and holds nobody up."""
        if len(self.requests) > 1:
            self._slow[request_id] = None
        return request_id in self._slow

    def _slow_requests(self) -> list[tuple[Request, VllmGrammar]]:
        requests = (self.requests[request_id] for request_id in list(self._slow))
        return [(request, request.structured_output_request.grammar) for request in requests]

    def _is_ready(self, request: Request, grammar: VllmGrammar) -> bool:
        request_id = request.request_id
        if grammar.failed or ((job := self._slow[request_id]) and not job.done()):
            return False
        if not grammar.is_prepared:
            if not request.num_in_flight_tokens:
                self._slow[request_id] = self._mask_thread.prepare(grammar)
            return False
        if request_id in self._dropped_ids:
            self.running.remove(request)
            self._preempt_request(request, time.monotonic(), drop_stale_output=True)
            self.prev_step_scheduled_req_ids.discard(request_id)
        if grammar.recover():
            del self._slow[request_id]
        return True

    def _preempt_request(self, request: Request, *args: Any, **kwargs: Any) -> None:
        self._dropped_ids.discard(request.request_id)
        super()._preempt_request(request, *args, **kwargs)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        self._dropped_ids.discard(request.request_id)
        if job := self._slow.pop(request.request_id, None):
            job.cancel()
        return super()._free_request(request, *args, **kwargs)
