"""Thinking through the real server. The test model never ends a thought by itself, so budgets and copying do."""

import re

import pytest

from tests.support.calls import (
    LAMP,
    PET,
    all_at_once,
    answer,
    calls,
    chat_body,
    choices,
    copying,
    document,
    named,
    tool,
)
from tests.support.models import tokenizer

BUDGET = 6
MARK_TOKENS = len(tokenizer().encode("</think>"))


def thinking(schema=None, how="always", **fields):
    return chat_body(schema, **{"chat_template_kwargs": {"thinks": how}, "thinking_token_budget": BUDGET, **fields})


def copied(text, **fields):
    return thinking(how="optionally", messages=copying(text), thinking_token_budget=None, max_tokens=24, **fields)


BODIES = {
    "schema": thinking(PET),
    "streamed": thinking(PET, stream=True),
    "hidden": thinking(PET, include_reasoning=False),
    "regex": thinking(regex="[0-9]{2}"),
    "named": thinking(tools=[tool("set_lamp", LAMP)], tool_choice=named("set_lamp")),
    "required": thinking(tools=[tool("set_lamp", LAMP)], tool_choice="required", close_on_limit=True, max_tokens=70),
    "free": thinking(max_tokens=20),
    "cut": thinking(PET, thinking_token_budget=None, max_tokens=4),
    "closed": thinking(PET, thinking_token_budget=None, max_tokens=36, close_on_limit=True),
    "no effort": thinking(PET, reasoning_effort="none"),
    "switched off": thinking(PET, how="optionally", reasoning_effort="none"),
    "chosen": copied("<think>One. Two</think> Three. Four", stop="."),
    "chosen before a choice": copied("<think>One two</think> no", guided_choice=["yes", "no"], schema_in_prompt=False),
    "not chosen": copied('{"kind": "cat"}', schema=PET, schema_in_prompt=False),
    "no reasoning model": chat_body(PET, reasoning_effort="high", verbosity="low", thinking_token_budget=BUDGET),
}


@pytest.fixture(scope="module")
def responses(server):
    return all_at_once(server, BODIES)


def test_thinking_keeps_to_its_budget_and_out_of_the_document(responses):
    reply = answer(responses["schema"])
    (choice,) = reply["choices"]
    document(choice, PET)
    assert choice["message"]["reasoning"] == choice["message"]["reasoning_content"]
    assert 0 < len(tokenizer().encode(choice["message"]["reasoning"])) <= BUDGET
    assert 0 < reply["usage"]["completion_tokens_details"]["reasoning_tokens"] <= BUDGET + MARK_TOKENS
    assert "closed_early" not in choice


def test_a_stream_has_the_same_thinking_and_a_caller_can_do_without(responses):
    whole, streamed, hidden = (choices(responses[case])[0]["message"] for case in ("schema", "streamed", "hidden"))
    assert (streamed["reasoning"], streamed["content"]) == (whole["reasoning"], whole["content"])
    assert hidden == {"role": "assistant", "content": whole["content"], "refusal": None}


def test_any_kind_of_answer_can_follow_thinking(responses):
    answered = {case: choices(responses[case])[0] for case in ("regex", "named", "required", "free", "closed")}
    assert all(choice["message"]["reasoning"] for choice in answered.values())
    assert re.fullmatch("[0-9]{2}", answered["regex"]["message"]["content"])
    assert calls(answered["named"], set_lamp=LAMP)
    assert calls(answered["required"], set_lamp=LAMP)
    assert "think>" not in answered["free"]["message"]["content"]
    document(answered["closed"], PET)


def test_an_answer_cut_while_thinking_has_no_content(responses):
    (choice,) = choices(responses["cut"])
    assert (choice["finish_reason"], choice["message"]["content"]) == ("length", "")
    assert choice["message"]["reasoning"]


def test_a_model_that_chooses_to_think_is_not_stopped_or_held_until_it_has(responses):
    message = choices(responses["chosen"])[0]["message"]
    assert (message["reasoning"], message["content"].strip()) == ("One. Two", "Three")
    message = choices(responses["chosen before a choice"])[0]["message"]
    assert message["reasoning"] == "One two"
    assert message["content"] in ("yes", "no")


@pytest.mark.parametrize("case", ["no effort", "switched off", "not chosen", "no reasoning model"])
def test_without_thinking_the_document_comes_at_once(responses, case):
    (choice,) = choices(responses[case])
    document(choice, PET)
    assert "reasoning" not in choice["message"]
