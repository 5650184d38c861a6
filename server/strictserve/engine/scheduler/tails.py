"""Lets requests share a prefix to its very last token. vLLM's prefix cache shares whole blocks only.

Without this, each branch of a score would compute up to a block of the prompt again: several times its own tokens.
So would every request whose instructions end in the middle of a block.
"""

from array import array
from itertools import takewhile
from operator import eq

from cachetools import LRUCache
from vllm.v1.core.kv_cache_utils import BlockHash, generate_block_hash_extra_keys
from vllm.v1.request import Request

from strictserve.engine.messages import is_trunk
from strictserve.engine.scheduler.seam import Prefix, Seam

_MAX_COMMON_TAILS = 1024
# Fewer tokens than this are not worth copying a block for.
_MIN_COMMON_TOKENS = 3


class Tails:
    """Files the block in which a shared prefix ends in the prefix cache. vLLM copies it for each request that hits it.

    A trunk says that its whole prompt will be shared. For other prompts, the tail is what all those that went on from
    the same cached block have had in common.
    """

    def __init__(self, seam: Seam, block_tokens: int) -> None:
        self._seam, self._block_tokens = seam, block_tokens
        self._can_share = seam.can_share_tails
        self._lengths: set[int] = set()  # Those of the trunks' tails
        # By the hash of the block before it, each common tail's tokens and the key of a block that starts with them.
        self._common: LRUCache[BlockHash, tuple[list[int], BlockHash]] = LRUCache(_MAX_COMMON_TAILS)
        self._unfiled: dict[str, int] = {}  # The requests that found no common tail, with where it would start

    def file(self, request: Request) -> None:
        """For a request that has ended. One that was aborted may not have computed its tail."""
        start = self._unfiled.pop(request.request_id, None)
        if not (self._can_share and request.num_computed_tokens >= request.num_prompt_tokens):
            return
        if is_trunk(request.sampling_params):
            if length := request.num_prompt_tokens % self._block_tokens:
                self._file(request, request.num_prompt_tokens - length, length)
                self._lengths.add(length)
        elif start and (before := request.block_hashes[start // self._block_tokens - 1]) not in self._common:
            tokens = request.prompt_token_ids[start : start + self._block_tokens - 1]
            if tokens:
                self._common[before] = tokens, self._file(request, start, len(tokens))

    def extend(self, request: Request, prefix: Prefix) -> Prefix:
        """The prefix of whole blocks, with the longest tail that continues it."""
        for length in sorted(self._lengths, reverse=True):
            # The last token is always computed, for its logits.
            if prefix.tokens + length < request.num_tokens and (
                longer := self._seam.with_tail(prefix, self._key(request, prefix.tokens, length), length)
            ):
                return longer
        # An image's tokens are the same whatever it shows.
        if self._can_share and prefix.tokens and not request.mm_features and not request.num_preemptions:
            return self._with_common_tail(request, prefix) or prefix
        return prefix

    def _with_common_tail(self, request: Request, prefix: Prefix) -> Prefix | None:
        start = prefix.tokens
        before = request.block_hashes[start // self._block_tokens - 1]
        if before not in self._common:
            self._unfiled[request.request_id] = start
            return None
        tokens, key = self._common[before]
        own = request.all_token_ids[start : min(start + len(tokens), request.num_tokens - 1)]
        # The tail only ever gets shorter. Otherwise a caller could read another's prompt off `cached_tokens`, by
        # guessing one token after another.
        del tokens[sum(takewhile(bool, map(eq, tokens, own))) :]
        if len(tokens) < _MIN_COMMON_TOKENS:
            return None
        if (longer := self._seam.with_tail(prefix, key, len(tokens))) is None:
            del self._common[before]
            self._unfiled[request.request_id] = start
        return longer

    def _file(self, request: Request, start: int, length: int) -> BlockHash:
        key = self._key(request, start, length)
        self._seam.file_tail(request, key, start + length)
        return key

    def _key(self, request: Request, start: int, length: int) -> BlockHash:
        before = request.block_hashes[start // self._block_tokens - 1] if start else b""
        tokens = array("I", request.all_token_ids[start : start + length]).tobytes()
        # The same tokens give other KV under another adapter, with other pixels, or for another cache_salt.
        extras, _ = generate_block_hash_extra_keys(request, start, start + length, 0)
        return BlockHash(b"tail %d %d %b%b%r" % (start, length, tokens, before, extras))
