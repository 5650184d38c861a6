"""Reads `class_shares`: how common the user knows each value of a closed field to be."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from strictserve.core.errors import ApiError
from strictserve.features.calibration.labels import Entry
from strictserve.features.scoring.values import as_text

ClassShares = Mapping[str, Mapping[str, float]]

# Shares that were rounded need not add up to exactly 1.
_ROUNDING = 0.02
# No value is ruled out, since the schema allows it.
_LEAST_SHARE = 1e-4


def read_class_shares(stated: ClassShares, entry: Entry) -> dict[str, dict[str, float]]:
    """By pointer, the share of each candidate's JSON text. `entry` shows the scored fields. Raises ApiError."""
    fields = entry.get("field_scores", {})
    for pointer in stated:
        if pointer not in fields:
            known = f"They are {', '.join(map(as_text, fields))}." if fields else "This request scores none."
            raise _refusal(f"names {as_text(pointer)}, which is not the pointer of a scored field. {known}")
    return {at: _shares(at, shares, [each["value"] for each in fields[at]]) for at, shares in stated.items()}


def _shares(pointer: str, stated: Mapping[str, float], values: list[Any]) -> dict[str, float]:
    # A key is always a string, so any other value is named by its JSON text.
    texts = {as_text(value): as_text(value) for value in values}
    texts |= {value: as_text(value) for value in values if isinstance(value, str)}
    for name in stated:
        if name not in texts:
            hint = "".join(f" Did you mean {close}?" for close in get_close_matches(name, set(texts.values()), n=1))
            raise _refusal(f"has {as_text(name)} at {as_text(pointer)}, which the schema does not allow.{hint}")
    shares = {texts[name]: share for name, share in stated.items()}
    others, total = [text for text in map(as_text, values) if text not in shares], sum(shares.values())
    if any(share < 0 for share in shares.values()) or total > 1 + _ROUNDING or (not others and total < 1 - _ROUNDING):
        raise _refusal(f"at {as_text(pointer)} must be shares from 0 to 1 that add up to 1, and they make {total:g}.")
    shares |= {text: (1 - total) / len(others) for text in others}
    return {text: max(share, _LEAST_SHARE) for text, share in shares.items()}


def _refusal(cause: str) -> ApiError:
    return ApiError(f"class_shares {cause}", param="class_shares", code="invalid_value")
