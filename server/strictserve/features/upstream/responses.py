"""Reads the upstream's replies. Only the fields named here are ever passed on."""

import json
from dataclasses import dataclass
from typing import Any

from pydantic import BaseModel, Field, ValidationError

from strictserve.core.generation import FinishReason, Usage
from strictserve.core.limits import MAX_CHOICES
from strictserve.features.upstream import errors
from strictserve.features.upstream.finish_reasons import read_finish_reason
from strictserve.features.upstream.secrecy import Redactor

_MAX_CALLS = 128


class _Part(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | None = None


class _Called(BaseModel):
    name: str | None = None
    arguments: Any = None
    input: str | None = None


class _Call(BaseModel):
    id: Any = None
    function: _Called | None = None
    custom: _Called | None = None
    extra_content: Any = None


class _Message(BaseModel):
    content: str | list[_Part] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None
    extra_content: Any = None
    tool_calls: list[_Call] | None = Field(default=None, max_length=_MAX_CALLS)


class _Choice(BaseModel):
    index: int | None = None
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None


class _Reply(BaseModel):
    choices: list[_Choice] = Field(max_length=MAX_CHOICES)
    usage: Any = None


@dataclass(frozen=True)
class UpstreamCall:
    id: str | None
    name: str
    input: str
    """Its arguments, or a custom tool's text."""
    extra_content: dict[str, Any] | None = None


@dataclass(frozen=True)
class UpstreamResponse:
    """One choice, or in a stream the next piece of one."""

    index: int
    text: str
    reasoning: str
    refusal: str
    calls: list[UpstreamCall]
    finish_reason: FinishReason | None
    """Never tool_calls. None in a piece that is not the last."""
    extra_content: dict[str, Any] | None = None

    @property
    def is_cut(self) -> bool:
        return self.finish_reason == "length"


def read_responses(reply: Any, redactor: Redactor) -> tuple[list[UpstreamResponse], Usage]:
    """From a whole reply, or from one event of a stream."""
    try:
        parsed = _Reply.model_validate(reply)
    except ValidationError as error:
        place = ".".join(map(str, error.errors()[0]["loc"][:4]))
        raise errors.broken(f"it is no chat completion ({place or 'not an object'})") from None
    return [_response(number, each, redactor) for number, each in enumerate(parsed.choices)], _usage(parsed.usage)


def _usage(usage: Any) -> Usage:
    counts = dict(usage) if isinstance(usage, dict) else {}
    for name in ("prompt_tokens_details", "completion_tokens_details"):
        counts |= counts[name] if isinstance(counts.get(name), dict) else {}
    names = ("prompt_tokens", "completion_tokens", "cached_tokens", "reasoning_tokens")
    return Usage(
        **{name: counts[name] for name in names if type(counts.get(name)) is int and 0 <= counts[name] < 2**53}
    )


def _response(number: int, choice: _Choice, redactor: Redactor) -> UpstreamResponse:
    reason, message = choice.finish_reason, choice.message or choice.delta or _Message()
    # A whole reply has ended even if it gives no reason, but an event of a stream has not.
    finish_reason = read_finish_reason(reason or "stop") if reason or choice.message else None
    parts = message.content if isinstance(message.content, list) else [_Part(text=message.content)]
    thought = message.reasoning_content or message.reasoning
    return UpstreamResponse(
        index=number if choice.index is None else choice.index,
        text=redactor.text("".join(part.text or "" for part in parts if part.type.endswith("text"))),
        reasoning=redactor.text(thought) if isinstance(thought, str) else "",
        refusal=redactor.text(message.refusal or "".join(part.refusal or "" for part in parts)),
        calls=[_call(call, redactor) for call in message.tool_calls or ()],
        finish_reason=finish_reason,
        extra_content=_extra(message.extra_content, redactor),
    )


def _call(call: _Call, redactor: Redactor) -> UpstreamCall:
    called = call.function or call.custom or _Called()
    given = called.input if called.arguments is None else called.arguments
    text = "" if given is None else given if isinstance(given, str) else json.dumps(given, ensure_ascii=False)
    call_id = redactor.text(call.id) if isinstance(call.id, str) else None
    extra_content = _extra(call.extra_content, redactor)
    return UpstreamCall(call_id or None, redactor.text(called.name or ""), redactor.text(text), extra_content)


def _extra(stated: Any, redactor: Redactor) -> dict[str, Any] | None:
    if not isinstance(stated, dict):
        return None
    try:
        return dict(json.loads(redactor.text(json.dumps(stated, allow_nan=False))))
    except ValueError:
        raise errors.broken("its extra_content is not JSON") from None
