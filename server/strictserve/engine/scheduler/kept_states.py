"""A request whose hidden states are kept must compute its whole answer, even what the prefix cache already holds."""

from typing import Any

from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request

from strictserve.engine.messages import KeptStates


class StateKeepingScheduler(Scheduler):
    def _get_local_prefix_cache_hit(self, request: Request) -> Any:
        kept = KeptStates.of(request.sampling_params)
        return super()._get_local_prefix_cache_hit(_PromptOnly(request, kept.prompt_tokens) if kept else request)


class _PromptOnly:
    """The request as the cache sees it: without its opening, or what it wrote before a preemption."""

    def __init__(self, request: Request, num_tokens: int) -> None:
        self._request = request
        self.num_tokens = num_tokens

    def __getattr__(self, name: str) -> Any:
        return getattr(self._request, name)
