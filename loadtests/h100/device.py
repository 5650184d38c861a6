"""Plays vLLM's executor: it counts each pass, moves the modelled clocks on, and samples from the scripts."""

import time
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput

from loadtests.h100 import costs
from loadtests.h100.graphs import Graphs
from loadtests.h100.script import Script, ngram_draft
from strictserve.engine.messages import PassReport


class Device:
    def __init__(self, scheduler: Any, graphs: Graphs, host_factor: float) -> None:
        self.now = 0.0
        """The host's clock, in modelled milliseconds."""
        self.busy_until = 0.0
        """When the device will have done all that was launched."""
        self.counts: Counter[str] = Counter()
        self.scheduler_milliseconds = 0.0
        self.scripts: dict[str, tuple[int, Script]] = {}
        """For each request, where its answer starts and what it is."""
        self._scheduler, self._graphs, self._host_factor = scheduler, graphs, host_factor
        self._speculation = scheduler.vllm_config.speculative_config
        self._ngram_drafts: dict[str, list[int]] = {}
        self._timed_since: float | None = None

    def clock(self) -> float:
        """The host's clock in seconds, which also moves during a timed call."""
        running = 0 if self._timed_since is None else time.thread_time() - self._timed_since
        return self.now / 1e3 + running * self._host_factor

    def timed(self, function: Callable[..., Any]) -> Callable[..., Any]:
        """Charges the function's processor time to the host."""

        def call(*arguments: Any, **keywords: Any) -> Any:
            started = self._timed_since = time.thread_time()
            result = function(*arguments, **keywords)
            milliseconds = (time.thread_time() - started) * 1e3 * self._host_factor
            self._timed_since = None
            self.now += milliseconds
            self.scheduler_milliseconds += milliseconds
            return result

        return call

    def execute_model(self, step: SchedulerOutput, non_block: bool) -> Any:
        scheduled = step.num_scheduled_tokens
        if not scheduled:
            self.now += costs.EMPTY_STEP
            return SimpleNamespace(result=lambda: _output({}))
        requests = [self._scheduler.requests[name] for name in scheduled]
        self._step, self._unsampled = step, {each.request_id for each in requests if each.is_prefill_chunk}
        # The scheduler has already counted this pass's tokens as computed.
        prefilling = [
            each.request_id
            for each in requests
            if each.num_computed_tokens - scheduled[each.request_id] < each.num_prompt_tokens
            or each.request_id in getattr(step, "jumps", ())
        ]
        is_full_graph, padded_tokens = self._graphs.pick(step, prefilling)
        self.counts.update(passes=1, full_graphs=is_full_graph, tokens=step.total_num_scheduled_tokens)
        start = max(self.busy_until, self.now + costs.PREPARING)
        self.now += costs.FULL_GRAPH if is_full_graph else costs.PIECEWISE
        milliseconds = costs.pass_milliseconds(padded_tokens, sum(each.num_computed_tokens for each in requests))
        self.busy_until = max(start + milliseconds, self.now)
        self._report = PassReport(seconds=(self.busy_until - start + costs.SAMPLING) / 1e3)
        return SimpleNamespace(result=lambda: None)

    def sample_tokens(self, masks: Any, non_block: bool = False) -> Any:
        step, unsampled, report = self._step, self._unsampled, self._report
        self.now += costs.LAUNCHING_SAMPLER
        self.busy_until = max(self.busy_until, self.now) + costs.SAMPLING
        if getattr(masks, "measures", False):
            self.busy_until += costs.MEASURING + costs.MEASURED_ROW * len(masks.grammar_bitmask)
        end = self.busy_until

        def result() -> ModelRunnerOutput:
            self.now = max(self.now, end)
            output = _output({name: self._sample(step, name, name in unsampled) for name in step.num_scheduled_tokens})
            report.store_in(output)
            return output

        return SimpleNamespace(result=result) if non_block else result()

    def take_draft_token_ids(self) -> DraftTokenIds:
        names = [name for name in self._step.num_scheduled_tokens if name in self._ngram_drafts]
        return DraftTokenIds(names, [list(self._ngram_drafts[name]) for name in names])

    def _sample(self, step: SchedulerOutput, name: str, is_unsampled: bool) -> list[int]:
        request = self._scheduler.requests.get(name)
        is_dropped = request is None or bool(request.num_stale_output_tokens)
        self.counts.update(rows=1, dropped_rows=is_dropped)
        if is_dropped or is_unsampled:
            return []
        start, script = self.scripts[name]
        draft = step.scheduled_spec_decode_tokens.get(name, [])
        if self._speculation:  # The scheduler may hold only placeholders for these.
            draft = self._ngram_drafts.get(name, [])[: len(draft)]
        tokens = script.sample(request.all_token_ids[start:], draft, getattr(step, "sampled_places", {}).get(name))
        if lookup := self._speculation:
            sizes = lookup.prompt_lookup_min, lookup.prompt_lookup_max, lookup.num_speculative_tokens
            self._ngram_drafts[name] = ngram_draft([*request.all_token_ids, *tokens], *sizes)
        return tokens


def _output(tokens: dict[str, list[int]]) -> ModelRunnerOutput:
    places = {name: place for place, name in enumerate(tokens)}
    return ModelRunnerOutput(req_ids=list(tokens), req_id_to_index=places, sampled_token_ids=list(tokens.values()))
