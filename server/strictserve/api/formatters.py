"""The wire formats of chat completions and plain completions."""

import codecs
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import groupby
from operator import itemgetter
from typing import Any

from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest, SamplingRequest
from strictserve.api.replies import LAST_EVENT, Json, encode_event
from strictserve.core.errors import ApiError
from strictserve.core.generation import CallPiece, Delta, TokenLogprob, Usage

TokenBytes = Callable[[int], bytes]


def completion_usage(usage: Usage) -> Json:
    return _usage(usage, "prompt", "completion")


def response_usage(usage: Usage) -> Json:
    return _usage(usage, "input", "output", cache_write_tokens=0)


def _usage(usage: Usage, read: str, written: str, **more: int) -> Json:
    return {
        f"{read}_tokens": usage.prompt_tokens,
        f"{written}_tokens": usage.completion_tokens,
        "total_tokens": usage.prompt_tokens + usage.completion_tokens,
        f"{read}_tokens_details": {"cached_tokens": usage.cached_tokens, **more},
        f"{written}_tokens_details": {"reasoning_tokens": usage.reasoning_tokens},
    }


def logprob_entries(rows: list[TokenLogprob], token_bytes: TokenBytes) -> list[Json]:
    def entry(data: bytes, logprob: float) -> Json:
        return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}

    return [
        entry(_reply_bytes(row, token_bytes), row.logprob)
        | {"top_logprobs": [entry(token_bytes(token), logprob) for token, logprob in row.likeliest]}
        for row in rows
    ]


def _reply_bytes(row: TokenLogprob, token_bytes: TokenBytes) -> bytes:
    return token_bytes(row.token) if row.text is None else row.text


def _choice(index: int, delta: Delta, /, **content: Any) -> Json:
    return {"index": index, **content, "finish_reason": delta.finish_reason, **delta.extensions()}


def _call(piece: CallPiece, text: str) -> Json:
    """The SDK joins whatever a stream repeats, so only the first piece has the id and the name."""
    call = piece.call
    kind, key = ("custom", "input") if call.is_custom else ("function", "arguments")
    return (
        {"id": call.id, "type": kind, kind: {"name": call.name, key: text}} if piece.is_first else {kind: {key: text}}
    )


