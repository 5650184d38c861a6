"""Puts a `PassReport` into a pass's output, without making the worker wait for the device."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from vllm.v1.outputs import AsyncModelRunnerOutput, ModelRunnerOutput

from strictserve.core.generation import Overruling
from strictserve.core.watch import MIN_SHARE
from strictserve.engine.messages import PassReport
from strictserve_kernels import Masker

Overrulings = dict[str, list[Overruling]]


class ReportingMasker:
    """Applies a pass's masks, and notes where they overruled the model if the scheduler asks for that."""

    def __init__(self, device: torch.device) -> None:
        self.measures = False
        self._masker = Masker(device)
        self._measured: list[tuple[torch.Tensor, dict[str, Sequence[int]]]] = []

    def apply(
        self, logits: torch.Tensor, masks: NDArray[np.int32], rows: list[int], places: dict[str, Sequence[int]]
    ) -> None:
        """`places` has each masked request, in the masks' order, with the places where it samples in this pass."""
        measured = self._masker.apply(logits, masks, rows, self.measures)
        if measured is not None:
            # The copy is queued before the sampler's work, so it has arrived by the time that the samples have.
            self._measured.append((measured.to("cpu", non_blocking=True), places))

    def take_overrulings(self) -> Callable[[], Overrulings]:
        """A function that gives those of the last pass, once its samples have reached the host."""
        measured, self._measured = self._measured, []
        return partial(_overrulings, measured)


def _overrulings(parts: list[tuple[torch.Tensor, dict[str, Sequence[int]]]]) -> Overrulings:
    found: Overrulings = {}
    for measured, places in parts:
        if overruled := np.flatnonzero(measured.numpy()[:, 1] >= MIN_SHARE).tolist():
            owners = [(request_id, place) for request_id, own in places.items() for place in own]
            for row, (wanted, share) in zip(overruled, measured[overruled].tolist(), strict=True):
                request_id, place = owners[row]
                found.setdefault(request_id, []).append(Overruling(place, int(wanted), share))
    return found


class _ReportingOutput(AsyncModelRunnerOutput):
    def __init__(self, output: AsyncModelRunnerOutput, report: Callable[[], PassReport]) -> None:
        self._output, self._report = output, report

    def get_output(self) -> ModelRunnerOutput:
        return with_report(self._output.get_output(), self._report)


def with_report(output: Any, report: Callable[[], PassReport]) -> Any:
    """`report` is called once the device has sampled."""
    if isinstance(output, AsyncModelRunnerOutput):
        return _ReportingOutput(output, report)
    if isinstance(output, ModelRunnerOutput):
        report().store_in(output)
    return output
