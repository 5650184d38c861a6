"""vLLM has two model runners. All that differs between them is in their hooks, and this is the one place that picks."""

from typing import TypeAlias

from vllm.config import VllmConfig

from strictserve.engine.worker.v1 import V1Hooks
from strictserve.engine.worker.v2 import V2Hooks

RunnerHooks: TypeAlias = V1Hooks | V2Hooks


def hooks_for(config: VllmConfig) -> type[RunnerHooks]:
    return V2Hooks if config.use_v2_model_runner else V1Hooks
