"""The record of what a repair changed."""

from typing import Literal, NamedTuple

Action = Literal["stripped", "reformatted", "converted", "renamed", "removed", "added", "rewritten", "completed"]


class Change(NamedTuple):
    action: Action
    pointer: str = ""
    was: str | None = None
    """The part of the original that is gone, as text."""

    def as_json(self) -> dict[str, str]:
        fields = {name: text for name, text in self._asdict().items() if text is not None}
        # An original's escapes can spell half of a surrogate pair, which no reply can hold.
        return {name: text.encode(errors="backslashreplace").decode() for name, text in fields.items()}


def stripped(text: str, start: int, end: int) -> list[Change]:
    """For all that lies around `text[start:end]`."""
    return [Change("stripped", was=part) for part in (text[:start], text[end:]) if part]
