"""Lets requests share a prefix to its very last token. vLLM's prefix cache shares whole blocks only.

Without this, each branch of a score would compute up to a block of the prompt again: several times its own tokens.
"""

from array import array
from typing import Any

from vllm.v1.core.kv_cache_utils import BlockHash, generate_block_hash_extra_keys, make_block_hash_with_group_id
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.request import Request

from strictserve.engine.messages import is_trunk


class TailSharingScheduler(Scheduler):
    """Files a trunk's last, partly filled block in the prefix cache. vLLM copies it for each request that hits it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        managers = self.kv_cache_manager.coordinator.single_type_managers
        self._can_share = (
            self.kv_cache_manager.enable_caching
            and [type(manager) for manager in managers] == [FullAttentionManager]
            and managers[0].block_size == self.cache_config.block_size
            and not (self.connector or self.use_eagle or self.enable_kv_cache_events)
        )
        self._tail_lengths: set[int] = set()

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        # A trunk that was aborted before its sample may not have computed its last block.
        if self._can_share and is_trunk(request.sampling_params) and request.num_output_tokens:
            self._file_tail(request)
        return super()._free_request(request, *args, **kwargs)

    def _get_local_prefix_cache_hit(self, request: Request) -> tuple[Any, ...]:
        blocks, shared, *rest = super()._get_local_prefix_cache_hit(request)
        manager = self.kv_cache_manager
        if self._tail_lengths and manager.prefix_cache_lookup_enabled(request):
            for length in sorted(self._tail_lengths, reverse=True):
                is_shorter = shared + length < request.num_tokens  # The last token is always computed, for its logits.
                if is_shorter and (
                    tail := manager.block_pool.get_cached_block(self._key(request, shared, length), [0])
                ):
                    return manager.create_kv_cache_blocks(([*blocks.blocks[0], *tail],)), shared + length, *rest
        return blocks, shared, *rest

    def _file_tail(self, request: Request) -> None:
        whole_blocks, length = divmod(request.num_prompt_tokens, self.block_size)
        if not length:
            return
        pool = self.kv_cache_manager.block_pool
        key = self._key(request, whole_blocks * self.block_size, length)
        if pool.get_cached_block(key, [0]) is None:
            block = self.kv_cache_manager.get_blocks(request.request_id).blocks[0][whole_blocks]
            pool._insert_block_hash(make_block_hash_with_group_id(key, 0), block, request.num_prompt_tokens)
            self._tail_lengths.add(length)

    def _key(self, request: Request, start: int, length: int) -> BlockHash:
        before = request.block_hashes[start // self.block_size - 1] if start else b""
        tokens = array("I", request.all_token_ids[start : start + length]).tobytes()
        # The same tokens give other KV under another adapter, with other pixels, or for another cache_salt.
        extras, _ = generate_block_hash_extra_keys(request, start, start + length, 0)
        return BlockHash(b"tail %d %d %b%b%r" % (start, length, tokens, before, extras))
