"""Notices when `strictserve extract` applies a calibration to inputs unlike those that it was made on."""

from collections.abc import Iterable
from random import Random
from typing import Any

from strictserve.core.calibration import InputProfile
from strictserve.features.calibration.input_profile import are_unlike, profile_of

_COMPARED_TEXTS = 500


def drift_note(calibration: dict[str, Any], texts: Iterable[str]) -> str | None:
    """A calibration that has no profile of its inputs, as those of version 0.1 have none, gets no note."""
    if "inputs" not in calibration:
        return None
    profile = profile_of(_drawn(texts))
    if not (profile and are_unlike(InputProfile.model_validate(calibration["inputs"]), profile)):
        return None
    return (
        "Note: these inputs look unlike those that the calibration was made on, in their words or their length. Its "
        "corrections and its precision may not hold here. Calibrate again on a random sample of these inputs."
    )


def _drawn(texts: Iterable[str]) -> list[str]:
    """An even draw from the whole stream, since files are often sorted."""
    random, drawn = Random(0), []
    for seen, text in enumerate(texts):
        if seen < _COMPARED_TEXTS:
            drawn.append(text)
        elif (place := random.randrange(seen + 1)) < _COMPARED_TEXTS:
            drawn[place] = text
    return drawn
