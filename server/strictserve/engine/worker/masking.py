"""vLLM's worker, with our mask kernel, for both of its model runners."""

import time
from collections import defaultdict
from typing import Any

import numpy as np
import torch
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.gpu_worker import Worker

from strictserve.engine.messages import TimedGrammarOutput
from strictserve.engine.worker.float32_head import use_float32_head
from strictserve.engine.worker.hidden_states import HiddenStates, Row
from strictserve_kernels import Masker


class MaskingWorker(Worker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        super().load_model(*args, **kwargs)
        use_float32_head(self.model_runner.model)
        self._hidden_states = HiddenStates(self.model_runner, self.use_v2_model_runner)
        self._masker = Masker(self.device)
        self._counts: defaultdict[str, float] = defaultdict(int)
        self._pass_ended_at = 0.0
        if self.use_v2_model_runner:
            self.model_runner.structured_outputs_worker = _V2Masking(self._masker)

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        if not self.use_v2_model_runner:
            self._take_over_tokens(scheduler_output.scheduled_cached_reqs.all_token_ids)
        output = super().execute_model(scheduler_output)
        self._hidden_states.record(scheduler_output)
        self._counts["forward_passes"] += scheduler_output.total_num_scheduled_tokens > 0
        self._note_end_of_pass()
        return output

    def sample_tokens(self, grammar_output: Any) -> Any:
        if isinstance(grammar_output, TimedGrammarOutput):  # vLLM's own warm-up sends the plain kind.
            masks = len(grammar_output.grammar_bitmask)
            self._counts["masks"] += masks
            self._counts["mask_seconds"] += grammar_output.seconds
            is_late = self._came_late(grammar_output)
            self._counts["late_masks"] += masks * is_late
            if is_late:
                wait = grammar_output.ready_at - self._pass_ended_at
                self._counts["mask_wait_seconds"] += min(wait, grammar_output.seconds)
        if self.use_v2_model_runner or grammar_output is None:
            return super().sample_tokens(grammar_output)
        # Only the last stage of a pipeline has logits.
        if state := self.model_runner.execute_model_state:
            self._mask_v1(state.logits, state.scheduler_output, grammar_output)
        return super().sample_tokens(None)

    def unmasked_logprobs(self, key: str, places: list[int], tokens: list[int], most: int) -> list[Row] | None:
        return self._hidden_states.logprobs(key, places, tokens, most)

    def release_states(self, key: str) -> None:
        self._hidden_states.release(key)

    def take_counts(self) -> dict[str, float]:
        """The counts since the last call, for the front end's metrics."""
        counts, self._counts = self._counts, defaultdict(int)
        return dict(counts)

    def _note_end_of_pass(self) -> None:
        self._pass_ended_at = time.monotonic()

    def _came_late(self, masks: TimedGrammarOutput) -> bool:
        return masks.ready_at > self._pass_ended_at

    def _take_over_tokens(self, tokens_by_request: dict[str, list[int]]) -> None:
        """Out of the batch, a request is added again from these tokens in the same step."""
        for request_id, tokens in tokens_by_request.items():
            state = self.model_runner.requests[request_id]
            state.output_token_ids = tokens[state.num_prompt_tokens :]
            self.model_runner.input_batch.remove_request(request_id)

    def _mask_v1(self, logits: torch.Tensor, scheduled: SchedulerOutput, masks: TimedGrammarOutput) -> None:
        request_ids = self.model_runner.input_batch.req_ids
        drafts = scheduled.scheduled_spec_decode_tokens
        starts = np.cumsum([0] + [1 + len(drafts.get(request_id, ())) for request_id in request_ids])
        rows = _rows(request_ids, starts, masks.structured_output_request_ids)
        with torch.inference_mode():
            self._masker.apply(logits, masks.grammar_bitmask, rows)


class _V2Masking:
    """Stands in for the V2 runner's `StructuredOutputsWorker`."""

    def __init__(self, masker: Masker) -> None:
        self._masker = masker

    def apply_grammar_bitmask(self, logits: torch.Tensor, batch: Any, masked_ids: list[str], masks: Any) -> None:
        if masked_ids:
            self._masker.apply(logits, masks, _rows(batch.req_ids, batch.cu_num_logits_np, masked_ids))


def _rows(request_ids: list[str], starts: Any, masked_ids: list[str]) -> list[int]:
    """The row of logits for each mask. A request has one row, and one more for each draft token."""
    places = {request_id: place for place, request_id in enumerate(request_ids)}
    return [row for masked in masked_ids for row in range(starts[places[masked]], starts[places[masked] + 1])]
