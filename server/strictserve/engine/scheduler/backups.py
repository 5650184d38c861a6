"""Lets a model with recurrent state take back a rejected draft.

Attention writes over a rejected token's KV, but a recurrent state has taken that token in for good. So the state is
copied to a spare slot of vLLM's pool before a draft. After a rejection it is copied back, and the next pass computes
the accepted tokens again, along with its own. That costs tokens, and never a pass.

vLLM's own speculation keeps a slot for each drafted token. That allows only a few, and its kernels cannot take a jump.
"""

from dataclasses import dataclass
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.kv_cache_interface import MambaSpec
from vllm.v1.request import Request

from strictserve.engine.scheduler.jumps import Jumps
from strictserve.engine.scheduler.seam import Seam


@dataclass(slots=True)
class _Backup:
    request: Request
    tokens: int
    """How many tokens the saved state has taken in."""
    slots: list[Any]
    """The blocks that hold the request's running state, one for each group of recurrent layers."""
    spares: list[Any]
    preemptions: int
    must_restore: bool = False
    is_spent: bool = False
    """It has been restored, and no draft relies on it any more."""


class Backups:
    def __init__(self, seam: Seam, jumps: Jumps) -> None:
        self._seam, self._jumps = seam, jumps
        self._block_tokens = {
            group: spec.block_size for group, spec in enumerate(seam.cache_specs) if isinstance(spec, MambaSpec)
        }
        self._backups: dict[str, _Backup] = {}

    @property
    def are_needed(self) -> bool:
        return bool(self._block_tokens)

    def restore(self, output: SchedulerOutput) -> None:
        """For each pass that is planned, before any draft is added to it."""
        for request_id, backup in list(self._backups.items()):
            # A spent one is freed a pass late, or this pass could write to it before its copy has been read.
            if backup.is_spent or backup.request.num_preemptions != backup.preemptions:
                self.forget(request_id)
            elif backup.must_restore and request_id in output.num_scheduled_tokens:
                self._seam.copy_blocks(backup.spares, backup.slots, output)
                backup.must_restore, backup.is_spent = False, True

    def room(self, request: Request, scheduled: int) -> int:
        """How long a draft may be. The pass must stay inside one block, since the state at a block's end is cached."""
        start = request.num_computed_tokens
        if start < request.num_prompt_tokens:  # A rejection would have the prompt computed again.
            return 0
        return min(size - 1 - start % size - scheduled if start % size else 0 for size in self._block_tokens.values())

    @staticmethod
    def share(pass_share: float, scheduled: int) -> float:
        """What a saved pass is worth, given that a rejection has this pass's other tokens computed twice."""
        return max(0, pass_share - scheduled) / 2

    def add_draft(self, request: Request, tokens: list[int], output: SchedulerOutput) -> bool:
        """Adds the draft to the pass, and saves the state before it. False if too few blocks are free."""
        start = request.num_computed_tokens
        slots = [self._seam.block_of(request, group, start // size) for group, size in self._block_tokens.items()]
        # If the request has a backup, this pass restores it, so it already is the state to go back to.
        backup = self._backups.get(request.request_id)
        if not backup and any(copy.dst_block_id == slots[0].block_id for copy in output.kv_cache_block_copies or ()):
            return False  # The state is yet to be copied from the prefix cache, and a pass's copies have no order.
        spares = backup.spares if backup else self._seam.borrow_blocks(len(self._block_tokens))
        if spares is None:
            return False
        if not self._seam.add_draft(request, tokens, output):
            if not backup:
                self._seam.return_blocks(spares)
            return False
        if not backup:
            self._seam.copy_blocks(slots, spares, output)
        self._backups[request.request_id] = _Backup(request, start, slots, spares, request.num_preemptions)
        return True

    def settle(self, request: Request, was_rejected: bool) -> None:
        """Once the request has the tokens of its draft's pass."""
        backup = self._backups.get(request.request_id)
        if backup and was_rejected and request.num_preemptions == backup.preemptions and not request.is_finished():
            backup.must_restore = True
            self._seam.compute_again_from(request, backup.tokens)
            self._jumps.resend(request, backup.tokens)
        else:
            self.forget(request.request_id)

    def forget(self, request_id: str) -> None:
        if backup := self._backups.pop(request_id, None):
            self._seam.return_blocks(backup.spares)
