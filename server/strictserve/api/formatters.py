"""The wire formats of chat completions and plain completions."""

import codecs
import time
import uuid
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from itertools import accumulate, groupby
from operator import itemgetter
from typing import Any

from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest
from strictserve.api.replies import LAST_EVENT, Json, encode_event
from strictserve.core.errors import ApiError
from strictserve.core.generation import CallPiece, Delta, Prompt, TokenLogprob, Usage

TokenBytes = Callable[[int], bytes]


def completion_usage(usage: Usage) -> Json:
    fields = _usage(usage, "prompt", "completion")
    fields["completion_tokens_details"] |= {
        "accepted_prediction_tokens": usage.accepted_prediction_tokens,
        "rejected_prediction_tokens": usage.rejected_prediction_tokens,
    }
    return fields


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
        | ({"drafted": True} if row.is_drafted else {})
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
    if not piece.is_first:
        return {kind: {key: text}}
    extra = {"extra_content": call.extra_content} if call.extra_content else {}
    return {"id": call.id, "type": kind, kind: {"name": call.name, key: text}, **extra}


class _ChoicesFormatter:
    """What the two formats share: a list of choices, and a chunk for each delta."""

    id_prefix: str
    whole_object: str
    chunk_object: str

    def __init__(
        self, body: ChatCompletionRequest | CompletionRequest, model: str, choices: int, token_bytes: TokenBytes
    ) -> None:
        self._head = {"id": f"{self.id_prefix}-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}
        self._choices = choices
        self._token_bytes = token_bytes
        self._with_logprobs = body.logprobs_wanted() is not None
        self._with_token_ids = body.return_token_ids
        self._always_usage = body.stream_options.continuous_usage_stats
        self._with_usage = body.stream_options.include_usage or self._always_usage
        self._opened = 0
        self._usages: dict[int, Usage] = {}
        self._said_once: Json = {}

    def whole(self, outputs: list[tuple[int, Delta]]) -> Json:
        by_choice = groupby(sorted(outputs, key=itemgetter(0)), itemgetter(0))
        answers = [Delta.joined([delta for _, delta in group]) for _, group in by_choice]
        choices = [self._whole_choice(index, answer) for index, answer in enumerate(answers)]
        usage = completion_usage(sum((answer.usage for answer in answers), Usage()))
        return {**self._head, **self._said_once, "object": self.whole_object, "choices": choices, "usage": usage}

    def events(self, index: int, delta: Delta) -> Iterator[bytes]:
        # The SDK's stream helper keeps a choice's unknown fields from its first chunk only, so an upstream's choice,
        # which comes whole, opens with them.
        is_whole = delta.changes is not None
        self._usages[index] = delta.usage
        while self._opened < (index + 1 if is_whole else self._choices):
            if opening := self._opening(self._opened):
                yield self._chunk(
                    [opening | (delta.extensions() if is_whole else {})], Usage(delta.usage.prompt_tokens)
                )
            self._opened += 1
        yield self._chunk([self._chunk_choice(index, delta)], delta.usage)

    def end(self, error: ApiError | None) -> Iterator[bytes]:
        if error:
            yield encode_event(error.body())
        elif self._with_usage:
            yield self._chunk([], sum(self._usages.values(), Usage()))
        yield LAST_EVENT

    def _chunk(self, choices: list[Json], usage: Usage) -> bytes:
        """`usage` is the choice's so far, or with no choice the request's."""
        is_shown = self._always_usage or not choices
        counts = {"usage": completion_usage(usage) if is_shown else None} if self._with_usage else {}
        once, self._said_once = self._said_once, {}
        return encode_event({**self._head, **once, "object": self.chunk_object, **counts, "choices": choices})

    def _token_ids(self, delta: Delta) -> Json:
        return {"token_ids": delta.tokens} if self._with_token_ids else {}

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

    def __init__(
        self, body: ChatCompletionRequest, model: str, token_bytes: TokenBytes, prompts: Sequence[Prompt] = ()
    ) -> None:
        super().__init__(body, model, body.n, token_bytes)
        self._with_reasoning = body.include_reasoning
        self._has_functions = bool(body.functions)
        if body.return_token_ids:
            self._said_once = {"prompt_token_ids": prompts[0].tokens}

    def events(self, index: int, delta: Delta) -> Iterator[bytes]:
        # OpenAI never puts two calls in one chunk, and LlamaIndex reads only the first.
        while len(delta.calls) > 1:
            first = Delta(delta.text, reasoning=delta.reasoning, calls=delta.calls[:1], changes=delta.changes)
            yield from super().events(index, replace(first, usage=delta.usage))
            delta = replace(delta, text="", reasoning="", calls=delta.calls[1:])
        yield from super().events(index, delta)

    def _whole_choice(self, index: int, delta: Delta) -> Json:
        message: Json = {"role": "assistant", "content": delta.text, "refusal": None, **self._asides(delta)}
        if delta.calls:
            by_call = (list(pieces) for _, pieces in groupby(delta.calls, lambda piece: piece.call))
            message["tool_calls"] = [_call(pieces[0], "".join(piece.text for piece in pieces)) for pieces in by_call]
            message["content"] = delta.text or None
        return self._choice(index, delta, "message", message)

    def _opening(self, index: int) -> Json:
        return _choice(index, Delta(), delta={"role": "assistant", "content": ""}, logprobs=None)

    def _chunk_choice(self, index: int, delta: Delta) -> Json:
        content = self._asides(delta) | ({"content": delta.text} if delta.text else {})
        if delta.calls:
            content["tool_calls"] = [{"index": each.call.index, **_call(each, each.text)} for each in delta.calls]
        return self._choice(index, delta, "delta", content)

    def _choice(self, index: int, delta: Delta, key: str, message: Json) -> Json:
        choice = _choice(index, delta, **{key: message}, logprobs=self._logprobs(delta), **self._token_ids(delta))
        if self._has_functions and (calls := message.pop("tool_calls", None)):
            arguments = "".join(call["function"]["arguments"] for call in calls)
            message["function_call"] = {**calls[0]["function"], "arguments": arguments}
        if self._has_functions and delta.finish_reason == "tool_calls":
            choice["finish_reason"] = "function_call"
        return choice

    def _asides(self, delta: Delta) -> Json:
        # Clients of vLLM read the first name, and those of DeepSeek, SGLang and llama.cpp the second.
        is_shown = delta.reasoning and self._with_reasoning
        fields: Json = dict.fromkeys(("reasoning", "reasoning_content"), delta.reasoning) if is_shown else {}
        fields |= {"extra_content": delta.extra_content} if delta.extra_content else {}
        return fields | ({"refusal": delta.refusal, "content": delta.text or None} if delta.refusal else {})

    def _logprobs(self, delta: Delta) -> Json | None:
        if not self._with_logprobs:
            return None
        return {"content": logprob_entries(delta.logprobs, self._token_bytes), "refusal": None}


class CompletionFormatter(_ChoicesFormatter):
    id_prefix = "cmpl"
    whole_object = chunk_object = "text_completion"

    def __init__(
        self, body: CompletionRequest, model: str, token_bytes: TokenBytes, prompts: list[Prompt], echoes: list[str]
    ) -> None:
        super().__init__(body, model, len(prompts) * body.n, token_bytes)
        # What goes before each choice's first delta.
        self._unsent = dict(enumerate(pair for pair in zip(prompts, echoes, strict=True) for _ in range(body.n)))
        self._scores_prompt = body.scores_prompt()
        self._offsets: Counter[int] = Counter()
        self._decoders = [codecs.getincrementaldecoder("utf-8")("replace") for _ in self._unsent]

    def _whole_choice(self, index: int, delta: Delta) -> Json:
        return self._chunk_choice(index, delta)

    def _opening(self, index: int) -> None:
        return None

    def _chunk_choice(self, index: int, delta: Delta) -> Json:
        prompt, echo = self._unsent.pop(index, (None, ""))
        logprobs = self._prompt_logprobs(prompt, echo, delta) if prompt and self._scores_prompt else {}
        self._offsets[index] += len(echo)
        for name, values in self._logprobs(index, delta.logprobs).items():
            logprobs[name] = logprobs.get(name, []) + values
        token_ids = {"prompt_token_ids": prompt.tokens} if prompt and self._with_token_ids else {}
        fields = {"logprobs": logprobs if self._with_logprobs else None, **token_ids, **self._token_ids(delta)}
        return _choice(index, delta, text=echo + delta.text, **fields)

    def _prompt_logprobs(self, prompt: Prompt, echo: str, delta: Delta) -> Json:
        decoder = codecs.getincrementaldecoder("utf-8")("replace")
        *starts, end = accumulate((len(decoder.decode(self._token_bytes(token))) for token in prompt.tokens), initial=0)
        # Nothing predicts the first token.
        first = {
            "tokens": self._name(self._token_bytes(prompt.tokens[0])),
            "token_logprobs": None,
            "top_logprobs": None,
        }
        columns = {name: [first[name], *values] for name, values in self._columns(delta.prompt_logprobs).items()}
        # The tokenizer may have put a start token or a space before the text.
        return {**columns, "text_offset": [max(0, start - max(0, end - len(echo))) for start in starts]}

    def _logprobs(self, index: int, rows: Sequence[TokenLogprob]) -> Json:
        offsets = []
        for row in rows:
            offsets.append(self._offsets[index])
            self._offsets[index] += len(self._decoders[index].decode(_reply_bytes(row, self._token_bytes)))
        return {**self._columns(rows), "text_offset": offsets}

    def _columns(self, rows: Sequence[TokenLogprob]) -> Json:
        return {
            "tokens": [self._name(_reply_bytes(row, self._token_bytes)) for row in rows],
            "token_logprobs": [row.logprob for row in rows],
            "top_logprobs": [
                {self._name(self._token_bytes(token)): logprob for token, logprob in row.likeliest}
                | {self._name(_reply_bytes(row, self._token_bytes)): row.logprob}
                for row in rows
            ],
        }

    def _name(self, data: bytes) -> str:
        try:
            return data.decode()
        except UnicodeDecodeError:  # Names are keys here, so parts of characters must stay distinct.
            return "bytes:" + "".join(f"\\x{byte:02x}" for byte in data)
