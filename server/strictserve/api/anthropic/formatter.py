"""The wire format of Messages."""

import json
import uuid
from collections.abc import Iterator
from itertools import groupby

from pydantic_core import from_json

from strictserve.api.anthropic.protocol import MessagesRequest
from strictserve.api.errors import anthropic_error
from strictserve.api.replies import Json, encode_event
from strictserve.core.errors import ApiError
from strictserve.core.generation import Call, Delta, Usage

_STOP_REASONS = {
    "stop": "end_turn",
    "length": "max_tokens",
    "repetition": "max_tokens",
    "tool_calls": "tool_use",
    "content_filter": "refusal",
}
# Clients resend only thinking that has a signature. We check none.
_SIGNATURE = "unsigned"


class MessagesFormatter:
    def __init__(self, body: MessagesRequest, model: str) -> None:
        self._head = {"id": f"msg_{uuid.uuid4().hex}", "type": "message", "role": "assistant", "model": model}
        self._shows_thinking = not (body.thinking and body.thinking.display == "omitted")
        self._has_started = False
        self._blocks = 0
        self._open: str | None = None

    def whole(self, outputs: list[tuple[int, Delta]]) -> Json:
        answer = Delta.joined([delta for _, delta in outputs])
        content = [_thinking(answer.reasoning * self._shows_thinking, _SIGNATURE)] if answer.reasoning else []
        if answer.text or answer.finish_reason == "stop":
            content.append(_text(answer.text))
        for call, run in groupby(answer.calls, lambda piece: piece.call):
            pieces = list(run)
            content.append(_tool_use(call, _input("".join(piece.text for piece in pieces), pieces[-1].is_last)))
        return {**self._head, "content": content, **_ending(answer), "usage": _usage(answer.usage)}

    def events(self, index: int, delta: Delta) -> Iterator[bytes]:
        return (encode_event(event, event["type"]) for event in self._events(delta))

    def end(self, error: ApiError | None) -> Iterator[bytes]:
        last = anthropic_error(error) if error else {"type": "message_stop"}
        yield encode_event(last, last["type"])

    def _events(self, delta: Delta) -> Iterator[Json]:
        if not self._has_started:
            self._has_started = True
            usage = _usage(Usage(delta.usage.prompt_tokens, cached_tokens=delta.usage.cached_tokens))
            yield {
                "type": "message_start",
                "message": {**self._head, "content": [], **_ending(Delta()), "usage": usage},
            }
        if delta.reasoning:
            yield from self._enter(_thinking("", ""))
            yield from self._more("thinking_delta", "thinking", delta.reasoning * self._shows_thinking)
        if delta.text or delta.finish_reason == "stop":
            yield from self._enter(_text(""))
            yield from self._more("text_delta", "text", delta.text)
        for piece in delta.calls:
            yield from self._enter(_tool_use(piece.call, {}))
            yield from self._more("input_json_delta", "partial_json", piece.text)
            if piece.is_last:
                yield from self._leave()
        if delta.finish_reason:
            yield from self._leave()
            yield {"type": "message_delta", "delta": _ending(delta), "usage": _usage(delta.usage)}

    def _enter(self, block: Json) -> Iterator[Json]:
        if self._open != block["type"]:
            yield from self._leave()
            self._open = block["type"]
            yield {"type": "content_block_start", "index": self._blocks, "content_block": block}

    def _more(self, kind: str, key: str, text: str) -> Iterator[Json]:
        if text:
            yield {"type": "content_block_delta", "index": self._blocks, "delta": {"type": kind, key: text}}

    def _leave(self) -> Iterator[Json]:
        if self._open == "thinking":
            yield from self._more("signature_delta", "signature", _SIGNATURE)
        if self._open:
            yield {"type": "content_block_stop", "index": self._blocks}
            self._open, self._blocks = None, self._blocks + 1


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _thinking(thought: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": thought, "signature": signature}


def _tool_use(call: Call, arguments: Json) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _input(arguments: str, is_whole: bool) -> Json:
    """A cut call has the arguments that it got to the end of, as the SDK reads them from a stream."""
    value: Json = json.loads(arguments) if is_whole else from_json(arguments.strip() or "{}", allow_partial=True)
    return value


def _ending(delta: Delta) -> Json:
    reason = "stop_sequence" if delta.stop_string else _STOP_REASONS.get(delta.finish_reason or "")
    return {"stop_reason": reason, "stop_sequence": delta.stop_string, **delta.extensions()}


def _usage(usage: Usage) -> Json:
    # Anthropic's counts add up to the prompt, where OpenAI's cached tokens are a part of it.
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": usage.reasoning_tokens},
    }
