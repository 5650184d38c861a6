"""Adds each request's draft to the pass that vLLM has planned."""

import hashlib
import logging
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from vllm.platforms import current_platform
from vllm.v1.core.sched.output import GrammarOutput, SchedulerOutput
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.kv_cache_interface import FullAttentionSpec, MLAAttentionSpec, SlidingWindowSpec
from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.drafts.acceptance import CPU_PASS, GPU_PASS
from strictserve.engine.drafts.proposer import Draft, History, Proposer
from strictserve.engine.messages import DraftCounts, HookedSchedulerOutput, take_draft_hints
from strictserve.engine.scheduler.jumps import JumpingScheduler, grammar_of, with_certain_rows
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import mask_words

logger = logging.getLogger(__name__)

_MAX_HISTORIES = 256
# vLLM has set memory aside for as many rows of logits as it has sequences. A few more do no harm.
_MIN_ROWS = 64
# A rejected token's entry in these is simply written over. Any other cache may keep state that cannot be taken back.
_REWINDABLE = (FullAttentionSpec, MLAAttentionSpec, SlidingWindowSpec)


@dataclass
class _Drafting:
    proposer: Proposer
    has_history: bool
    read_tokens: int = 0
    draft: Draft | None = None
    """The one that a pass is verifying."""
    counts: DraftCounts = field(default_factory=DraftCounts)


