"""Jump-forward: tokens that the grammar forces are appended without asking the model."""

from typing import Any

import numpy as np
from vllm.v1.core.sched.output import CachedRequestData, NewRequestData, SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from strictserve.engine.scheduler.grammar import VllmGrammar


def grammar_of(request: Request) -> VllmGrammar | None:
    structured = request.structured_output_request
    grammar = structured and structured.grammar
    return grammar if isinstance(grammar, VllmGrammar) else None


class JumpingScheduler(Scheduler):
    """A worker knows only the tokens that it sampled, so after a jump it must be told the request's tokens again.

    Without that it feeds the model stale tokens, and the JSON stays valid while the logits are wrong.
    """

    jumps_forward = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._jumped_ids: set[str] = set()
        self._resent: list[NewRequestData] = []

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> dict[int, EngineCoreOutputs]:
        by_client: dict[int, EngineCoreOutputs] = super().update_from_output(scheduler_output, model_runner_output)
        if self.jumps_forward and scheduler_output.has_structured_output_requests:
            for outputs in by_client.values():
                for output in outputs.outputs:
                    if output.finish_reason is None and output.new_token_ids:
                        self._jump(self.requests[output.request_id], output)
        return by_client

    def schedule(self, *args: Any, **kwargs: Any) -> SchedulerOutput:
        output = super().schedule(*args, **kwargs)
        output.scheduled_new_reqs.extend(self._resent)
        self._resent.clear()
        self._jumped_ids.difference_update(output.num_scheduled_tokens, output.finished_req_ids)
        return output

    def _make_cached_request_data(self, running: list[Request], *args: Any) -> CachedRequestData:
        if self.use_v2_model_runner:
            # V2 replaces all that it holds about a request when the request arrives as new.
            self._resent = [self._as_new(request) for request in running if request.request_id in self._jumped_ids]
            running = [request for request in running if request.request_id not in self._jumped_ids]
        else:
            # V1 is sent every token of a request that missed the last step, and our worker takes them over.
            self.prev_step_scheduled_req_ids -= self._jumped_ids
        return super()._make_cached_request_data(running, *args)

    def _as_new(self, request: Request) -> NewRequestData:
        blocks = self.kv_cache_manager.get_block_ids(request.request_id)
        return NewRequestData.from_request(request, blocks, request.all_token_ids.copy(), self.model_uses_mrope)

    def _jump(self, request: Request, output: EngineCoreOutput) -> None:
        grammar = grammar_of(request)
        if grammar is None or not (forced := grammar.forced_tokens()):
            return
        self._drop_pass_in_flight(request)
        status = request.status
        taken = []
        for token in forced:
            request.append_output_token_ids(token)
            taken.append(token)
            if check_stop(request, self.max_model_len):
                break
        if not grammar.accept_tokens(request.request_id, taken):
            request.status = RequestStatus.FINISHED_ERROR

        grammar.jumped_tokens += len(taken)
        output.new_token_ids = [*output.new_token_ids, *taken]
        if output.new_logprobs is not None:
            output.new_logprobs = _with_certain_rows(output.new_logprobs, taken)
        if request.is_finished():
            # `finish_requests` needs the earlier status to find the request's queue.
            final_status, request.status = request.status, status
            self.finish_requests(request.request_id, final_status)
            output.finish_reason = request.get_finished_reason()
            output.stop_reason = request.stop_reason
            return
        grammar.has_jumped = True
        request.spec_token_ids = []
        request.is_prefill_chunk = True  # No mask and no draft until the forced tokens are scheduled.
        self._jumped_ids.add(request.request_id)

    def _drop_pass_in_flight(self, request: Request) -> None:
        """Its sample is for a place that a forced token now takes. Its KV for the last sampled token stays good."""
        if request.num_in_flight_tokens:
            request.drop_stale_output = True
            request.num_stale_output_tokens = request.num_in_flight_tokens
            request.num_output_placeholders = 0
            request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)


def _with_certain_rows(sampled: LogprobsLists, forced: list[int]) -> LogprobsLists:
    """Adds a row for each forced token, which is its own only candidate."""
    shape = (len(forced), sampled.logprob_token_ids.shape[1])
    tokens = np.broadcast_to(np.array(forced, sampled.logprob_token_ids.dtype)[:, None], shape)
    return LogprobsLists(
        np.concatenate([sampled.logprob_token_ids, tokens]),
        np.concatenate([sampled.logprobs, np.zeros(shape, sampled.logprobs.dtype)]),
        np.concatenate([sampled.sampled_token_ranks, np.ones(len(forced), sampled.sampled_token_ranks.dtype)]),
    )
