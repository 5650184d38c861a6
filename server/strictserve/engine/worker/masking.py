"""vLLM's worker, with our masks, jumps and drafts, for both of its model runners."""

import time
from collections import defaultdict
from itertools import starmap
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu_worker import Worker

from strictserve.engine.messages import HookedSchedulerOutput, PassReport, TimedGrammarOutput
from strictserve.engine.worker.float32_head import use_float32_head
from strictserve.engine.worker.hidden_states import HiddenStates, Row
from strictserve.engine.worker.reports import ReportingMasker, with_report
from strictserve.engine.worker.runners import hooks_for


class MaskingWorker(Worker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        use_float32_head(self.model_runner.model)
        self._masker = ReportingMasker(self.device)
        self._hooks = hooks_for(self.vllm_config)(self.model_runner, self._masker)
        self._hidden_states = HiddenStates(self.model_runner, self._hooks.last_batch)
        self._counts: defaultdict[str, float] = defaultdict(int)
        self._pass_ended_at = 0.0

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        if not isinstance(scheduler_output, HookedSchedulerOutput):  # vLLM's own warm-up sends the plain kind.
            scheduler_output = HookedSchedulerOutput(**vars(scheduler_output))
        started = self._device_time()
        with self._hooks.running(scheduler_output):
            output = super().execute_model(scheduler_output)
        self._hidden_states.record(scheduler_output)
        self._counts["forward_passes"] += scheduler_output.total_num_scheduled_tokens > 0
        self._pass_ended_at, self._forward = time.monotonic(), (started, self._device_time())
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        if isinstance(grammar_output, TimedGrammarOutput):
            self._masker.measures = grammar_output.measures
            masks = len(grammar_output.grammar_bitmask)
            self._counts["masks"] += masks
            self._counts["mask_seconds"] += grammar_output.seconds
            is_late = self._came_late(grammar_output)
            self._counts["late_masks"] += masks * is_late
            if is_late:
                wait = grammar_output.ready_at - self._pass_ended_at
                self._counts["mask_wait_seconds"] += min(wait, grammar_output.seconds)
        started = self._device_time()
        output = super().sample_tokens(self._hooks.before_sampling(grammar_output))
        # vLLM's own drafter runs after the sampler, and the samples must not wait for it to be timed.
        spans = [self._forward] if self.speculative_config else [self._forward, (started, self._device_time())]
        overrulings = self._masker.take_overrulings()
        return with_report(output, lambda: PassReport(sum(starmap(self._seconds_between, spans)), overrulings()))

    def unmasked_logprobs(self, key: str, places: list[int], tokens: list[int], most: int) -> list[Row] | None:
        return self._hidden_states.logprobs(key, places, tokens, most)

    def release_states(self, key: str) -> None:
        self._hidden_states.release(key)

    def take_counts(self) -> dict[str, float]:
        """The counts since the last call, for the front end's metrics."""
        counts, self._counts = self._counts, defaultdict(int)
        return dict(counts)

    def _device_time(self) -> Any:
        """A mark for the moment when the device has done all that it was given so far."""
        return time.perf_counter()

    def _seconds_between(self, start: Any, end: Any) -> float:
        return float(end - start)

    def _came_late(self, masks: TimedGrammarOutput) -> bool:
        return masks.ready_at > self._pass_ended_at
