"""Reshapes messages until a chat template takes them and shows the text of each."""

import re
from collections.abc import Callable, Iterable, Iterator
from itertools import groupby

from strictserve.core.generation import Message

Step = Callable[[list[Message]], list[Message]]

THOUGHT_FIELDS = ("reasoning_content", "reasoning", "thinking")


def outline(messages: list[Message]) -> tuple[list[Message], dict[str, str]]:
    """The same turns with a short label for each text, and the role of each label's message."""
    labels: dict[str, str] = {}
    ids: dict[str, str] = {}

    def label(index: int) -> str:
        labels[text := f"label{len(labels)}here"] = messages[index]["role"]
        return text

    def call_id(stated: str) -> str:
        return ids.setdefault(stated, f"{len(ids):09}")

    def call_outline(call: Message, index: int) -> Message:
        is_object = isinstance(call["function"]["arguments"], dict)
        function = {"name": "f", "arguments": {"x": label(index)} if is_object else label(index)}
        return {"id": call_id(call["id"]), "type": "function", "function": function}

    outlined = []
    for index, message in enumerate(messages):
        turn: Message = {"role": message["role"], "content": message["content"]}
        turn |= {"content": label(index)} if (message["content"] or "").strip() else {}
        turn |= {name: "x" for name in ("name", *THOUGHT_FIELDS) if message.get(name)}
        if "tool_call_id" in message:
            turn["tool_call_id"] = call_id(message["tool_call_id"])
        if "tool_calls" in message:
            turn["tool_calls"] = [call_outline(call, index) for call in message["tool_calls"]]
        outlined.append(turn)
    return outlined, labels


def missing_labels(labels: Iterable[str], text: str) -> list[str]:
    shown = set(re.findall(r"label\d+here", text))
    return [label for label in labels if label not in shown]


def as_parts(messages: list[Message]) -> list[Message]:
    """Some vision templates pass over content that is a string."""
    return [{**message, "content": [{"type": "text", "text": message["content"] or ""}]} for message in messages]


def shows_parts_raw(text: str) -> bool:
    """Whether a template has printed the list of parts, not their text."""
    return "'text': 'label" in text or '"text": "label' in text


def shapes(messages: list[Message]) -> Iterator[tuple[tuple[Step, ...], list[Message]]]:
    """The messages as they are and then ever more changed, each time with the steps that lead there."""
    yield (), messages
    taken: tuple[Step, ...] = ()
    thoughts = (_with_empty_thoughts, _without_thoughts)
    for step in (_one_system_turn, _alternating, _user_first, *thoughts, _text_before_calls, _no_system_turn):
        if (changed := step(messages)) != messages:
            messages, taken = changed, (*taken, step)
            yield taken, messages


def _joined(messages: list[Message]) -> Message:
    content = "\n\n".join(filter(None, (message["content"] for message in messages)))
    return {**messages[-1], "content": content}


def _one_system_turn(messages: list[Message]) -> list[Message]:
    system = [message for message in messages if message["role"] == "system"]
    return [_joined(system), *(message for message in messages if message["role"] != "system")] if system else messages


def _alternating(messages: list[Message]) -> list[Message]:
    merged = []
    for role, group in groupby(messages, lambda message: message["role"]):
        run = list(group)
        merged += run if role == "tool" or any("tool_calls" in message for message in run[:-1]) else [_joined(run)]
    return merged


def _user_first(messages: list[Message]) -> list[Message]:
    start = int(messages[0]["role"] == "system")
    if messages[start:] and messages[start]["role"] == "user":
        return messages
    return [*messages[:start], {"role": "user", "content": ""}, *messages[start:]]


def _with_empty_thoughts(messages: list[Message]) -> list[Message]:
    return [{"reasoning_content": "", **message} if message["role"] == "assistant" else message for message in messages]


def _without_thoughts(messages: list[Message]) -> list[Message]:
    """Most templates drop earlier thinking themselves, and a few refuse it."""
    return [{name: value for name, value in message.items() if name not in THOUGHT_FIELDS} for message in messages]


def _text_before_calls(messages: list[Message]) -> list[Message]:
    split = []
    for message in messages:
        if "tool_calls" in message and message["content"]:
            split += [{"role": "assistant", "content": message["content"]}, {**message, "content": ""}]
        else:
            split.append(message)
    return split


def _no_system_turn(messages: list[Message]) -> list[Message]:
    return [_joined(messages[:2]), *messages[2:]] if messages[0]["role"] == "system" else messages
