"""Sends a model's earlier thinking back to an upstream in the form that it takes.

In a tool loop, DeepSeek requires `reasoning_content` and Gemini requires `extra_content`. Groq, Cerebras and others
answer 400 to a field that they do not know. No setting says which kind an upstream is, so its error decides.
"""

from typing import Any

Json = dict[str, Any]

REASONING, EXTRA = "reasoning_content", "extra_content"


def with_reasoning_in_every_turn(messages: list[Json]) -> list[Json]:
    """DeepSeek wants the field even where the model's thinking was empty, and clients leave an empty one out."""
    return [{REASONING: "", **message} if message["role"] == "assistant" else message for message in messages]


def adapted(request: Json, complaint: str) -> Json | None:
    """The request to send in place of one that the upstream rejected, or None if it complains of something else."""
    messages = request["messages"]
    if EXTRA in complaint:
        messages = [_without(EXTRA, message) for message in messages]
    if REASONING in complaint and any(REASONING in message for message in messages):
        messages = [_without(REASONING, message) for message in messages]
    elif REASONING in complaint:
        messages = with_reasoning_in_every_turn(messages)
    return None if messages == request["messages"] else request | {"messages": messages}


def _without(field: str, part: Json) -> Json:
    """Takes a message or one of its calls."""
    kept = {name: value for name, value in part.items() if name != field}
    return (
        kept | {"tool_calls": [_without(field, call) for call in part["tool_calls"]]} if "tool_calls" in part else kept
    )
