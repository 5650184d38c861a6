"""Masks, jumps and drafts in vLLM's V1 model runner."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import LogprobsTensors, SamplerOutput
from vllm.v1.sample.logits_processor import LogitsProcessors
from vllm.v1.sample.metadata import SamplingMetadata

from strictserve.engine.cpu.narrow_head import NarrowHead
from strictserve.engine.drafts.draft import Draft
from strictserve.engine.messages import HookedSchedulerOutput, Jump, PassLayout
from strictserve.engine.worker.reports import ReportingMasker

_BY_REQUEST = (
    *("temperature", "top_p", "top_k"),
    *("prompt_token_ids", "frequency_penalties", "presence_penalties", "repetition_penalties"),
)


class V1Hooks:
    def __init__(self, runner: Any, masker: ReportingMasker) -> None:
        self._narrow_head: NarrowHead | None = None
        self._runner, self._masker = runner, masker
        self._scheduled = HookedSchedulerOutput.make_empty()
        self._sample_once, runner._sample = runner._sample, self._sample
        self._keep_books, runner._bookkeeping_sync = runner._bookkeeping_sync, self._bookkeeping
        if runner.lora_config:
            self._map_adapters_once, runner.set_active_loras = runner.set_active_loras, self._map_adapters

    @staticmethod
    def can_verify(params: SamplingParams) -> bool:
        """This runner keeps these settings by batch row, where a draft's rows cannot have them."""
        return not (params.min_p or params.logit_bias or params.min_tokens)

    @staticmethod
    def can_drop_sample(params: SamplingParams) -> bool:
        """A sample that is thrown away has still drawn from a seed's generator."""
        return params.seed is None

    @staticmethod
    def forgets_samples(config: VllmConfig) -> bool:
        """Whether a request that may draft has to be sent its own samples.

        An asynchronous runner keeps one sample for each request, and takes any draft that follows it for vLLM's own.
        """
        return bool(config.scheduler_config.async_scheduling)

    @staticmethod
    def max_rows(config: VllmConfig) -> int:
        """vLLM has set a GPU's memory aside for one row of logits a sequence. A few more do no harm."""
        return int(max(config.scheduler_config.max_num_seqs, 256 if config.device_config.device_type == "cpu" else 64))

    @staticmethod
    def rows_for(draft: Draft) -> int:
        """The rows of logits that a draft adds to its pass. Forced places get none."""
        return len(draft.sampled) - 1

    def adapt_to_cpu(self) -> None:
        runner = self._runner
        if runner.parallel_config.world_size == 1 and not runner.speculative_config:
            self._narrow_head = NarrowHead.of(runner.model)
        sample_tokens = runner.sample_tokens

        def sample_without_idle_seeds(masks: GrammarOutput | None) -> Any:
            """vLLM rewinds the generator of a row whose sample it throws away, and a CPU's generator cannot do that."""
            generators = runner.input_batch.generators
            idle = {row: generators.pop(row) for row in list(generators) if runner.discard_request_mask.np[row]}
            try:
                return sample_tokens(masks)
            finally:
                generators.update(idle)

        runner.sample_tokens = sample_without_idle_seeds

    def last_batch(self) -> PassLayout:
        runner = self._runner
        return PassLayout(runner.input_batch.req_ids, runner.query_start_loc.np, runner.positions)

    @contextmanager
    def running(self, scheduled: HookedSchedulerOutput) -> Iterator[None]:
        """Around a pass. With drafts or a narrow head, its logits are left for `before_sampling`."""
        self._scheduled = scheduled
        for request_id, jump in scheduled.jumps.items():
            self._take_jump(request_id, jump)
        if not (scheduled.sampled_places or (self._narrow_head and scheduled.has_structured_output_requests)):
            yield
            return
        self._runner.model.compute_logits = lambda hidden_states: None
        try:
            yield
        finally:
            del self._runner.model.compute_logits

    @torch.inference_mode()
    def before_sampling(self, masks: GrammarOutput | None) -> None:
        runner = self._runner
        if not (state := runner.execute_model_state):  # Only the last stage of a pipeline has logits.
            return
        if state.logits is None:
            state = runner.execute_model_state = state._replace(logits=self._logits(state, masks))
        if masks:
            starts, index = self._row_starts(), runner.input_batch.req_id_to_index
            rows: list[int] = []
            places: dict[str, Sequence[int]] = {}
            for request_id in masks.structured_output_request_ids:
                start, end = starts[index[request_id] : index[request_id] + 2]
                rows += range(start, end)
                places[request_id] = self._scheduled.sampled_places.get(request_id, range(end - start))
            self._masker.apply(state.logits, masks.grammar_bitmask, rows, places)

    def _take_jump(self, request_id: str, jump: Jump) -> None:
        state, batch = self._runner.requests[request_id], self._runner.input_batch
        state.output_token_ids[jump.start - state.num_prompt_tokens :] = jump.tokens
        state.prev_num_draft_len = 0
        if (row := batch.req_id_to_index.get(request_id)) is not None:
            end = batch.num_tokens_no_spec[row] = jump.start + len(jump.tokens)
            batch.token_ids_cpu[row, jump.start : end] = jump.tokens
            batch.is_token_ids[row, jump.start : end] = True
            # Or an asynchronous runner would feed the model its last sample.
            (batch.prev_req_id_to_index or {}).pop(request_id, None)

    def _row_starts(self) -> list[int]:
        """A request has a row of logits for each place where it samples. vLLM's own drafts sample at every one."""
        drafts, places = self._scheduled.scheduled_spec_decode_tokens, self._scheduled.sampled_places
        ids = self._runner.input_batch.req_ids
        counts = (len(places[each]) if each in places else 1 + len(drafts.get(each, ())) for each in ids)
        return list(accumulate(counts, initial=0))

    def _map_adapters(self, batch: Any, tokens: np.ndarray, rows: np.ndarray | None = None, *args: Any) -> None:
        """The output layer needs an adapter for each of our rows, and a draft's forced places have none."""
        self._map_adapters_once(
            batch, tokens, np.diff(self._row_starts()) if self._scheduled.sampled_places else rows, *args
        )

    def _logits(self, state: Any, masks: GrammarOutput | None) -> torch.Tensor:
        hidden_states, scheduled = state.sample_hidden_states, self._scheduled
        if scheduled.sampled_places:
            ids, rows = self._runner.input_batch.req_ids, []
            for request_id, end in zip(ids, accumulate(map(scheduled.num_scheduled_tokens.get, ids)), strict=True):
                places = scheduled.sampled_places.get(request_id, (0,))
                rows += [end - 1 - places[-1] + place for place in places]
            hidden_states = state.hidden_states[rows]
        # What a mask removed can be measured only among all the logits.
        if self._narrow_head and masks and not self._masker.measures and self._masks_every_sample(masks):
            return self._narrow_head.logits(hidden_states, masks.grammar_bitmask)
        return self._runner.model.compute_logits(hidden_states)

    def _masks_every_sample(self, masks: GrammarOutput) -> bool:
        masked = set(masks.structured_output_request_ids)
        # A request that is still reading its prompt has a row too, whose sample is thrown away.
        discarded = self._runner.discard_request_mask.np
        return all(each in masked or discarded[row] for row, each in enumerate(self._runner.input_batch.req_ids))

    def _sample(self, logits: torch.Tensor, spec_decode_metadata: Any) -> SamplerOutput:
        """Samples place after place as if there were no draft, for as long as the samples are the draft's tokens.

        So the distribution is the model's own, and a seed's generator is drawn from just as it is without drafts.
        """
        scheduled, batch = self._scheduled, self._runner.input_batch
        if not scheduled.sampled_places:
            return self._sample_once(logits, spec_decode_metadata)
        drafts = [scheduled.scheduled_spec_decode_tokens.get(each, []) for each in batch.req_ids]
        starts = self._row_starts()
        answers: list[list[int]] = [[] for _ in drafts]
        rounds = []
        going = list(range(len(drafts)))
        output = self._sample_once(logits[starts[:-1]], None)
        while True:
            rounds.append(([(index, len(answers[index])) for index in going], output.logprobs_tensors))
            for index, sample in zip(going, output.sampled_token_ids.tolist(), strict=True):
                answers[index] += sample
            going = [index for index in going if answers[index] == drafts[index][: len(answers[index])]]
            if not going:
                return _padded(answers, rounds, logits.device)
            for index in going:
                answers[index] = drafts[index][: scheduled.sampled_places[batch.req_ids[index]][len(rounds)]]
            rows = [starts[index] + len(rounds) for index in going]
            output = self._runner.sampler(logits[rows], _narrowed(batch.sampling_metadata, going, answers))

    def _bookkeeping(self, scheduler_output: Any, sampler_output: SamplerOutput, *args: Any) -> Any:
        if self._scheduled.sampled_places and self._runner.use_async_scheduling:
            # The next pass reads one token for each request. One that had a draft is sent its tokens.
            self._runner.input_batch.prev_sampled_token_ids = sampler_output.sampled_token_ids[:, :1]
        return self._keep_books(scheduler_output, sampler_output, *args)


