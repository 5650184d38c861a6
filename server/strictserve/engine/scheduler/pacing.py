"""Decides from measured times which requests go into the next pass, and whether it is planned while one still runs.

vLLM's asynchronous scheduler plans a request's next token before its last is known. That hides the host's time, but
a jump or a draft needs the last token. So a request either **runs ahead** like that, which suits prose, or **waits**
for each sample. The engine then works in one of two ways, whichever its measurements say is faster:

- **In turn.** Each pass is planned when the last has ended, and takes every request. The device idles in between.
- **Overlapped.** A pass is planned while another runs. The requests that wait form two groups, which alternate.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.request import Request

from strictserve.engine.scheduler.costs import Costs
from strictserve.engine.scheduler.seam import Seam

# The weight that the running averages keep at each pass.
_MEMORY = 0.9
# A request runs ahead after this many steps in a row that gave one token each.
_PLAIN_STEPS = 4
# Where more of all steps than this give one token, requests run ahead from their first step.
_PROSE_SHARE = 0.85
# An idle device is given a first pass of at most this many requests, so that it starts soon.
_FIRST_GROUP = 16
# A burst of requests is admitted over this many passes. Prompts keep the device busy and drafts the host, so passes
# that mix the two leave neither idle.
_ADMITTING_PASSES = 12
# Below the point where arithmetic counts, a drafted token still costs the host about this share of a pass.
_LEAST_TOKEN_SHARE = 0.002
# The host's time for a row includes admitting and ending its request, and reading drafts. A step with no draft takes
# about this share of it.
_PLAIN_STEP_SHARE = 0.25


class DraftPrices(NamedTuple):
    """What a draft gains and costs at the present load."""

    step_seconds: float
    """The engine's time that is saved when one request needs one pass less, and so one draft less."""
    plain_step_seconds: float
    """The same for a request that gets no drafts."""
    token_seconds: float
    """What one more token in a pass costs."""
    host_exposure: float
    """How much of the host's time the device has to wait for, from 0 to 1."""
    least_hits: float
    """The tokens that a draft must be expected to gain for each pass that its request then sits out."""


@dataclass(slots=True)
class _Sums:
    """Over the latest passes, with older ones fading."""

    rows: float = 0.0
    tokens: float = 0.0
    context: float = 0.0
    host_seconds: float = 0.0
    grammar_seconds: float = 0.0
    steps: float = 0.0
    plain_steps: float = 0.0


