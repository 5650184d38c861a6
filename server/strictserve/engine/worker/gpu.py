"""The worker for NVIDIA GPUs, where a forward pass outlasts the call that launches it."""

import torch

from strictserve.engine.messages import TimedGrammarOutput
from strictserve.engine.worker.masking import MaskingWorker


class MaskingGpuWorker(MaskingWorker):
    def _device_time(self) -> torch.cuda.Event:
        event = torch.cuda.Event(enable_timing=True)
        event.record()
        return event

    def _seconds_between(self, start: torch.cuda.Event, end: torch.cuda.Event) -> float:
        end.synchronize()
        return float(start.elapsed_time(end)) / 1000

    def _came_late(self, masks: TimedGrammarOutput) -> bool:
        return super()._came_late(masks) and self._forward[1].query()
