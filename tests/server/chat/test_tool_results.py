"""A tool's result reaches the call whose id it names, whatever order the client sends results in."""

import re
from itertools import permutations

import pytest

from strictserve.api.anthropic.messages import AnthropicMessage
from strictserve.api.items import InputItem, read_items
from strictserve.api.messages import ChatMessage, read_messages
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.results import in_call_order
from strictserve.features.upstream.outgoing import UpstreamRequest
from tests.support.calls import TEMPLATE
from tests.support.families import STYLES
from tests.support.models import tokenizer

STOCK = {"bolts": "1717", "nuts": "2400", "pins": "9393"}
QUESTION = {"role": "user", "content": "How many?"}


def chat(order):
    calls = [{"id": item, "function": {"name": "stock", "arguments": {"item": item}}} for item in STOCK]
    results = [{"role": "tool", "tool_call_id": item, "content": STOCK[item]} for item in order]
    stated = [QUESTION, {"role": "assistant", "tool_calls": calls}, *results]
    return read_messages([ChatMessage(**each) for each in stated])


def responses(order):
    calls = [{"type": "function_call", "call_id": item, "name": "stock", "arguments": {"item": item}} for item in STOCK]
    results = [{"type": "function_call_output", "call_id": item, "output": STOCK[item]} for item in order]
    return read_items([InputItem(**each) for each in [QUESTION, *calls, *results]])


def anthropic(order):
    calls = [{"type": "tool_use", "id": item, "name": "stock", "input": {"item": item}} for item in STOCK]
    results = [{"type": "tool_result", "tool_use_id": item, "content": STOCK[item]} for item in order]
    stated = [QUESTION, {"role": "assistant", "content": calls}, {"role": "user", "content": results}]
    return [message for each in stated for message in AnthropicMessage(**each).for_template("messages")]


@pytest.fixture(scope="module")
def renderer():
    return Renderer(tokenizer(), 1000, TEMPLATE.read_text())


@pytest.mark.parametrize("api", [chat, responses, anthropic])
@pytest.mark.parametrize("options", [{}, *({"calls": family} for family in STYLES)])
def test_the_prompt_is_the_same_for_every_order_of_results(renderer, api, options):
    prompts = {tuple(renderer.chat(Conversation(api(each), options=options))[0].tokens) for each in permutations(STOCK)}
    (tokens,) = prompts
    assert re.findall("|".join(STOCK.values()), tokenizer().decode(tokens)) == [*STOCK.values()]


def test_an_upstream_gets_them_in_order_too():
    body = UpstreamRequest(Conversation(chat(reversed(STOCK))), {}, 1, None, True).body()
    assert [message["content"] for message in body["messages"][2:]] == [*STOCK.values()]


def read(outline):
    """Capitals are one message's calls, a small letter is the result of that call, and a dot is a user's message."""
    return [
        {"role": "assistant", "content": "", "tool_calls": [{"id": name.lower()} for name in word]}
        if word.isupper()
        else {"role": "user", "content": word}
        if word == "."
        else {"role": "tool", "tool_call_id": word[0], "content": word}
        for word in outline.split()
    ]


@pytest.mark.parametrize(
    ("sent", "shown"),
    [
        ("AB b a AB b2 a2", "AB a b AB a2 b2"),  # The ids repeat in each turn.
        ("A B b a", "A B a b"),  # Each call is a message.
        ("AB b . a", "AB a . b"),
        ("ABC c b", "BCA b c"),  # One call has no result.
        ("AB b C a c", "BA b C c A a"),  # A result comes a turn late.
        ("AA a1 a2", "AA a1 a2"),
        ("AB x y", "AB x y"),  # The ids name no call.
        ("AB b x", "AB x b"),
        (". x AB", ". x AB"),
    ],
)
def test_irregular_histories(sent, shown):
    assert in_call_order(read(sent)) == read(shown)
