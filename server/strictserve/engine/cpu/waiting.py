"""vLLM's core and workers spin while they wait for each other. On a CPU, that takes cores from the forward pass."""

from typing import Any

from vllm.distributed.device_communicators.shm_broadcast import SpinCondition

_SPIN_SECONDS = 0.001
# A writer drops a notification that closely follows another, so a sleeping reader looks again this often.
_RECHECK_MILLISECONDS = 50

_wait = SpinCondition.wait


def sleep_while_waiting() -> None:
    def wait(condition: Any, timeout_ms: int | None = None) -> None:
        condition.busy_loop_s = _SPIN_SECONDS
        _wait(condition, _RECHECK_MILLISECONDS if timeout_ms is None else min(timeout_ms, _RECHECK_MILLISECONDS))

    SpinCondition.wait = wait