class DraftingScheduler(JumpingScheduler):
    """Drafts get only the tokens and blocks that a pass has left over, so they never delay or preempt a request.

    vLLM is not told of them through a speculative config, which would refuse `min_p` and `logit_bias`, turn
    asynchronous scheduling off, and give a seed other tokens under other load. Our workers verify them.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pass_cost = CPU_PASS if current_platform.is_cpu() else GPU_PASS
        self.makes_drafts = False
        self._drafting: dict[str, _Drafting] = {}
        self._histories: dict[tuple[int | None, bytes], History] = {}  # The least recently used comes first.
        self._max_rows = max(self.scheduler_config.max_num_seqs, _MIN_ROWS)

    def enable_drafts(self, vocabulary: Vocabulary) -> None:
        managers = self.kv_cache_manager.coordinator.single_type_managers
        self.makes_drafts = all(type(manager.kv_cache_spec) in _REWINDABLE for manager in managers)
        self._vocabulary = vocabulary
        self._draft_masks = np.zeros((self._max_rows, mask_words(vocabulary.size)), np.int32)

    def start_drafting(self, request: Request, ending: GrammarEnding | None) -> None:
        api_key_number, prediction = take_draft_hints(request.sampling_params)
        params = request.sampling_params
        # The V1 runner keeps these by batch row, where a draft's rows cannot have them.
        is_tied_to_its_row = not self.use_v2_model_runner and (params.min_p or params.logit_bias or params.min_tokens)
        if not self.makes_drafts or request.max_tokens == 1 or is_tied_to_its_row:
            return
        opening = ending.opening if ending else ()
        history = self._history(api_key_number, request.cache_salt, ending.grammar) if ending else History()
        prompt = request.prompt_token_ids[: request.num_prompt_tokens - len(opening)]
        proposer = Proposer(self._vocabulary, prompt, prediction, history, params.stop or ())
        self._drafting[request.request_id] = _Drafting(proposer, bool(ending), len(prompt))

    def schedule(self, *args: Any, **kwargs: Any) -> HookedSchedulerOutput:
        output = super().schedule(*args, **kwargs)
        if self._drafting:
            for request_id in output.scheduled_spec_decode_tokens:
                if draft := self._drafting[request_id].draft:
                    output.sampled_places[request_id] = draft.sampled
        return output

    def masks_with_drafts(self, output: HookedSchedulerOutput) -> GrammarOutput | None:
        """A mask for each place where the model is asked. Forced places need none."""
        masked, drafted, row = [], [], 0
        for request_id in output.num_scheduled_tokens:
            request = self.requests.get(request_id)
            if request is None or request.is_prefill_chunk or not (grammar := grammar_of(request)):
                continue
            tokens, taken = output.scheduled_spec_decode_tokens.get(request_id, []), 0
            for place in output.sampled_places.get(request_id, (0,)):
                if place:
                    grammar.accept_tokens(request_id, tokens[taken:place])
                grammar.fill(self._draft_masks[row])
                taken, row = place, row + 1
            if taken:
                grammar.rollback(taken)
            masked.append(request_id)
            drafted.append(taken)
        return GrammarOutput(masked, self._draft_masks[:row], drafted) if masked else None

    def make_spec_decoding_stats(self, *args: Any, **kwargs: Any) -> Any:
        return None if self.makes_drafts else super().make_spec_decoding_stats(*args, **kwargs)

    def _update_after_schedule(self, output: SchedulerOutput) -> None:
        held = self._add_drafts(output) if self._drafting else []
        super()._update_after_schedule(output)
        for request in held:
            request.next_decode_eligible_step = self.current_step + 2

    def _add_drafts(self, output: SchedulerOutput) -> list[Request]:
        """Returns the requests that must sit out the next pass, because its input depends on this one's samples."""
        scheduled, held = output.num_scheduled_tokens, []
        share = self.pass_cost.share(len(scheduled))
        rows = self._max_rows - len(scheduled)
        is_async = self.scheduler_config.async_scheduling
        for request_id in scheduled:
            if (drafting := self._drafting.get(request_id)) is None:
                continue
            request, drafting.draft = self.requests[request_id], None
            room = share and min(self._room(request, scheduled[request_id]), self._tokens_left(output), rows)
            if room <= 0:
                continue
            self._catch_up(request, drafting)
            try:
                draft = drafting.proposer.propose(grammar_of(request), int(room), share)
            except Exception:
                logger.exception("A proposer failed, and its request goes on without drafts")
                del self._drafting[request_id]
                continue
            # An asynchronous scheduler is a token behind. A draft has to make up for the pass that is sat out.
            if not draft.tokens or (is_async and draft.expected_hits < 1):
                continue
            if request.num_output_placeholders:
                held.append(request)
            elif self._schedule_draft(request, draft, output):
                held += [request] if is_async else []
                drafting.draft = draft
                rows -= len(draft.tokens) if self.use_v2_model_runner else len(draft.sampled) - 1
        return held

    def _tokens_left(self, output: SchedulerOutput) -> int:
        return int(self.max_num_scheduled_tokens - output.total_num_scheduled_tokens)

    def _room(self, request: Request, scheduled: int) -> int:
        """How long a draft may be. The token sampled after it must be within the limits too."""
        if request.num_computed_tokens + scheduled < request.num_tokens:
            return 0
        reads_prompt = request.num_computed_tokens < request.num_prompt_tokens
        # Both of these count on a prompt's pass ending with the prompt.
        if reads_prompt and (self.model_uses_mrope or request.sampling_params.prompt_logprobs is not None):
            return 0
        return int(min(request.max_tokens - request.num_output_tokens, self.max_model_len - request.num_tokens) - 1)

    def _schedule_draft(self, request: Request, draft: Draft, output: SchedulerOutput) -> bool:
        request_id = request.request_id
        total = output.num_scheduled_tokens[request_id] + len(draft.tokens)
        if (blocks := self.kv_cache_manager.allocate_slots(request, total)) is None:
            return False
        if added := blocks.get_block_ids(allow_none=True):
            _append_blocks(output, request_id, added)
            if to_zero := self._get_new_block_ids_to_zero():
                output.new_block_ids_to_zero = [*(output.new_block_ids_to_zero or ()), *to_zero]
        output.num_scheduled_tokens[request_id] = total
        output.total_num_scheduled_tokens += len(draft.tokens)
        output.scheduled_spec_decode_tokens[request_id] = draft.tokens
        return True

    def _update_request_with_output(self, request: Request, new_token_ids: list[int], **kwargs: Any) -> Any:
        new_token_ids, stopped = super()._update_request_with_output(request, new_token_ids, **kwargs)
        drafting = self._drafting.get(request.request_id)
        if drafting and (draft := drafting.draft):
            accepted = sum(map(int.__eq__, draft.tokens, new_token_ids))
            guessed = sum(place < accepted for place in draft.sampled)
            predicted = sum(place < accepted for place in draft.predicted)
            drafting.counts += DraftCounts(len(draft.sampled) - 1, guessed, predicted, len(draft.predicted) - predicted)
            if grammar := grammar_of(request):
                grammar.jumped_tokens += accepted - guessed
        return new_token_ids, stopped

    def _after_sampling(self, output: EngineCoreOutput) -> None:
        if drafting := self._drafting.get(output.request_id):
            if drafting.draft and output.new_logprobs is not None:
                forced = [place for place in range(len(output.new_token_ids)) if place not in drafting.draft.sampled]
                output.new_logprobs = with_certain_rows(output.new_logprobs, output.new_token_ids, forced)
            drafting.draft = None
            if drafting.counts.drafted:
                drafting.counts.store_in(output)
        super()._after_sampling(output)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        drafting = self._drafting.get(request.request_id)
        if drafting and drafting.has_history and len(self.running) <= self.pass_cost.max_requests:
            self._catch_up(request, drafting)
            drafting.proposer.finish()
        return super()._free_request(request, *args, **kwargs)

    def _preempt_request(self, request: Request, *args: Any, **kwargs: Any) -> None:
        super()._preempt_request(request, *args, **kwargs)
        if request.drop_stale_output and (drafting := self._drafting.get(request.request_id)):
            drafting.draft = None

    def _forget(self, request_ids: set[str]) -> None:
        super()._forget(request_ids)
        for request_id in request_ids:
            self._drafting.pop(request_id, None)

    def _catch_up(self, request: Request, drafting: _Drafting) -> None:
        drafting.proposer.extend(request.all_token_ids[drafting.read_tokens :])
        drafting.read_tokens = request.num_tokens

    def _history(self, api_key_number: int | None, cache_salt: str | None, grammar: bytes) -> History:
        """What one answer wrote is drafted only for the same API key, salt and constraint."""
        key = (api_key_number, hashlib.sha256(b"%a%b" % (cache_salt, grammar)).digest())
        history = self._histories[key] = self._histories.pop(key) if key in self._histories else History()
        if len(self._histories) > _MAX_HISTORIES:
            del self._histories[next(iter(self._histories))]
        return history


def _append_blocks(output: SchedulerOutput, request_id: str, added: tuple[list[int], ...]) -> None:
    def joined(blocks: tuple[list[int], ...] | None) -> tuple[list[int], ...]:
        return tuple(old + new for old, new in zip(blocks, added, strict=True)) if blocks else added

    for new in output.scheduled_new_reqs:
        if new.req_id == request_id:
            new.block_ids = joined(new.block_ids)
            return
    cached = output.scheduled_cached_reqs
    index = cached.req_ids.index(request_id)
    cached.new_block_ids[index] = joined(cached.new_block_ids[index])
