"""How chat completions and plain completions lay out a choice."""

import codecs
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from strictserve.generation import Delta

Json = dict[str, Any]
TokenBytes = Callable[[int], bytes]


class Layout(Protocol):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def whole(self, index: int, delta: Delta) -> Json: ...

    def openings(self, choices: int) -> Iterator[Json]:
        """What a stream starts with, in index order."""

    def chunk(self, index: int, delta: Delta) -> Json: ...


def _choice(index: int, delta: Delta, /, **content: Any) -> Json:
    choice = {"index": index, **content, "finish_reason": delta.finish_reason}
    return {**choice, "closed_early": True} if delta.closed_early else choice


class ChatLayout:
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, token_bytes: TokenBytes, with_logprobs: bool) -> None:
        self._token_bytes = token_bytes
        self._with_logprobs = with_logprobs

    def whole(self, index: int, delta: Delta) -> Json:
        message = {"role": "assistant", "content": delta.text, "refusal": None}
        return _choice(index, delta, message=message, logprobs=self._logprobs(delta))

    def openings(self, choices: int) -> Iterator[Json]:
        for index in range(choices):
            yield _choice(index, Delta(), delta={"role": "assistant", "content": ""}, logprobs=None)

    def chunk(self, index: int, delta: Delta) -> Json:
        content = {"content": delta.text} if delta.text else {}
        return _choice(index, delta, delta=content, logprobs=self._logprobs(delta))

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self._with_logprobs:
            return None
        content = [
            {**self._entry(row.token, row.logprob), "top_logprobs": [self._entry(*rival) for rival in row.likeliest]}
            for row in delta.logprobs
        ]
        return {"content": content, "refusal": None}

    def _entry(self, token: int, logprob: float) -> Json:
        data = self._token_bytes(token)
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}


class CompletionLayout:
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, token_bytes: TokenBytes, with_logprobs: bool, echoes: list[str]) -> None:
        self._token_bytes = token_bytes
        self._with_logprobs = with_logprobs
        self._echoes = echoes
        self._offsets: Counter[int] = Counter()
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in echoes]

    def whole(self, index: int, delta: Delta) -> Json:
        return {**self.chunk(index, delta), "text": self._echoes[index] + delta.text}

    def openings(self, choices: int) -> Iterator[Json]:
        for index in range(choices):
            if self._echoes[index]:
                yield self.chunk(index, Delta(self._echoes[index]))

    def chunk(self, index: int, delta: Delta) -> Json:
        logprobs = self._logprobs(index, delta) if self._with_logprobs else None
        return _choice(index, delta, text=delta.text, logprobs=logprobs)

    def _logprobs(self, index: int, delta: Delta) -> Json:
        offsets = []
        for row in delta.logprobs:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(self._decoders[index].decode(self._token_bytes(row.token)))
        return {
            "tokens": [self._name(row.token) for row in delta.logprobs],
            "token_logprobs": [row.logprob for row in delta.logprobs],
            "top_logprobs": [
                {self._name(token): logprob for token, logprob in [*row.likeliest, (row.token, row.logprob)]}
                for row in delta.logprobs
            ],
            "text_offset": offsets,
        }

    def _name(self, token: int) -> str:
        data = self._token_bytes(token)
        try:
            return data.decode()
        except UnicodeDecodeError:  # Names are keys here, so parts of characters must stay distinct.
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
