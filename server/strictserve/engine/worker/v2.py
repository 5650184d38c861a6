"""Masks, jumps and drafts in vLLM's V2 model runner. Nothing here waits for the device."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from vllm.config import VllmConfig
from vllm.sampling_params import SamplingParams
from vllm.utils.torch_utils import async_tensor_h2d
from vllm.v1.core.sched.output import GrammarOutput
from vllm.v1.outputs import LogprobsTensors
from vllm.v1.worker.gpu import model_runner
from vllm.v1.worker.gpu.input_batch import expand_idx_mapping, get_num_sampled_and_rejected

from strictserve.engine.drafts.draft import MAX_DRAFT_TOKENS, Draft
from strictserve.engine.messages import HookedSchedulerOutput, PassLayout
from strictserve.engine.worker.reports import ReportingMasker

# Triton compiles a kernel for each width of its tables, so every pass with a draft uses the widest.
_WIDTH = MAX_DRAFT_TOKENS + 1
_MAX_ROWS = 2048
_BY_ROW = ("logits_indices", "expanded_idx_mapping", "expanded_local_pos")


class V2Hooks:
    def __init__(self, runner: Any, masker: ReportingMasker) -> None:
        self._runner, self._masker = runner, masker
        self._scheduled = HookedSchedulerOutput.make_empty()
        self.rows_at_once = _rows_at_once(runner.vllm_config)
        self._part: range | None = None  # The rows that are being sampled, if they are not all of the pass's
        self._sample_once, runner.sample = runner.sample, self._sample
        self._update_requests, runner.update_requests = runner.update_requests, self._take_drafts
        runner.structured_outputs_worker = self
        states = runner.req_states
        if not runner.speculative_config:
            states.draft_tokens = states.draft_tokens.new_zeros((states.max_num_reqs, MAX_DRAFT_TOKENS))
        if runner.model_config.is_hybrid and not runner.speculative_config:
            _treat_drafts_as_prompts(runner)
        if runner.lora_config:
            adapters = runner.lora_state
            self._map_adapters_once, adapters.make_lora_inputs = adapters.make_lora_inputs, self._map_adapters
        if rope := getattr(runner.model_state, "rope_state", None):
            # M-RoPE looks a prefill's positions up in a table. A jump's lie past its end, and follow the usual rule.
            prepare = rope.prepare_positions
            rope.prepare_positions = lambda rows, starts, _, done: prepare(rows, starts, states.prompt_len.gpu, done)

    @staticmethod
    def can_verify(params: SamplingParams) -> bool:
        return True

    @staticmethod
    def can_drop_sample(params: SamplingParams) -> bool:
        """A seed's noise depends on the position alone."""
        return True

    @staticmethod
    def forgets_samples(config: VllmConfig) -> bool:
        return False

    @staticmethod
    def max_rows(config: VllmConfig) -> int:
        """The output layer's map of adapters is for the whole pass, so with adapters it cannot be run in parts."""
        return max(_rows_at_once(config), 0 if config.lora_config else _MAX_ROWS)

    @staticmethod
    def rows_for(draft: Draft) -> int:
        """The rows of logits that a draft adds to its pass: one for each token, forced or not."""
        return len(draft.tokens)

    def adapt_to_cpu(self) -> None:
        """This runner needs no change there. Only the tests run it on a CPU."""

    def last_batch(self) -> PassLayout:
        batch = self._runner.execute_model_state.input_batch
        return PassLayout(batch.req_ids, batch.query_start_loc_np, batch.positions)

    @contextmanager
    def running(self, scheduled: HookedSchedulerOutput) -> Iterator[None]:
        self._scheduled = scheduled
        if scheduled.jumps:
            self._take_jumps(scheduled)
        yield

    def before_sampling(self, masks: GrammarOutput | None) -> GrammarOutput | None:
        return masks

    def apply_grammar_bitmask(self, logits: torch.Tensor, batch: Any, masked_ids: list[str], masks: Any) -> None:
        """Stands in for the runner's `StructuredOutputsWorker`. Each draft token has a row, forced or not."""
        starts, index = batch.cu_num_logits_np.tolist(), {each: place for place, each in enumerate(batch.req_ids)}
        part, mask_count = self._part or range(starts[-1]), 0
        rows: list[int] = []
        own_masks: list[int] = []
        places: dict[str, Sequence[int]] = {}
        for request_id in masked_ids:
            start, end = starts[index[request_id] : index[request_id] + 2]
            sampled = self._scheduled.sampled_places.get(request_id, range(end - start))
            if start in part:
                places[request_id] = sampled
                rows += [start - part.start + place for place in sampled]
                own_masks += range(mask_count, mask_count + len(sampled))
            mask_count += len(sampled)
        self._masker.apply(logits, masks[own_masks] if self._part else masks, rows, places)

    @torch.inference_mode()
    def _take_jumps(self, scheduled: HookedSchedulerOutput) -> None:
        """Makes the forced tokens the end of the request's prefill."""
        states, cached = self._runner.req_states, scheduled.scheduled_cached_reqs
        penalties = self._runner.sampler.penalties_state
        # A request that was preempted after its jump arrives as new, with all of its tokens.
        for request_id, computed in zip(cached.req_ids, cached.num_computed_tokens, strict=True):
            if jump := scheduled.jumps.get(request_id):
                row = states.req_id_to_index[request_id]
                end = states.prefill_len.np[row] = jump.start + len(jump.tokens)
                states.all_token_ids.stage_write(row, jump.start, jump.tokens)
                states.total_len.stage_write_elem(row, end)
                states.num_computed_tokens.stage_write_elem(row, computed)
                if penalties.use_penalty[row]:
                    penalties._new_penalties_reqs.append(row)  # Its tokens are counted again, on the device.
        # With new requests the runner does this. Twice in a step would reuse a buffer that the device may be reading.
        if not scheduled.scheduled_new_reqs:
            states.apply_staged_writes()

    def _take_drafts(self, scheduler_output: Any) -> None:
        self._update_requests(scheduler_output)
        if ids := list(self._scheduled.sampled_places):
            states, device = self._runner.req_states, self._runner.device
            rows = async_tensor_h2d([states.req_id_to_index[each] for each in ids], device=device, dtype=torch.int64)
            states.draft_tokens[rows] = async_tensor_h2d(self._drafts(ids, MAX_DRAFT_TOKENS), device=device)

    def _map_adapters(self, request_ids: list[str], *args: Any) -> tuple[Any, ...]:
        """vLLM gives the output layer one adapter for each request, but each token of a draft has a row."""
        by_request, *rest = self._map_adapters_once(request_ids, *args)
        drafts = self._scheduled.scheduled_spec_decode_tokens
        return tuple(np.repeat(by_request, [1 + len(drafts.get(each, ())) for each in request_ids])), *rest

    def _sample(self, hidden_states: torch.Tensor, batch: Any, masks: GrammarOutput | None) -> tuple[Any, ...]:
        """Samples every place as if there were no draft, and keeps the samples up to the first that differs from it.

        So the distribution is the model's own. A seed's noise depends on the position alone, so its tokens stay too.
        """
        if not (places := self._scheduled.sampled_places):
            return tuple(self._sample_once(hidden_states, batch, masks))
        starts = batch.cu_num_logits_np
        mapping, local = expand_idx_mapping(batch.idx_mapping, int(starts[-1]), batch.cu_num_logits, _WIDTH)
        batch = replace(batch, expanded_idx_mapping=mapping, expanded_local_pos=local)
        output = self._sample_in_parts(hidden_states, batch, masks)

        is_sampled = np.zeros((batch.num_reqs, _WIDTH), bool)
        for index, request_id in enumerate(batch.req_ids):
            is_sampled[index, places.get(request_id, 0)] = True
        rows = np.minimum(starts[:-1, None] + np.arange(_WIDTH), starts[-1] - 1)
        on_device = (async_tensor_h2d(each, device=self._runner.device) for each in (is_sampled, rows))
        drafts = async_tensor_h2d(self._drafts(batch.req_ids, _WIDTH), device=self._runner.device)
        tokens = torch.where(next(on_device), output.sampled_token_ids.view(-1)[next(on_device)], drafts)
        kept = ((tokens == drafts).cumprod(1).sum(1) + 1).to(torch.int32)
        kept, rejected = get_num_sampled_and_rejected(
            kept, batch.seq_lens, batch.cu_num_logits, batch.idx_mapping, self._runner.req_states.prefill_len.gpu
        )
        return replace(output, sampled_token_ids=tokens, num_sampled=kept, num_rejected=rejected), kept, rejected

    def _sample_in_parts(self, hidden_states: torch.Tensor, batch: Any, masks: GrammarOutput | None) -> Any:
        """Drafts may have more rows of logits than fit in memory, so they are computed for some requests at a time."""
        starts, outputs, first = batch.cu_num_logits_np.tolist(), [], 0
        if starts[-1] <= self.rows_at_once:
            return self._sample_once(hidden_states, batch, masks)[0]
        while first < starts[-1]:
            # A part takes as many whole requests as fit, and at least one.
            end = starts[max(bisect_right(starts, first + self.rows_at_once) - 1, bisect_right(starts, first))]
            # The sampler reads a request's settings through its rows, so only the fields with one entry a row change.
            # They are copied, because Triton would compile its kernels again for a slice that is not aligned.
            part = replace(batch, **{name: getattr(batch, name)[first:end].clone() for name in _BY_ROW})
            self._part, first = range(first, end), end
            outputs.append(self._sample_once(hidden_states, part, masks)[0])
        self._part = None
        output = replace(outputs[0], sampled_token_ids=torch.cat([each.sampled_token_ids for each in outputs]))
        if output.logprobs_tensors is not None:
            output.logprobs_tensors = LogprobsTensors.cat([each.logprobs_tensors for each in outputs], starts)
        return output

    def _drafts(self, request_ids: list[str], width: int) -> np.ndarray:
        table = np.full((len(request_ids), width), -1, np.int64)
        for index, request_id in enumerate(request_ids):
            tokens = self._scheduled.scheduled_spec_decode_tokens.get(request_id, ())
            table[index, : len(tokens)] = tokens
        return table


def _treat_drafts_as_prompts(runner: Any) -> None:
    """Recurrent layers read our drafts with their prompt kernels, and `scheduler/backups.py` takes a wrong one back."""
    commit, sort = runner.model_state.postprocess_state, model_runner.sort_batch_req_ids
    # With more accepted tokens than one, vLLM would look for the state in the slots of its own speculation.
    runner.model_state.postprocess_state = lambda rows, _accepted, *args: commit(rows, 1, *args)
    # vLLM puts drafts first, and every single token after them would go through the slower prompt kernels too.
    model_runner.sort_batch_req_ids = lambda tokens, _drafts, decode_tokens: sort(tokens, {}, decode_tokens)


def _rows_at_once(config: VllmConfig) -> int:
    """vLLM has set memory aside for one row of logits a sequence. A few more do no harm."""
    return int(max(config.scheduler_config.max_num_seqs, 64))
