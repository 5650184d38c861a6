"""Jump-forward: tokens that the grammar forces are appended without asking the model."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.outputs import LogprobsLists, ModelRunnerOutput
from vllm.v1.request import Request, RequestStatus

from strictserve.engine.messages import HookedSchedulerOutput, Jump
from strictserve.engine.scheduler.grammar import VllmGrammar


def grammar_of(request: Request) -> VllmGrammar | None:
    structured = request.structured_output_request
    grammar = structured and structured.grammar
    return grammar if isinstance(grammar, VllmGrammar) else None


class JumpingScheduler(Scheduler):
    """A worker knows only the tokens that it sampled, so it must be told those of a jump.

    Without that it feeds the model stale tokens, and the JSON stays valid while the logits are wrong.
    """

    jumps_forward = True

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._jump_starts: dict[str, int] = {}

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> dict[int, EngineCoreOutputs]:
        by_client: dict[int, EngineCoreOutputs] = super().update_from_output(scheduler_output, model_runner_output)
        for outputs in by_client.values():
            for output in outputs.outputs:
                self._after_sampling(output)
        return by_client

    def schedule(self, *args: Any, **kwargs: Any) -> HookedSchedulerOutput:
        output = HookedSchedulerOutput(**vars(super().schedule(*args, **kwargs)))
        for request_id in self._jump_starts.keys() & output.num_scheduled_tokens.keys():
            start = self._jump_starts.pop(request_id)
            output.jumps[request_id] = Jump(start, self.requests[request_id].all_token_ids[start:])
        self._forget(output.finished_req_ids)
        return output

    def _after_sampling(self, output: EngineCoreOutput) -> None:
        if self.jumps_forward and output.finish_reason is None and output.new_token_ids:
            self._jump(self.requests[output.request_id], output)

    def _forget(self, request_ids: set[str]) -> None:
        for request_id in request_ids:
            self._jump_starts.pop(request_id, None)

    def _jump(self, request: Request, output: EngineCoreOutput) -> None:
        grammar = grammar_of(request)
        if grammar is None or not (forced := grammar.forced_tokens()):
            return
        self._drop_pass_in_flight(request)
        status, start = request.status, request.num_tokens - len(output.new_token_ids)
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
            places = range(len(output.new_logprobs.logprobs), len(output.new_token_ids))
            output.new_logprobs = with_certain_rows(output.new_logprobs, output.new_token_ids, places)
        if request.is_finished():
            # `finish_requests` needs the earlier status to find the request's queue.
            final_status, request.status = request.status, status
            self.finish_requests(request.request_id, final_status)
            output.finish_reason = request.get_finished_reason()
            output.stop_reason = request.stop_reason
            return
        grammar.has_jumped = True
        request.spec_token_ids = []
        request.is_prefill_chunk = True  # No mask until the forced tokens are scheduled.
        self._jump_starts.setdefault(request.request_id, start)

    def _drop_pass_in_flight(self, request: Request) -> None:
        """Its sample is for a place that a forced token now takes. Its KV for the last sampled token stays good."""
        if request.num_in_flight_tokens:
            request.drop_stale_output = True
            request.num_stale_output_tokens = request.num_in_flight_tokens
            request.num_output_placeholders = 0
            request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)


def with_certain_rows(sampled: LogprobsLists, tokens: list[int], forced: Sequence[int]) -> LogprobsLists:
    """A row for each token. One in a forced place is its own only candidate."""
    ids, logprobs, ranks = (np.resize(rows, (len(tokens), *rows.shape[1:])) for rows in sampled[:3])
    for place in forced:
        ids[place], logprobs[place], ranks[place] = tokens[place], 0, 1
    return LogprobsLists(ids, logprobs, ranks)
