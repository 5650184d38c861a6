"""Keeps an answer's last hidden states, so that its probabilities before the mask can be read once it has ended.

Every token goes through the model, whether it was sampled, drafted or forced. So nothing here depends on the sampler,
and the output layer runs only for the tokens of values.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from vllm.lora.request import LoRARequest
from vllm.v1.core.sched.output import SchedulerOutput

from strictserve.engine.messages import KeptStates, PassLayout
from strictserve.engine.worker.adapters import map_rows_to_adapter

Row = tuple[float, list[int], list[float]]
"""A token's logprob, and the likeliest tokens in its place with theirs."""

# Rows of logits at a time. On a GPU, vLLM leaves room for about one batch's.
_ROWS_AT_ONCE = 64


@dataclass
class _Answer:
    first_position: int
    """That of the prompt's last token, whose state predicts the answer's first."""
    adapter: LoRARequest | None
    positions: list[torch.Tensor] = field(default_factory=list)
    states: list[torch.Tensor] = field(default_factory=list)


class HiddenStates:
    def __init__(self, runner: Any, last_batch: Callable[[], PassLayout]) -> None:
        self._runner, self._last_batch = runner, last_batch
        self._answers: dict[str, _Answer] = {}
        self._keys: dict[str, str] = {}

    @torch.inference_mode()
    def record(self, scheduled: SchedulerOutput) -> None:
        """After each pass. It never waits for the device."""
        for request_id in scheduled.finished_req_ids:
            self._keys.pop(request_id, None)
        for request in scheduled.scheduled_new_reqs:
            if kept := KeptStates.of(request.sampling_params):
                self._keys[request.req_id] = kept.key
                self._answers.setdefault(kept.key, _Answer(kept.prompt_tokens - 1, request.lora_request))
        state = self._runner.execute_model_state
        if not self._keys or getattr(state, "hidden_states", None) is None:
            return
        cached = scheduled.scheduled_cached_reqs
        computed = dict(zip(cached.req_ids, cached.num_computed_tokens, strict=True))
        computed |= {request.req_id: request.num_computed_tokens for request in scheduled.scheduled_new_reqs}
        request_ids, starts, positions = self._last_batch()
        for place, request_id in enumerate(request_ids):
            if answer := self._answers.get(self._keys.get(request_id, "")):
                rows = slice(starts[place] + max(0, answer.first_position - computed[request_id]), starts[place + 1])
                answer.positions.append(positions[rows].clone())
                answer.states.append(state.hidden_states[rows].clone())

    @torch.inference_mode()
    def logprobs(self, key: str, places: list[int], tokens: list[int], most: int) -> list[Row] | None:
        """For the answer's tokens at these places. None from a worker that does not hold all their states."""
        answer = self._answers.get(key)
        if not (answer and answer.states):
            return None
        # A rejected draft's position is computed again, so the last state at each is the right one.
        rows = {position: row for row, position in enumerate(torch.cat(answer.positions).tolist())}
        wanted = [rows.get(answer.first_position + place) for place in places]
        if None in wanted:
            return None
        return list(self._rows(torch.cat(answer.states)[wanted], tokens, most, answer.adapter)) or None

    def release(self, key: str) -> None:
        self._answers.pop(key, None)

    def _rows(self, states: torch.Tensor, tokens: list[int], most: int, adapter: LoRARequest | None) -> Iterator[Row]:
        at_once = min(_ROWS_AT_ONCE, self._runner.max_num_tokens)  # An adapter map is no longer than a pass.
        for start in range(0, len(tokens), at_once):
            some = states[start : start + at_once]
            map_rows_to_adapter(self._runner, adapter, len(some))
            logits = self._runner.model.compute_logits(some)
            if logits is not None:  # Under tensor parallelism, perhaps only the first worker gets them.
                logprobs = logits.log_softmax(-1, dtype=torch.float32)
                own = logprobs[range(len(logprobs)), tokens[start : start + at_once]]
                values, likeliest = logprobs.topk(min(most, logprobs.shape[-1]))
                yield from zip(own.tolist(), likeliest.tolist(), values.tolist(), strict=True)
