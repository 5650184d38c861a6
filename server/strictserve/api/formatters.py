"""How chat completions and plain completions lay out a choice."""

import codecs
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any, Protocol

from strictserve.core.generation import CallPiece, Delta, TokenLogprob

Json = dict[str, Any]
TokenBytes = Callable[[int], bytes]


class ResponseFormatter(Protocol):
    id_prefix: str
    whole_object: str
    chunk_object: str

    def whole(self, index: int, delta: Delta) -> Json: ...

    def openings(self, choices: int) -> Iterator[Json]:
        """What a stream starts with, in index order."""

    def chunk(self, index: int, delta: Delta) -> Json: ...


def our_fields(delta: Delta) -> Json:
    fields = {"closed_early": delta.closed_early or None, "slots": delta.slots, "field_scores": delta.field_scores}
    return {name: value for name, value in fields.items() if value is not None}


def logprob_entries(rows: list[TokenLogprob], token_bytes: TokenBytes) -> list[Json]:
    def entry(token: int, logprob: float) -> Json:
        data = token_bytes(token)
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

    return [{**entry(row.token, row.logprob), "top_logprobs": [entry(*each) for each in row.likeliest]} for row in rows]


def _choice(index: int, delta: Delta, /, **content: Any) -> Json:
    return {"index": index, **content, "finish_reason": delta.finish_reason, **our_fields(delta)}


def _call(piece: CallPiece, text: str) -> Json:
    """The SDK joins whatever a stream repeats, so only the first piece has the id and the name."""
    call = piece.call
    kind, key = ("custom", "input") if call.is_custom else ("function", "arguments")
    return (
        {"id": call.id, "type": kind, kind: {"name": call.name, key: text}} if piece.is_first else {kind: {key: text}}
    )


class ChatFormatter:
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, token_bytes: TokenBytes, with_logprobs: bool, with_reasoning: bool = True) -> None:
        self._token_bytes = token_bytes
        self._with_reasoning = with_reasoning
        self._with_logprobs = with_logprobs

    def whole(self, index: int, delta: Delta) -> Json:
        message: Json = {"role": "assistant", "content": delta.text, "refusal": None, **self._reasoning(delta)}
        if delta.calls:
            by_call = (list(pieces) for _, pieces in groupby(delta.calls, lambda piece: piece.call))
            message["tool_calls"] = [_call(pieces[0], "".join(piece.text for piece in pieces)) for pieces in by_call]
            message["content"] = delta.text or None
        return _choice(index, delta, message=message, logprobs=self._logprobs(delta))

    def openings(self, choices: int) -> Iterator[Json]:
        for index in range(choices):
            yield _choice(index, Delta(), delta={"role": "assistant", "content": ""}, logprobs=None)

    def chunk(self, index: int, delta: Delta) -> Json:
        content = self._reasoning(delta) | ({"content": delta.text} if delta.text else {})
        if delta.calls:
            content["tool_calls"] = [{"index": each.call.index, **_call(each, each.text)} for each in delta.calls]
        return _choice(index, delta, delta=content, logprobs=self._logprobs(delta))

    def _reasoning(self, delta: Delta) -> Json:
        # Clients of vLLM read the first name, and those of DeepSeek, SGLang and llama.cpp the second.
        is_shown = delta.reasoning and self._with_reasoning
        return dict.fromkeys(("reasoning", "reasoning_content"), delta.reasoning) if is_shown else {}

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self._with_logprobs:
            return None
        return {"content": logprob_entries(delta.logprobs, self._token_bytes), "refusal": None}


class CompletionFormatter:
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
