"""Jump-forward: tokens that the grammar forces are appended without asking the model."""

from collections.abc import Sequence

import numpy as np
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.outputs import LogprobsLists
from vllm.v1.request import Request, RequestStatus

from strictserve.engine.messages import HookedSchedulerOutput, Jump
from strictserve.engine.scheduler.grammar import VllmGrammar
from strictserve.engine.scheduler.seam import Seam


class Jumps:
    """A worker knows only the tokens that it sampled, so it must be told those of a jump.

    Without that it feeds the model stale tokens, and the JSON stays valid while the logits are wrong.
    """

    def __init__(self, seam: Seam) -> None:
        self._seam = seam
        self._unsent: dict[str, tuple[Request, int]] = {}  # With the place from which the workers' tokens are stale

    def follow(self, request: Request, grammar: VllmGrammar, output: EngineCoreOutput) -> None:
        """Appends what the grammar forces after the output's tokens, to the request and to the output."""
        if not (forced := grammar.forced_tokens()):
            return
        start = request.num_tokens - len(output.new_token_ids)
        taken, ending = self._seam.append_forced(request, forced)
        if not grammar.accept_tokens(request.request_id, taken):
            ending = RequestStatus.FINISHED_ERROR
        grammar.jumped_tokens += len(taken)
        output.new_token_ids = [*output.new_token_ids, *taken]
        if output.new_logprobs is not None:
            places = range(len(output.new_logprobs.logprobs), len(output.new_token_ids))
            output.new_logprobs = with_certain_rows(output.new_logprobs, output.new_token_ids, places)
        if ending is None:
            self.resend(request, start)
        else:
            self._seam.finish(request, ending)
            output.finish_reason = request.get_finished_reason()

    def resend(self, request: Request, start: int) -> None:
        """The request's next pass brings the workers its tokens from this place on."""
        self._unsent.setdefault(request.request_id, (request, start))

    def tell_workers(self, output: HookedSchedulerOutput) -> None:
        for request_id in self._unsent.keys() & output.num_scheduled_tokens.keys():
            request, start = self._unsent.pop(request_id)
            output.jumps[request_id] = Jump(start, request.all_token_ids[start:])

    def forget(self, request_id: str) -> None:
        self._unsent.pop(request_id, None)


def with_certain_rows(sampled: LogprobsLists, tokens: list[int], forced: Sequence[int]) -> LogprobsLists:
    """Logprobs with a row for each token. A token in a forced place is its own only candidate."""
    ids, logprobs, ranks = (np.resize(rows, (len(tokens), *rows.shape[1:])) for rows in sampled[:3])
    for place in forced:
        ids[place], logprobs[place], ranks[place] = tokens[place], 0, 1
    return LogprobsLists(ids, logprobs, ranks)
