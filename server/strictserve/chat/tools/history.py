"""Puts the calls and results of earlier turns into a form that the chat template takes."""

import hashlib
import itertools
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
    ids: dict[str, str] = {}
    count = itertools.count()

    def as_wanted(call: Message) -> Message:
        function = call["function"]
        named = f"functions.{function['name']}:{next(count)}"
        ids[call["id"]] = {"any": call["id"], "short": _short(call["id"]), "named": named}[own.ids]
        if own.arguments_as_text and not isinstance(function["arguments"], str):
            function = function | {"arguments": json.dumps(function["arguments"], ensure_ascii=False)}
        return {"id": ids[call["id"]], "type": "function", "function": function}

    turns = []
    for message in map(dict, messages):
        if stated := message.get("tool_call_id"):
            message["tool_call_id"] = ids.get(stated) or (_short(stated) if own.ids == "short" else stated)
        if calls := [as_wanted(call) for call in message.pop("tool_calls", ())]:
            if "reasoning" in message:
                message["thinking"] = message["reasoning"]  # Where gpt-oss and LFM2 look for it.
            if own.shows_calls:
                message |= {"content": message["content"] or own.no_content, "tool_calls": calls}
            else:
                message["content"] += own.written(
                    [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
                )
        turns.append(message)
    return turns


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
    return PLAIN.written([(call["function"]["name"], call["function"]["arguments"])])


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


def _short(call_id: str) -> str:
    return hashlib.sha256(call_id.encode()).hexdigest()[:9]
