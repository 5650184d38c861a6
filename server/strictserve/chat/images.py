"""Carries images through the steps that reshape a conversation's text, as marks inside that text."""

import secrets
from typing import Any

from strictserve.core.generation import ImagePart, Message

_MARK = f"image{secrets.token_hex(8)}here"


def marked(messages: list[Message]) -> tuple[list[Message], list[ImagePart]]:
    """The messages with a mark for each image, and the images in that order."""
    turns: list[Message] = []
    after_results = 0
    for index, message in enumerate(messages):
        turn = {name: value for name, value in message.items() if name != "images"}
        if message["role"] == "tool":
            after_results += len(message.get("images", ()))
        else:
            for image in reversed(message.get("images", ())):
                turn["content"] = turn["content"][: image.offset] + _MARK + turn["content"][image.offset :]
        turns.append(turn)
        # Few templates show an image in a tool's result, so those follow the results in a turn of the user's.
        if after_results and (index + 1 == len(messages) or messages[index + 1]["role"] != "tool"):
            turns.append({"role": "user", "content": _MARK * after_results})
            after_results = 0
    return turns, [image for message in messages for image in message.get("images", ())]


def with_image_parts(message: Message) -> Message:
    """As a vision model's chat template takes it."""
    content = message["content"]
    text = content if isinstance(content, str) else "".join(part["text"] for part in content or ())
    if _MARK not in text:
        return message
    parts: list[dict[str, Any]] = []
    for index, piece in enumerate(text.split(_MARK)):
        parts += [{"type": "image"}] * bool(index) + [{"type": "text", "text": piece}] * bool(piece)
    return {**message, "content": parts}
