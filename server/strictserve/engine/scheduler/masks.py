"""Fills the masks of a pass."""

import numpy as np
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.request import Request

from strictserve.engine.messages import HookedSchedulerOutput
from strictserve.engine.scheduler.seam import grammar_of


class Masks:
    def __init__(self, requests: dict[str, Request], rows: int, words: int) -> None:
        self._requests = requests
        self._buffer = np.zeros((rows, words), np.int32)
        self._rows = list(self._buffer)  # Making a view of a row takes about as long as filling it.

    def fill(self, output: HookedSchedulerOutput) -> GrammarOutput | None:
        """A mask for each place where the model is asked. The forced places of a draft need none."""
        masked, drafted, rows, count = [], [], self._rows, 0
        for request_id in output.num_scheduled_tokens:
            request = self._requests.get(request_id)
            if request is None or request.is_prefill_chunk or not (grammar := grammar_of(request)):
                continue
            taken = 0
            for place in output.sampled_places.get(request_id, (0,)):
                if place:
                    grammar.accept_tokens(request_id, output.scheduled_spec_decode_tokens[request_id][taken:place])
                grammar.fill(rows[count])
                taken, count = place, count + 1
            if taken:
                grammar.rollback(taken)
            masked.append(request_id)
            drafted.append(taken)
        return GrammarOutput(masked, self._buffer[:count], drafted) if masked else None
