"""The one module that reaches into vLLM's scheduler: its private names, and every field that we write.

The scheduler's collaborators read a request's public fields, and change nothing of vLLM's except through here.
`tests/server/engine/test_vllm_names.py` fails when one of these names is gone from vLLM.
"""

import time
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import asdict
from functools import cache
from typing import Any, NamedTuple

import torch
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.core.kv_cache_utils import BlockHash, KVCacheBlockCopy, make_block_hash_with_group_id
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.utils import check_stop
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine.core import EngineCore
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output.request import StructuredOutputRequest

from strictserve.engine.scheduler.grammar import VllmGrammar


class Prefix(NamedTuple):
    """The start of a request that the KV cache already holds."""

    blocks: Any
    tokens: int


def grammar_of(request: Request) -> VllmGrammar | None:
    """None for a request that has no constraint, or that vLLM has not yet found ready to run."""
    structured = request.structured_output_request
    grammar = structured and structured._grammar
    return grammar if type(grammar) is VllmGrammar else None


@cache
def hook_engine_core() -> None:
    """Changes the core that is making our scheduler, and that has not yet chosen its step function."""
    step_with_batch_queue = EngineCore.step_with_batch_queue

    def step(core: Any) -> tuple[Any, bool]:
        """A step that only waits for the pass in flight plans no empty pass, and is not followed by a sleep."""
        scheduler = core.scheduler
        # Engines in data parallel must all take the same steps.
        is_ours = hasattr(scheduler, "wants_to_wait") and scheduler.parallel_config.data_parallel_size == 1
        if not (is_ours and scheduler.pacing.is_pass_in_flight):
            return step_with_batch_queue(core)
        if not scheduler.wants_to_wait():
            return step_with_batch_queue(core)[0], True
        scheduler.has_requests = lambda: False
        try:
            return step_with_batch_queue(core)[0], True
        finally:
            del scheduler.has_requests

    EngineCore.step_with_batch_queue = step
    # The front end may call any method of the core by its name.
    EngineCore.pass_cost = lambda core: asdict(core.scheduler.costs.fitted)


