"""Lines tool results up with their calls.

A client may send results in the order in which its tools finished, since each names its call by id. Most chat
templates show no ids, so the model can only pair the first result with the first call.
"""

from collections import defaultdict, deque
from collections.abc import Iterator
from itertools import groupby

from strictserve.core.generation import Message


def in_call_order(messages: list[Message]) -> list[Message]:
    ordered: list[Message] = []
    turn: list[Message] = []
    known_calls: dict[str, Message] = {}
    for is_assistant, group in groupby(messages, lambda message: message["role"] == "assistant"):
        if is_assistant:
            turn = list(group)
            known_calls |= {call["id"]: call for message in turn for call in message.get("tool_calls", ())}
        else:
            ordered += _exchange(turn, list(group), known_calls)
            turn = []
    return ordered + turn


def _exchange(turn: list[Message], replies: list[Message], known_calls: dict[str, Message]) -> Iterator[Message]:
    """The assistant's messages, and then the other roles' messages that follow them."""
    calls = [call for message in turn for call in message.get("tool_calls", ())]
    results = [message for message in replies if message["role"] == "tool"]
    by_call, late = _paired(calls, results, known_calls)

    # A call that has no result goes last, or it would seem to have got the next call's.
    answered = {id(calls[place]) for place in by_call}
    for message in turn:
        if answered and "tool_calls" in message:
            message = message | {"tool_calls": sorted(message["tool_calls"], key=lambda call: id(call) not in answered)}
        yield message

    queue = deque([*(by_call[place] for place in sorted(by_call)), *late])
    for message in replies:
        if message["role"] != "tool":
            yield message
            continue
        # The result of an earlier turn's call can only be told from the others if that call is shown again.
        if len(queue) <= len(late) and (call := known_calls.get(queue[0].get("tool_call_id", ""))):
            yield {"role": "assistant", "content": "", "tool_calls": [call]}
        yield queue.popleft()


def _paired(
    calls: list[Message], results: list[Message], known_calls: dict[str, Message]
) -> tuple[dict[int, Message], list[Message]]:
    """The results by the places of their calls, and those that answer none of these calls."""
    places: defaultdict[str | None, deque[int]] = defaultdict(deque)  # Some clients give several calls one id.
    for place, call in enumerate(calls):
        places[call["id"]].append(place)
    by_call, others, late = {}, [], []
    for result in results:
        if waiting := places.get(result.get("tool_call_id")):
            by_call[waiting.popleft()] = result
        else:
            others.append(result)
    # A result whose id names no call is paired by its position, since nothing else is known of it.
    unanswered = deque(place for place in range(len(calls)) if place not in by_call)
    for result in others:
        if unanswered and result.get("tool_call_id") not in known_calls:
            by_call[unanswered.popleft()] = result
        else:
            late.append(result)
    return by_call, late
