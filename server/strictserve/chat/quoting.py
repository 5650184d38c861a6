"""Makes a caller's schema fit for a prompt: no longer than allowed, and never read as a control token."""

import re
import threading
from typing import Any

from cachetools import LRUCache

from strictserve.chat.control_tokens import ControlTokens
from strictserve.core.errors import ApiError

# More than most text has, so that an ordinary prompt is encoded in one go.
_CHARACTERS_A_TOKEN = 8
_CACHED_CHARACTERS = 4 << 20


class Quoter:
    def __init__(self, tokenizer: Any, controls: ControlTokens) -> None:
        self._tokenizer = tokenizer
        self._controls = controls
        self._control_start = re.compile(f"(?={controls.pattern.pattern}).", re.DOTALL)
        # Quoting takes an encoding of its own, and most requests bring a schema that has been seen before.
        self._quoted: LRUCache[tuple[str, int], tuple[str, int]] = LRUCache(_CACHED_CHARACTERS, lambda pair: pair[1])
        self._lock = threading.Lock()

    def quote(self, text: str, param: str, max_tokens: int) -> str:
        """With a \\u escape wherever the tokenizer would see a control token, so JSON keeps its meaning."""
        with self._lock:
            if known := self._quoted.get((text, max_tokens)):
                return known[0]
        quoted = self._quote(text, param, max_tokens)
        if (size := 200 + len(text) + len(quoted)) <= _CACHED_CHARACTERS:
            with self._lock:
                self._quoted[text, max_tokens] = quoted, size
        return quoted

    def first_tokens(self, text: str, most: int, add_special_tokens: bool = False) -> list[int]:
        """All of the text's tokens, or more than `most` of them. Megabytes would take many seconds to encode."""
        length = (most + 1) * _CHARACTERS_A_TOKEN
        while len(tokens := self._controls.encode(text[:length], add_special_tokens)) <= most and length < len(text):
            length *= 4
        return tokens

    def _quote(self, text: str, param: str, most: int) -> str:
        text = self._control_start.sub(lambda match: _escape(match[0]), text)
        tokens = self.first_tokens(text, most)
        if not self._controls.ids.isdisjoint(tokens):
            # A normaliser can fold look-alike characters into a control token.
            text = re.sub(r"[^\x00-\x7f]", lambda match: _escape(match[0]), text)
            tokens = self.first_tokens(text, most)
        if not self._controls.ids.isdisjoint(tokens):
            raise ApiError(
                f"{param} holds text that this model reads as a special token. Set schema_in_prompt to false.",
                param=param,
                code="invalid_schema",
            )
        return text if len(tokens) <= most else f"{self._tokenizer.decode(tokens[:most])} ... (cut short)"


def _escape(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[start : start + 4]}" for start in range(0, len(units), 4))