class _ChoicesFormatter:
    """What the two formats share: a list of choices, and a chunk for each delta."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(self, body: SamplingRequest, model: str, choices: int, token_bytes: TokenBytes) -> None:
        self._head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._choices = choices
        self._token_bytes = token_bytes
        self._with_logprobs = body.logprobs_wanted() is not None
        self._with_usage = body.stream_options.include_usage
        self._opened = 0
        self._usage = Usage()

    def whole(self, outputs: list[tuple[int, Delta]]) -> Json:
        by_choice = groupby(sorted(outputs, key=itemgetter(0)), itemgetter(0))
        answers = [Delta.joined([delta for _, delta in group]) for _, group in by_choice]
        choices = [self._whole_choice(index, answer) for index, answer in enumerate(answers)]
        usage = completion_usage(sum((answer.usage for answer in answers), Usage()))
        return {**self._head, "object": self.whole_object, "choices": choices, "usage": usage}

    def events(self, index: int, delta: Delta) -> Iterator[bytes]:
        # The SDK's stream helper keeps a choice's unknown fields from its first chunk only, so an upstream's choice,
        # which comes whole, opens with them.
        is_whole = delta.changes is not None
        while self._opened < (index + 1 if is_whole else self._choices):
            if opening := self._opening(self._opened):
                yield self._chunk([opening | (delta.extensions() if is_whole else {})])
            self._opened += 1
        if delta.finish_reason:
            self._usage += delta.usage
        yield self._chunk([self._chunk_choice(index, delta)])

    def end(self, error: ApiError | None) -> Iterator[bytes]:
        if error:
            yield encode_event(error.body())
        elif self._with_usage:
            yield self._chunk([], completion_usage(self._usage))
        yield LAST_EVENT

    def _chunk(self, choices: list[Json], usage: Json | None = None) -> bytes:
        counts = {"usage": usage} if self._with_usage else {}
        return encode_event({**self._head, "object": self.chunk_object, **counts, "choices": choices})

    def _whole_choice(self, index: int, delta: Delta) -> Json:
        raise NotImplementedError

    def _opening(self, index: int) -> Json | None:
        raise NotImplementedError

    def _chunk_choice(self, index: int, delta: Delta) -> Json:
        raise NotImplementedError


class ChatFormatter(_ChoicesFormatter):
    id_prefix = "chatcmpl"
    whole_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self, body: ChatCompletionRequest, model: str, token_bytes: TokenBytes) -> None:
        super().__init__(body, model, body.n, token_bytes)
        self._with_reasoning = body.include_reasoning

    def _whole_choice(self, index: int, delta: Delta) -> Json:
        message: Json = {"role": "assistant", "content": delta.text, "refusal": None, **self._asides(delta)}
        if delta.calls:
            by_call = (list(pieces) for _, pieces in groupby(delta.calls, lambda piece: piece.call))
            message["tool_calls"] = [_call(pieces[0], "".join(piece.text for piece in pieces)) for pieces in by_call]
            message["content"] = delta.text or None
        return _choice(index, delta, message=message, logprobs=self._logprobs(delta))

    def _opening(self, index: int) -> Json:
        return _choice(index, Delta(), delta={"role": "assistant", "content": ""}, logprobs=None)

    def _chunk_choice(self, index: int, delta: Delta) -> Json:
        content = self._asides(delta) | ({"content": delta.text} if delta.text else {})
        if delta.calls:
            content["tool_calls"] = [{"index": each.call.index, **_call(each, each.text)} for each in delta.calls]
        return _choice(index, delta, delta=content, logprobs=self._logprobs(delta))

    def _asides(self, delta: Delta) -> Json:
        # Clients of vLLM read the first name, and those of DeepSeek, SGLang and llama.cpp the second.
        is_shown = delta.reasoning and self._with_reasoning
        fields: Json = dict.fromkeys(("reasoning", "reasoning_content"), delta.reasoning) if is_shown else {}
        return fields | ({"refusal": delta.refusal, "content": delta.text or None} if delta.refusal else {})

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self._with_logprobs:
            return None
        return {"content": logprob_entries(delta.logprobs, self._token_bytes), "refusal": None}


class CompletionFormatter(_ChoicesFormatter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(self, body: CompletionRequest, model: str, token_bytes: TokenBytes, echoes: list[str]) -> None:
        super().__init__(body, model, len(echoes), token_bytes)
        self._echoes = echoes
        self._offsets: Counter[int] = Counter()
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in echoes]

    def _whole_choice(self, index: int, delta: Delta) -> Json:
        return {**self._chunk_choice(index, delta), "text": self._echoes[index] + delta.text}

    def _opening(self, index: int) -> Json | None:
        return self._chunk_choice(index, Delta(self._echoes[index])) if self._echoes[index] else None

    def _chunk_choice(self, index: int, delta: Delta) -> Json:
        logprobs = self._logprobs(index, delta) if self._with_logprobs else None
        return _choice(index, delta, text=delta.text, logprobs=logprobs)

    def _logprobs(self, index: int, delta: Delta) -> Json:
        offsets = []
        for row in delta.logprobs:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(self._decoders[index].decode(_reply_bytes(row, self._token_bytes)))
        return {
            "tokens": [self._name(_reply_bytes(row, self._token_bytes)) for row in delta.logprobs],
            "token_logprobs": [row.logprob for row in delta.logprobs],
            "top_logprobs": [
                {self._name(self._token_bytes(token)): logprob for token, logprob in row.likeliest}
                | {self._name(_reply_bytes(row, self._token_bytes)): row.logprob}
                for row in delta.logprobs
            ],
            "text_offset": offsets,
        }

    def _name(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:  # Names are keys here, so parts of characters must stay distinct.
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
