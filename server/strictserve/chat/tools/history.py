"""Puts the calls and results of earlier turns into a form that the chat template takes."""

import hashlib
import json

from strictserve.chat.tools.formats import PLAIN, CallFormat
from strictserve.core.generation import Message


def has_calls(messages: list[Message]) -> bool:
    return any("tool_calls" in message or message["role"] == "tool" for message in messages)


def has_custom_calls(messages: list[Message]) -> bool:
    return any(call["type"] == "custom" for message in messages for call in message.get("tool_calls", ()))


def in_own_format(messages: list[Message], own: CallFormat) -> list[Message]:
    if own.separator is None:
        messages = _one_call_a_turn(messages)
    return [_with_short_ids(message) for message in messages] if own.short_ids else messages


def in_plain_format(messages: list[Message]) -> list[Message]:
    """With no tool role. Results in a row share a turn, since some templates want turns to alternate."""
    plain: list[Message] = []
    more: dict[int, list[str]] = {}
    follows_result = False
    for message in messages:
        message, is_result = dict(message), message["role"] == "tool"
        if is_result:
            message = {"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"}
        if calls := message.pop("tool_calls", None):
            message["content"] = "\n".join(filter(None, [message["content"], *map(_plain_call, calls)]))
        if follows_result and message["role"] == "user":
            more.setdefault(len(plain) - 1, []).append(message["content"])
        else:
            plain.append(message)
        follows_result = is_result
    for index, texts in more.items():  # Adding them one by one would take quadratic time.
        plain[index]["content"] = "\n".join([plain[index]["content"], *texts])
    return plain


def _plain_call(call: Message) -> str:
    if call["type"] == "custom":
        return PLAIN.opening + PLAIN.head_of(call["custom"]["name"], is_custom=True) + str(call["custom"]["input"])
    arguments = call["function"]["arguments"]
    text = arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)
    return PLAIN.opening + PLAIN.head_of(call["function"]["name"]) + text + PLAIN.tail


def _one_call_a_turn(messages: list[Message]) -> list[Message]:
    """Each further call of a turn moves to a turn of its own, just before its result."""
    split: list[Message] = []
    waiting: dict[str, Message] = {}
    for message in messages:
        if message["role"] != "tool":
            split += waiting.values()
            waiting = {}
        elif message.get("tool_call_id") in waiting:
            split.append(waiting.pop(message["tool_call_id"]))
        first, *others = message.get("tool_calls") or [None]
        waiting |= {call["id"]: {"role": "assistant", "content": "", "tool_calls": [call]} for call in others}
        split.append({**message, "tool_calls": [first]} if others else message)
    return [*split, *waiting.values()]


def _with_short_ids(message: Message) -> Message:
    if "tool_call_id" in message:
        return {**message, "tool_call_id": _short(message["tool_call_id"])}
    if "tool_calls" in message:
        return {**message, "tool_calls": [{**call, "id": _short(call["id"])} for call in message["tool_calls"]]}
    return message


def _short(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
