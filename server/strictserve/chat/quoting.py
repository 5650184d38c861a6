"""Makes a caller's text fit for a prompt: no longer than allowed, and never read as a control token."""

import json
import re
import threading
from typing import Any

from cachetools import LRUCache

from strictserve.core.errors import ApiError

# More than most text has, so that an ordinary prompt is encoded in one go.
_CHARACTERS_A_TOKEN = 8
_CACHED_CHARACTERS = 4 << 20


class Quoter:
    def __init__(self, tokenizer: Any) -> None:
        self._tokenizer = tokenizer
        # Markers such as <tool_call> steer a model too, though they are not flagged as special.
        controls = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special or token.content.startswith(("<", "["))
        }
        self._control_ids = set(controls)
        self._control_start = re.compile(f"(?={'|'.join(map(re.escape, controls.values())) or '(?!)'}).", re.DOTALL)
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

    def defused(self, value: Any) -> Any:
        """A JSON value with those escapes inside its strings, for a template that writes the JSON itself."""
        text = json.dumps(value, ensure_ascii=False)
        return json.loads(self._control_start.sub(lambda match: _escape(match[0]).replace("\\", "\\\\"), text))

    def first_tokens(self, text: str, most: int, add_special_tokens: bool = False) -> list[int]:
        """All of the text's tokens, or more than `most` of them. Megabytes would take many seconds to encode."""
        length = (most + 1) * _CHARACTERS_A_TOKEN
        while len(tokens := self._encode(text[:length], add_special_tokens)) <= most and length < len(text):
            length *= 4
        return tokens

    def _quote(self, text: str, param: str, most: int) -> str:
        text = self._control_start.sub(lambda match: _escape(match[0]), text)
        tokens = self.first_tokens(text, most)
        if not self._control_ids.isdisjoint(tokens):
            # A normaliser can fold look-alike characters into a control token.
            text = re.sub(r"[^\x00-\x7f]", lambda match: _escape(match[0]), text)
            tokens = self.first_tokens(text, most)
        if not self._control_ids.isdisjoint(tokens):
            raise ApiError(
                f"{param} holds text that this model reads as a special token. Set schema_in_prompt to false.",
                param=param,
                code="invalid_schema",
            )
        return text if len(tokens) <= most else f"{self._tokenizer.decode(tokens[:most])} ... (cut short)"

    def _encode(self, text: str, add_special_tokens: bool) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))


def _escape(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[start : start + 4]}" for start in range(0, len(units), 4))
