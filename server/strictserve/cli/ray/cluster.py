"""Connects to the Ray cluster at `RAY_ADDRESS`, or starts one on this machine, and runs actors on it."""

import importlib.metadata
import logging
import os
import re
import secrets
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, Any
from unittest import mock

from strictserve.cli.ray.placement import BLOCKS_AN_ACTOR, Placement
from strictserve.core.errors import StartError

if TYPE_CHECKING:
    from ray.data import Dataset

# Ray reads these when it is imported, and hands them on to its processes.
_LOCAL_CLUSTER = {
    # Despite its name, this makes Ray listen on loopback alone, and not look for this machine's public address.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "VLLM_HOST_IP": "127.0.0.1",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Only blocks of rows go there. By default Ray sets aside 30% of the memory, which the engines need.
_LOCAL_OBJECT_STORE_BYTES = 512 << 20
# By default Ray tries without end, even if a block ends its actor every time.
_TRIES_OF_A_BLOCK = 8
_OUR_ERROR = re.compile(r"StartError\)?: (.+)")


class Cluster:
    def __init__(self, placement: Placement, arguments: dict[str, Any]) -> None:
        self.placement, self._arguments = placement, arguments

    def run_on_actors(self, dataset: "Dataset", actor: type, rows: int, **arguments: Any) -> "Dataset":
        """`dataset` has at most `rows` rows, in blocks of any size."""
        import ray.data

        block = self.placement.block_rows(rows)
        placement = replace(self.placement, actors=max(1, min(self.placement.actors, rows)))
        pool = ray.data.ActorPoolStrategy(
            size=placement.actors,
            max_tasks_in_flight_per_actor=BLOCKS_AN_ACTOR,
            max_concurrent_calls_per_actor=BLOCKS_AN_ACTOR,
            enable_true_multi_threading=True,
        )
        # Ray 2.61 has no other way to bound the tries.
        warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")
        return dataset.repartition(target_num_rows_per_block=block).map_batches(
            actor,
            fn_constructor_kwargs=self._arguments | arguments,
            batch_format="pyarrow",
            batch_size=block,
            compute=pool,
            num_cpus=placement.cpus,
            num_gpus=placement.gpus,
            max_task_retries=_TRIES_OF_A_BLOCK - 1,
        )


@contextmanager
def connect(arguments: dict[str, Any], actors: int | None, gpus_per_actor: int | None) -> Iterator[Cluster]:
    """`arguments` are those of `Extractor`. Turns Ray's failures into StartError."""
    is_local = os.environ.get("RAY_ADDRESS", "local") in ("", "local")
    if is_local:
        os.environ.update(_LOCAL_CLUSTER)
        # Without a token, any user of this machine could run code on the cluster.
        os.environ.setdefault("RAY_AUTH_MODE", "token")
        os.environ.setdefault("RAY_AUTH_TOKEN", secrets.token_hex(32))
    try:
        import ray.data
    except ImportError as error:
        raise StartError(f"--ray needs Ray Data ({error}). Install strictserve[ray].") from None
    try:
        _start_local_cluster() if is_local else ray.init(logging_level=logging.WARNING)
    except Exception as error:  # Ray raises a plain one when its processes are slow to start.
        raise StartError(f"cannot use the Ray cluster: {error}") from None
    try:
        if gpus_per_actor is None and importlib.metadata.version("torch").endswith("+cpu"):
            gpus_per_actor = 0
        placement = Placement.plan([node["Resources"] for node in ray.nodes() if node["Alive"]], actors, gpus_per_actor)
        if placement.gpus > 1:  # The user's own flags come later, and so win.
            flags = ["--tensor-parallel-size", str(placement.gpus), *arguments["engine_flags"]]
            arguments = arguments | {"engine_flags": flags}
        yield Cluster(placement, arguments)
    except ray.exceptions.RayError as error:
        # Ray quotes an actor's traceback. Of an error of ours, the user needs only the message.
        ours = _OUR_ERROR.findall(str(error))
        raise StartError(ours[-1] if ours else f"the job failed on Ray. The same command goes on.\n{error}") from None
    finally:
        ray.shutdown()


def _start_local_cluster() -> None:
    import ray
    from ray._private.node import Node
    from ray._private.utils import get_num_cpus

    # Even with the dashboard and usage reports off, Ray starts an API server whose one task is to ask the clouds'
    # metadata addresses where it runs. Ray has no option to leave it out.
    with mock.patch.object(Node, "start_api_server"):
        ray.init(
            address="local",
            include_dashboard=False,
            # The extra one is for Ray's brief tasks that read and write, so that the engines get all the real cores.
            num_cpus=get_num_cpus() + 1,
            object_store_memory=_LOCAL_OBJECT_STORE_BYTES,
            logging_level=logging.WARNING,
        )
