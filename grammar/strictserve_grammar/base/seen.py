"""Sets of JSON texts as sorted tuples: they are shared between copies, and can be searched by prefix."""

from bisect import bisect_left
from collections.abc import Sequence

Seen = tuple[bytes, ...]


def holds(seen: Seen, text: bytes) -> bool:
    index = bisect_left(seen, text)
    return index < len(seen) and seen[index] == text


def added(seen: Seen, text: bytes) -> Seen:
    index = bisect_left(seen, text)
    return seen if seen[index : index + 1] == (text,) else (*seen[:index], text, *seen[index:])


def common_start(texts: Sequence[bytes]) -> bytes:
    first, last = min(texts, default=b""), max(texts, default=b"")
    return next((first[:length] for length, byte in enumerate(first) if byte != last[length]), first)


def starting_with(seen: Seen, prefix: bytes) -> Seen:
    start = bisect_left(seen, prefix)
    if start == len(seen) or not seen[start].startswith(prefix):
        return ()
    return seen[start : bisect_left(seen, prefix + b"\xff", start)]
