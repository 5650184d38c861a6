"""The part of an engine that runs on a node other than the first: workers only, led from there."""

from vllm.v1.executor.multiproc_executor import MultiprocExecutor

from strictserve.engine.config import EngineSetup


def is_other_node(setup: EngineSetup) -> bool:
    return bool(setup.config.parallel_config.node_rank_within_dp > 0)


def run_workers(setup: EngineSetup) -> None:
    """Returns when a worker ends."""
    MultiprocExecutor(setup.config, monitor_workers=False).start_worker_monitor(inline=True)