def _narrowed(metadata: SamplingMetadata, kept: list[int], answers: list[list[int]]) -> SamplingMetadata:
    """For some of the batch's requests, after the tokens that they have accepted in this pass."""
    names = _BY_REQUEST[:3] if metadata.no_penalties else _BY_REQUEST
    return replace(
        metadata,
        **{name: values[kept] for name in names if (values := getattr(metadata, name)) is not None},
        generators={row: metadata.generators[index] for row, index in enumerate(kept) if index in metadata.generators},
        output_token_ids=[] if metadata.no_penalties else [metadata.output_token_ids[i] + answers[i] for i in kept],
        logitsprocs=LogitsProcessors(),  # A request that needs one gets no draft.
    )


def _padded(
    answers: list[list[int]], rounds: list[tuple[list[tuple[int, int]], Any]], device: torch.device
) -> SamplerOutput:
    """In the shape that vLLM's rejection sampler gives."""
    width = max(map(len, answers))
    tokens = torch.tensor([answer + [-1] * (width - len(answer)) for answer in answers], dtype=torch.int32)
    logprobs = None
    if rounds[0][1] is not None:
        rows = [index * width + place for places, _ in rounds for index, place in places]
        sampled = LogprobsTensors.cat([tensors for _, tensors in rounds])[:3]
        logprobs = LogprobsTensors(*(each.new_zeros((tokens.numel(), *each.shape[1:])) for each in sampled))
        for whole, part in zip(logprobs, sampled, strict=False):
            whole[rows] = part
    return SamplerOutput(tokens.to(device), logprobs)
