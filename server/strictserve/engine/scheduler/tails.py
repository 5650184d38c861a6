"""Lets requests share a prefix to its very last token. vLLM's prefix cache shares whole blocks only.

Without this, each branch of a score would compute up to a block of the prompt again: several times its own tokens.
"""

from array import array

from vllm.v1.core.kv_cache_utils import BlockHash, generate_block_hash_extra_keys
from vllm.v1.request import Request

from strictserve.engine.messages import is_trunk
from strictserve.engine.scheduler.seam import Prefix, Seam


class Tails:
    """Files a trunk's last, partly filled block in the prefix cache. vLLM copies it for each request that hits it."""

    def __init__(self, seam: Seam, block_tokens: int) -> None:
        self._seam, self._block_tokens = seam, block_tokens
        self._can_share = seam.can_share_tails
        self._lengths: set[int] = set()

    def file(self, request: Request) -> None:
        """For a request that has ended. A trunk that was aborted before its sample may not have computed its tail."""
        if not (self._can_share and is_trunk(request.sampling_params) and request.num_output_tokens):
            return
        if length := request.num_prompt_tokens % self._block_tokens:
            key = self._key(request, request.num_prompt_tokens - length, length)
            self._seam.file_tail(request, key, request.num_prompt_tokens)
            self._lengths.add(length)

    def extend(self, request: Request, prefix: Prefix) -> Prefix:
        """The prefix of whole blocks, with the longest tail that continues it."""
        for length in sorted(self._lengths, reverse=True):
            # The last token is always computed, for its logits.
            if prefix.tokens + length < request.num_tokens and (
                longer := self._seam.with_tail(prefix, self._key(request, prefix.tokens, length), length)
            ):
                return longer
        return prefix

    def _key(self, request: Request, start: int, length: int) -> BlockHash:
        before = request.block_hashes[start // self._block_tokens - 1] if start else b""
        tokens = array("I", request.all_token_ids[start : start + length]).tobytes()
        # The same tokens give other KV under another adapter, with other pixels, or for another cache_salt.
        extras, _ = generate_block_hash_extra_keys(request, start, start + length, 0)
        return BlockHash(b"tail %d %d %b%b%r" % (start, length, tokens, before, extras))
