"""Bounds the time and memory that parsing JSON will take, before it is parsed: `[]` grows thirtyfold."""

import numpy as np

from strictserve.core.limits import MAX_JSON_CONTAINERS, MAX_JSON_KEYS, MAX_JSON_VALUES

_LIMITS = (
    (b"[{", MAX_JSON_CONTAINERS, "objects and lists"),
    (b":", MAX_JSON_KEYS, "keys"),
    (b",", MAX_JSON_VALUES, "values"),
)


def excess(text: bytes) -> str | None:
    """What this UTF-8 has too many of, if anything."""
    # Counting inside strings too is quicker, and settles it for all but the largest.
    return _first_excess(text) and _first_excess(_outside_strings(text))


def _first_excess(text: bytes) -> str | None:
    for marks, limit, what in _LIMITS:
        if len(text) > limit and sum(map(text.count, marks)) > limit:
            return f"more than {limit:,} {what}"
    return None


def _outside_strings(text: bytes) -> bytes:
    codes = np.frombuffer(text.replace(b"\\\\", b"").replace(b'\\"', b""), np.uint8)
    return codes[~np.logical_xor.accumulate(codes == ord('"'))].tobytes()
