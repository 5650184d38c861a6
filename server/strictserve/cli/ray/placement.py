"""How many actors a job gets, with what share of the cluster, and how many rows each takes at a time."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from strictserve.core.errors import StartError

BLOCKS_AN_ACTOR = 4
"""An actor works on so many blocks at once, so that the engine stays full while one of them ends."""
_ROWS_A_BLOCK_ON_GPUS, _ROWS_A_BLOCK_ON_CPUS = 1024, 64


@dataclass(frozen=True)
class Placement:
    actors: int
    cpus: float
    gpus: int

    @classmethod
    def plan(cls, nodes: Sequence[Mapping[str, float]], actors: int | None, gpus: int | None) -> "Placement":
        """`nodes` are the resources of those that are up, and `gpus` is an actor's share. Raises StartError."""
        if gpus is None:
            gpus = int(any(node.get("GPU") for node in nodes))
        if gpus:
            if not (actors := actors or sum(int(node.get("GPU", 0)) // gpus for node in nodes)):
                raise StartError(
                    f"no node of the cluster has {gpus} GPUs. If its nodes start on demand, pass --actors."
                )
            return cls(actors, 1, gpus)
        if not (cores := [node["CPU"] for node in nodes if node.get("CPU")]):
            raise StartError("no node of the cluster offers a CPU.")
        actors = actors or len(cores)
        # Ray's tasks that read and write need a CPU on each node, or they would wait for the actors forever.
        share = max(0, min(cores) - 1) / math.ceil(actors / len(cores))
        return cls(actors, math.floor(share) or math.floor(share * 100) / 100, 0)

    def block_rows(self, rows: int) -> int:
        """A small job is spread over all the actors too."""
        most = _ROWS_A_BLOCK_ON_GPUS if self.gpus else _ROWS_A_BLOCK_ON_CPUS
        return max(1, min(most, math.ceil(rows / (self.actors * BLOCKS_AN_ACTOR))))
