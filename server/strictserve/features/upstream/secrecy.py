"""Keeps the upstream's key out of all that we pass on, since an upstream may echo it."""

import re
from typing import Any

from strictserve.core.scanning import split_at_mark

REDACTED = "[redacted]"
# A shorter key is a placeholder such as EMPTY, and hiding it would damage ordinary answers.
_SHORTEST_SECRET = 8


class Redactor:
    def __init__(self, key: str | None) -> None:
        self._key = key or ""
        self._is_secret = len(self._key) >= _SHORTEST_SECRET
        # JSON inside a string may spell any character with an escape.
        escaped = (rf"(?:\\?{re.escape(each)}|\\(?:u00|x|U000000)(?i:{ord(each):02x}))" for each in self._key)
        self._spellings = re.compile("".join(escaped))

    def text(self, text: str) -> str:
        if not self._is_secret:
            return text
        return self._spellings.sub(REDACTED, text) if "\\" in text else text.replace(self._key, REDACTED)

    def error(self, value: Any) -> Any:
        """The JSON of an error, in which even a placeholder is hidden."""
        if isinstance(value, dict):
            return {name: self.error(item) for name, item in value.items()}
        if isinstance(value, list):
            return [self.error(item) for item in value]
        if isinstance(value, str) and self._key:
            return re.sub(rf"(?<!\w){re.escape(self._key)}(?!\w)", REDACTED, self.text(value))
        return value

    def so_far(self, text: str, is_all: bool) -> tuple[str, str]:
        """Of a text that is still growing: what can be sent, and the end that may yet turn into the key."""
        if not self._is_secret or is_all:
            return self.text(text), ""
        safe, mark, rest = split_at_mark(self.text(text), [self._key], is_all)
        return safe, (mark or "") + rest