class Seam:
    def __init__(self, scheduler: Any) -> None:
        self._scheduler = scheduler
        self._cache = scheduler.kv_cache_manager
        self._max_running: int = scheduler.max_num_active_reqs
        self._left_out = 0

    def request(self, request_id: str) -> Request | None:
        """None once it has ended."""
        return self._scheduler.requests.get(request_id)

    def counts(self) -> tuple[int, int]:
        """The running requests that are not left out, and the waiting ones for which there is a slot."""
        running, waiting = self._scheduler.get_request_counts()
        return running - self._left_out, min(waiting, self._max_running - running)

    def queues(self) -> tuple[Sequence[Request], Iterable[Request]]:
        """The running requests and the waiting ones, each in the order in which they get their turn."""
        return self._scheduler.running, self._scheduler.waiting

    def has_free_slot(self) -> bool:
        return len(self._scheduler.running) < self._max_running

    # Places in vLLM's step that no public method offers. Each takes one listener.

    def after_planning(self, listener: Callable[[SchedulerOutput], None]) -> None:
        """Calls the listener once a pass is planned, before vLLM counts its tokens as computed."""
        commit = self._scheduler._update_after_schedule

        def update_after_schedule(output: SchedulerOutput) -> None:
            self._scheduler.max_num_active_reqs = self._max_running
            listener(output)
            commit(output)

        self._scheduler._update_after_schedule = update_after_schedule

    def before_freeing(self, listener: Callable[[Request], None]) -> None:
        """Calls the listener with each finished or aborted request, while it still has its blocks."""
        free = self._scheduler._free_request

        def free_request(request: Request, *args: Any, **kwargs: Any) -> Any:
            listener(request)
            return free(request, *args, **kwargs)

        self._scheduler._free_request = free_request

    def adjust_prefixes(
        self, limit: Callable[[Request], int | None], extend: Callable[[Request, Prefix], Prefix]
    ) -> None:
        """The prefix cache sees only a request's first `limit` tokens, and `extend` may add to what it finds."""
        look_up = self._scheduler._get_local_prefix_cache_hit

        def cached_prefix(request: Request) -> tuple[Any, ...]:
            seen = request if (tokens := limit(request)) is None else _Shortened(request, tokens)
            blocks, shared, *rest = look_up(seen)
            prefix = Prefix(blocks, shared)
            return *(extend(seen, prefix) if self._cache.prefix_cache_lookup_enabled(request) else prefix), *rest

        self._scheduler._get_local_prefix_cache_hit = cached_prefix

    # Constraints

    def constrain(self, request: Request, grammar: VllmGrammar | Future[VllmGrammar]) -> None:
        # vLLM wants some constraint named here, and reads only the grammar.
        structured = StructuredOutputRequest(StructuredOutputsParams(json_object=True), reasoning_ended=True)
        structured.grammar = grammar
        request.structured_output_request = structured
        if isinstance(grammar, Future):
            request.status = RequestStatus.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR

    def give_vllm_masks(self, rows: int, words: int) -> None:
        """vLLM fills the masks for its own drafts, in a buffer that one of its grammar backends would allocate."""
        manager = self._scheduler.structured_output_manager
        manager._grammar_bitmask = torch.zeros((rows, words), dtype=torch.int32)

    # Passes

    def hold(self, request: Request) -> None:
        """Leaves a running request out of the next pass that is planned."""
        request.next_decode_eligible_step = self._scheduler.current_step + 2

    def is_held(self, request: Request) -> bool:
        return bool(request.next_decode_eligible_step > self._scheduler.current_step + 1)

    def admit_at_most(self, count: int) -> None:
        """Limits how many waiting requests the next pass that is planned may start."""
        scheduler = self._scheduler
        scheduler.max_num_active_reqs = min(scheduler.max_num_active_reqs, len(scheduler.running) + count)

    def give_lowest_priority(self, request: Request) -> None:
        """For a request that is not yet queued. Only vLLM's priority policy reads it."""
        request.priority = 2**63

    def move_to_back(self, request_ids: Collection[str]) -> None:
        """These requests get a pass's tokens last, are admitted last, and are the first that vLLM preempts."""
        self._scheduler.running.sort(key=lambda request: request.request_id in request_ids)
        waiting = self._scheduler.waiting
        moved = [request for request in waiting if request.request_id in request_ids]
        waiting.remove_requests(moved)
        for request in moved:
            waiting.add_request(request)

    @contextmanager
    def planning_without(
        self, running: Sequence[Request], waiting: Sequence[Request], most_tokens: int | None
    ) -> Iterator[None]:
        """A pass that is planned inside this block leaves these requests out, and has at most so many tokens."""
        scheduler, config = self._scheduler, self._scheduler.scheduler_config
        usual_tokens = scheduler.max_num_scheduled_tokens
        # A prompt that vLLM cannot cut anywhere might never fit into a shorter pass.
        has_whole_parts = scheduler.need_mamba_block_aligned_split or config.disable_chunked_mm_input
        if most_tokens and config.enable_chunked_prefill and not has_whole_parts:
            scheduler.max_num_scheduled_tokens = min(usual_tokens, most_tokens)
        for request in running:
            self.hold(request)
        if waiting:
            scheduler.waiting.remove_requests(waiting)
        self._left_out = len(running)
        try:
            yield
        finally:
            self._left_out = 0
            scheduler.max_num_scheduled_tokens = usual_tokens
            for request in waiting:
                scheduler.waiting.add_request(request)

    def drop_sample(self, request: Request) -> None:
        """Throws away what the passes in flight will sample for the request."""
        request.drop_stale_output = True
        request.num_stale_output_tokens = request.num_in_flight_tokens

    def append_forced(self, request: Request, tokens: list[int]) -> tuple[list[int], RequestStatus | None]:
        """Returns the tokens that fit, and the status with which they end the request, if they do.

        A pass in flight loses its sample, whose place a forced token takes. The KV that it computes stays good.
        """
        if request.num_in_flight_tokens:
            self.drop_sample(request)
            request.num_output_placeholders = 0
            request.num_computed_tokens = min(request.num_computed_tokens, request.num_tokens)
        status = request.status
        for count, token in enumerate(tokens, 1):
            request.append_output_token_ids(token)
            if check_stop(request, self._scheduler.max_model_len):
                # `finish` needs the earlier status to find the request's queue.
                ending, request.status = request.status, status
                return tokens[:count], ending
        request.spec_token_ids = []
        request.is_prefill_chunk = True  # It needs no mask until the forced tokens are scheduled.
        return tokens, None

    def add_draft(self, request: Request, tokens: list[int], output: SchedulerOutput) -> bool:
        """Adds the tokens to a pass in `after_planning`. False if no KV block is free for them."""
        request_id = request.request_id
        total = output.num_scheduled_tokens[request_id] + len(tokens)
        if (blocks := self._cache.allocate_slots(request, total)) is None:
            return False
        if added := blocks.get_block_ids(allow_none=True):
            _append_blocks(output, request_id, added)
            if to_zero := self._scheduler._get_new_block_ids_to_zero():
                output.new_block_ids_to_zero = [*(output.new_block_ids_to_zero or ()), *to_zero]
        output.num_scheduled_tokens[request_id] = total
        output.total_num_scheduled_tokens += len(tokens)
        output.scheduled_spec_decode_tokens[request_id] = tokens
        return True

    def compute_again_from(self, request: Request, tokens: int) -> None:
        """The request must have no pass in flight, and its workers must be sent its tokens as for a jump."""
        request.num_computed_tokens = tokens
        request.spec_token_ids = []
        request.is_prefill_chunk = True

    def preempt(self, request: Request) -> None:
        """Sends a running request back to wait. It will compute again whatever the prefix cache does not hold."""
        scheduler = self._scheduler
        scheduler.running.remove(request)
        scheduler._preempt_request(request, time.monotonic(), drop_stale_output=True)
        scheduler.prev_step_scheduled_req_ids.discard(request.request_id)

    def finish(self, request: Request, status: RequestStatus) -> None:
        self._scheduler.finish_requests(request.request_id, status)

    def fail(self, request_ids: Iterable[str]) -> None:
        """vLLM ends these requests with an error when it reads the next pass's output."""
        self._scheduler.grammar_compile_error_reqs.update(request_ids)

    # The KV cache

    @property
    def cache_specs(self) -> list[Any]:
        return [manager.kv_cache_spec for manager in self._cache.coordinator.single_type_managers]

    def block_of(self, request: Request, group: int, number: int) -> Any:
        return self._cache.get_blocks(request.request_id).blocks[group][number]

    def borrow_blocks(self, count: int) -> list[Any] | None:
        pool = self._cache.block_pool
        return pool.get_new_blocks(count) if pool.get_num_free_blocks() >= count else None

    def return_blocks(self, blocks: list[Any]) -> None:
        self._cache.block_pool.free_blocks(blocks)

    def copy_blocks(self, sources: list[Any], targets: list[Any], output: SchedulerOutput) -> None:
        """The workers make these copies before the pass. For use in `after_planning`."""
        copies = (KVCacheBlockCopy(a.block_id, b.block_id) for a, b in zip(sources, targets, strict=True))
        output.kv_cache_block_copies = [*(output.kv_cache_block_copies or ()), *copies]

    @property
    def can_share_tails(self) -> bool:
        """vLLM copies a partly used block for a request only in a plain, local cache of full attention."""
        scheduler, managers = self._scheduler, self._cache.coordinator.single_type_managers
        return bool(
            self._cache.enable_caching
            and [type(manager) for manager in managers] == [FullAttentionManager]
            and managers[0].block_size == scheduler.cache_config.block_size
            and not (scheduler.connector or scheduler.use_eagle or scheduler.enable_kv_cache_events)
        )

    def skip_idle_cache_work(self) -> None:
        """vLLM goes through its whole KV cache manager twice for each token, though most tokens start or fill no block.

        At a full batch that is a sixth of the host's time. Only in a plain cache is it sure to change nothing.
        """
        scheduler, cache, size = self._scheduler, self._cache, self._scheduler.block_size
        if not self.can_share_tails or scheduler.num_lookahead_tokens or scheduler.hash_block_size != size:
            return
        allocate, file_blocks = cache.allocate_slots, cache.cache_blocks
        (manager,) = cache.coordinator.single_type_managers

        def allocate_slots(request: Request, num_new_tokens: int, *args: Any, **kwargs: Any) -> Any:
            # A request that runs ahead has its full blocks cached when its sample arrives.
            if num_new_tokens == 1 and request.num_output_placeholders and request.num_computed_tokens % size:
                return cache.empty_kv_cache_blocks
            return allocate(request, num_new_tokens, *args, **kwargs)

        def cache_blocks(request: Request, num_computed_tokens: int) -> None:
            if num_computed_tokens // size > manager.num_cached_block.get(request.request_id, 0):
                file_blocks(request, num_computed_tokens)

        cache.allocate_slots, cache.cache_blocks = allocate_slots, cache_blocks

    def file_tail(self, request: Request, key: BlockHash, tokens: int) -> None:
        """Files the block in which the request's first `tokens` end in the prefix cache."""
        pool = self._cache.block_pool
        if pool.get_cached_block(key, [0]) is None:
            block = self._cache.get_blocks(request.request_id).blocks[0][tokens // self._scheduler.block_size]
            pool._insert_block_hash(make_block_hash_with_group_id(key, 0), block, tokens)

    def with_tail(self, prefix: Prefix, key: BlockHash, length: int) -> Prefix | None:
        """The prefix with the first tokens of a cached block after it. None if that block has been evicted."""
        if not (tail := self._cache.block_pool.get_cached_block(key, [0])):
            return None
        return Prefix(self._cache.create_kv_cache_blocks(([*prefix.blocks.blocks[0], *tail],)), prefix.tokens + length)


class _Shortened:
    """A request that claims to have fewer tokens."""

    def __init__(self, request: Request, num_tokens: int) -> None:
        self._request = request
        self.num_tokens = num_tokens

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)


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
