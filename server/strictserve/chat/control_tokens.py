"""Keeps the control tokens that a caller types apart from those that the chat template writes.

Before rendering, a typed one has its first character swapped for a stand-in. Encoding puts the character back, and
gives the text around it ordinary tokens only.
"""

import json
import re
import secrets
from collections.abc import Iterable, Sequence
from functools import cached_property
from itertools import groupby
from os.path import commonprefix
from typing import Any

from strictserve.core.errors import ApiError
from strictserve_grammar import Vocabulary

# Letters and digits come through every filter of a template unchanged.
_NONCE = f"q{secrets.token_hex(6)}z"
_STAND_IN = re.compile(rf"{_NONCE}(\d{{1,6}})z")
_MARKUP = re.compile("[<\\[|\uff5c]")
_HTML_TAG = re.compile(r"</?(?!think>)[a-z]+[1-6]?>")


class ControlTokens:
    def __init__(self, tokenizer: Any, template: str = "", vocabulary: Vocabulary | None = None) -> None:
        self._tokenizer, self._given_vocabulary = tokenizer, vocabulary
        if vocabulary:
            vocabulary.encode(b"")  # Loads its encoder, which would hold up every stream at the first typed token.
        # Markers such as <tool_call> steer a model too, though not flagged as special. Gemma's <table> does not.
        tokens = {
            token_id: token
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special
            or (_MARKUP.search(token.content) and (not _HTML_TAG.fullmatch(token.content) or token.content in template))
        }
        self.ids = frozenset(tokens)
        names = sorted({token.content for token in tokens.values()} - {""})
        self.pattern = re.compile(f"({_any_of(names)})")
        # A template may supply the last character, as in <parameter=KEY>.
        unclosed = _any_of(sorted(name[:-1] for name in names if name.endswith(">") and len(name) > 3))
        self._start = re.compile(rf'(?={self.pattern.pattern}|{unclosed}(?:"|\Z)).', re.DOTALL)
        is_folded = any(token.normalized for token in tokens.values())
        self._normalizer = tokenizer.backend_tokenizer.normalizer if is_folded else None

    @cached_property
    def vocabulary(self) -> Vocabulary:
        return self._given_vocabulary or Vocabulary.from_tokenizer(self._tokenizer)

    def defused(self, value: Any, param: str = "messages") -> Any:
        """A JSON value in whose strings and keys `encode` will find no control token."""
        text = json.dumps(value, ensure_ascii=False)
        if not (self._start.search(text) or self._folds_into_one(text)):
            return value
        try:
            return self._defused(value)
        except RecursionError:
            raise ApiError(f"{param} is nested too deeply.", param=param, code="invalid_value") from None

    def encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        if _NONCE not in text:
            return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))
        tokens = self.encode("", add_special_tokens)
        for is_typed, pieces in groupby(self.pattern.split(text), lambda piece: _NONCE in piece):
            run = "".join(pieces)
            tokens += self.vocabulary.encode(restored(run).encode()) if is_typed else self.encode(run)
        return tokens

    def encode_as_text(self, texts: Sequence[str]) -> list[list[int]]:
        """Each of a caller's texts in ordinary tokens."""
        encoded = self._tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
        pairs = zip(texts, encoded, strict=True)
        return [tokens if self.ids.isdisjoint(tokens) else self.encode(self.defused(text)) for text, tokens in pairs]

    def _defused(self, value: Any) -> Any:
        if isinstance(value, dict):
            return {self._defused(key): self._defused(member) for key, member in value.items()}
        if isinstance(value, list):
            return [self._defused(item) for item in value]
        if not isinstance(value, str):
            return value
        value = self._start.sub(_stand_in, value)
        return re.sub(r"[^\x00-\x7f]", _stand_in, value) if self._folds_into_one(value) else value

    def _folds_into_one(self, text: str) -> bool:
        """A normaliser can turn look-alike characters into a control token."""
        if self._normalizer is None or text.isascii():
            return False
        return bool(self._start.search(self._normalizer.normalize_str(text)))


def restored(text: str) -> str:
    return _STAND_IN.sub(lambda match: chr(int(match[1])), text)


def _stand_in(match: re.Match[str]) -> str:
    return f"{_NONCE}{ord(match[0])}z"


def _any_of(names: Iterable[str]) -> str:
    """Sorted names as a trie, the longest first. A tokenizer may have thousands, too many to try one by one."""
    branches, may_end = [], False
    for first, group in groupby(names, lambda name: name[:1]):
        alike = list(group)
        shared = commonprefix(alike)  # noqa: RUF071
        if first:
            branches.append(re.escape(shared) + _any_of(name[len(shared) :] for name in alike))
        may_end |= not first
    if not branches:
        return "" if may_end else "(?!)"
    return f"(?:{'|'.join(branches)}){'?' * may_end}"