class Pacing:
    def __init__(self, seam: Seam, costs: Costs, is_async: bool, adapts: bool) -> None:
        """Unless it `adapts`, an asynchronous scheduler always overlaps its passes, as vLLM's own does."""
        self.plain_steps = _PLAIN_STEPS
        self.overlaps = is_async
        self._seam, self._costs, self._adapts = seam, costs, is_async and adapts
        self._sums = _Sums()
        self._launch_seconds = 0.0
        self._waiting: dict[str, Request] = {}  # The requests that wait for each sample
        self._steps_left: dict[str, float] = {}  # How many plain steps each of them needs before it runs ahead
        self._in_flight: list[tuple[int, float | None]] = []  # Each pass's rows, and when an idle device was given it
        self._population = 1

    @property
    def is_pass_in_flight(self) -> bool:
        return bool(self._in_flight)

    # Requests

    def make_wait(self, request: Request, steps: float) -> None:
        """The request waits for each sample until so many steps have given one token each."""
        request_id = request.request_id
        if steps > self._steps_left.get(request_id, 0):
            self._waiting[request_id], self._steps_left[request_id] = request, steps

    def expect_jumps(self, request: Request) -> None:
        """For a request that is new, or whose last step gave several tokens."""
        if self._adapts and self._sums.plain_steps <= _PROSE_SHARE * self._sums.steps:
            self.make_wait(request, self.plain_steps)

    def runs_ahead(self, request: Request) -> bool:
        return self.overlaps and request.request_id not in self._waiting

    def note_step(self, request_id: str, tokens: int) -> None:
        sums = self._sums
        sums.steps += 1
        if tokens > 1:
            if (request := self._seam.request(request_id)) and not request.is_finished():
                self.expect_jumps(request)
            return
        sums.plain_steps += 1
        if (left := self._steps_left.get(request_id)) is not None:
            self._steps_left[request_id] = left - 1
            if left <= 1:
                self.forget(request_id)

    def forget(self, request_id: str) -> None:
        self._waiting.pop(request_id, None)
        self._steps_left.pop(request_id, None)

    # Passes

    def waits_for_pass(self) -> bool:
        """Whether the pass in flight should end before another is planned."""
        if not self._adapts:
            return False
        self._choose()
        running, admissible = self._seam.counts()
        unsampled = sum(request.num_output_placeholders > 0 for request in self._waiting.values())
        return not self.overlaps or running + admissible <= unsampled

    def before_planning(self) -> None:
        """Comes after every other hold, so that a request that cannot run takes no place in a group."""
        if not self._in_flight or not self._adapts:
            self._choose()
        ready = []
        for request in self._waiting.values():
            if request.num_output_placeholders:
                self._seam.hold(request)
            elif request.num_computed_tokens and not self._seam.is_held(request):
                ready.append(request)
        if self._adapts and self.overlaps and self._waiting:
            # Half of those that wait go into this pass, and the other half into the next.
            half = math.ceil(min(len(self._waiting), self._population) / 2)
            group = min(half, max(_FIRST_GROUP, 2 * self._in_flight[0][0] if self._in_flight else 0))
            for request in ready[group:]:
                self._seam.hold(request)
            runners = max(self._population - len(self._waiting), 0)
            admitted = min(max(group - len(ready), 0), max(_FIRST_GROUP, self._population // _ADMITTING_PASSES))
            self._seam.admit_at_most(admitted + runners)

    def note_planned(self, output: SchedulerOutput, context: int, now: float) -> None:
        rows, sums = len(output.num_scheduled_tokens), self._sums
        sums.rows = sums.rows * _MEMORY + rows
        sums.tokens = sums.tokens * _MEMORY + output.total_num_scheduled_tokens
        sums.context = sums.context * _MEMORY + context
        sums.host_seconds *= _MEMORY
        sums.grammar_seconds *= _MEMORY
        sums.steps *= _MEMORY
        sums.plain_steps *= _MEMORY
        self._in_flight.append((rows, None if self._in_flight else now))

    def note_host(self, seconds: float) -> None:
        self._sums.host_seconds += seconds

    def note_grammar(self, seconds: float) -> None:
        """The part of the host's time that went into drafts, masks and jumps."""
        self._sums.grammar_seconds += seconds

    def note_ended(self, device_seconds: float | None, now: float) -> None:
        _, planned_at = self._in_flight.pop(0)
        # A pass that ran alone shows how long the worker takes to launch one and to hand its samples back.
        if device_seconds is not None and planned_at is not None and not self._in_flight:
            launch = min(max(now - planned_at - device_seconds, 0), device_seconds)
            self._launch_seconds += (launch - self._launch_seconds) * (1 - _MEMORY)

    def draft_prices(self) -> DraftPrices:
        cost, runners = self._costs.fitted, max(self._population - len(self._waiting), 0)
        rows = self._overlapped_rows() if self.overlaps else self._population
        tokens, device, host = self._pass_with(rows)
        # Passes vary, so the host holds the device up at times even where it is the quicker of the two on average.
        exposure = host**2 / (host**2 + device**2) if self.overlaps and device else 1
        # Drafts lengthen a pass, so a token's price is its average between this pass and one twice as long.
        slope = (cost.seconds(2 * tokens, 0, 0) - cost.seconds(tokens, 0, 0)) / tokens
        # Each token needs the grammar's work whether or not it is drafted, so a draft saves none of that.
        grammar = self._sums.grammar_seconds / self._sums.rows if self._sums.rows else 0
        device_step, host_step = max(device - slope * tokens, 0) / rows, exposure * max(host / rows - grammar, 0)
        return DraftPrices(
            step_seconds=device_step + host_step,
            plain_step_seconds=device_step + _PLAIN_STEP_SHARE * host_step,
            token_seconds=max(slope, _LEAST_TOKEN_SHARE * cost.seconds(1, 1, 0)),
            host_exposure=exposure,
            least_hits=1 if runners > 1 else 0.25,
        )

    def _choose(self) -> None:
        """Picks the way in which requests make more steps a second."""
        self._population = max(sum(self._seam.counts()), 1)
        if self._adapts:
            in_turn = sum(self._pass_with(self._population)[1:])
            overlapped = max(self._pass_with(rows := self._overlapped_rows())[1:])
            self.overlaps = rows * in_turn >= self._population * overlapped

    def _overlapped_rows(self) -> float:
        """The average rows of a pass, where each request that waits is in every other one."""
        return self._population - min(len(self._waiting), self._population) / 2

    def _pass_with(self, rows: float) -> tuple[float, float, float]:
        """The tokens of a pass with so many rows like the latest ones, its device's time and its host's."""
        sums = self._sums
        scale = rows / sums.rows if sums.rows else 0
        tokens = max(sums.tokens * scale, rows)
        device = self._costs.fitted.seconds(tokens, rows, sums.context * scale)
        return tokens, device, sums.host_seconds * scale + self._launch_seconds
