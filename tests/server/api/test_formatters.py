"""What a chat's stream promises beyond the SDK's own reading of it."""

import json

from strictserve.api.formatters import ChatFormatter
from strictserve.api.protocol import ChatCompletionRequest
from strictserve.core.generation import Call, CallPiece, Delta
from tests.support.calls import MESSAGES


def test_a_chunk_holds_one_call_at_most():
    pieces = [CallPiece(Call(index, f"call_{index}", "f", False), "{}", True, True) for index in range(3)]
    formatter = ChatFormatter(ChatCompletionRequest(messages=MESSAGES), "model", bytes)
    events = formatter.events(0, Delta("Well.", calls=pieces, finish_reason="tool_calls"))
    _, *choices = (json.loads(event.removeprefix(b"data: "))["choices"][0] for event in events)
    assert [[call["index"] for call in choice["delta"]["tool_calls"]] for choice in choices] == [[0], [1], [2]]
    assert [choice["delta"].get("content") for choice in choices] == ["Well.", None, None]
    assert [choice["finish_reason"] for choice in choices] == [None, None, "tool_calls"]
