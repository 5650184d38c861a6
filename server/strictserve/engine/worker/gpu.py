"""The worker for NVIDIA GPUs, where a forward pass outlasts the call that launches it."""

import torch

from strictserve.engine.messages import TimedGrammarOutput
from strictserve.engine.worker.masking import MaskingWorker


class MaskingGpuWorker(MaskingWorker):
    def _note_end_of_pass(self) -> None:
        super()._note_end_of_pass()
        self._pass_ended = torch.cuda.Event()
        self._pass_ended.record()

    def _came_late(self, masks: TimedGrammarOutput) -> bool:
        return super()._came_late(masks) and self._pass_ended.query()
