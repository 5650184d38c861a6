"""A second family with real weights: granite-4.0-350m, which was trained to call tools in its own format."""

import json

import httpx
import pytest

from tests.support.calls import CHAT, LAMP, all_at_once, answer, calls, choices, closed, document, response_format, tool
from tests.support.models import hide_media_packages
from tests.support.servers import SMALL_MEMORY, TLS, launch, strictserve_command

GRANITE = "ibm-granite/granite-4.0-350m"
TOOLS = [tool("set_lamp", LAMP, description="Turn a room's lamp on or off.")]
GUEST = closed(guest={"type": "string", "x-verbatim": True}, nights={"type": "integer"})


def asking(text, **fields):
    body = {"messages": [{"role": "user", "content": text}], "tools": TOOLS, "temperature": 0, "max_tokens": 80}
    return body | fields


ONE_CALL = asking("Turn on the hall lamp.", return_token_ids=True)


@pytest.fixture(scope="module")
def replies(tmp_path_factory):
    """Every request is made here, so that the server holds its memory no longer than it must."""
    command = strictserve_command(GRANITE, "--dtype", "float32", "--max-model-len", "512", *SMALL_MEMORY)
    with launch(command, tmp_path_factory.mktemp("granite") / "log") as server:
        server.wait_until_up()
        # The first request leaves the tools in the prefix cache for the others.
        first = httpx.post(server.url + CHAT, json=ONE_CALL, timeout=600, verify=TLS)
        call = answer(first)["choices"][0]["message"]
        result = {"role": "tool", "tool_call_id": call["tool_calls"][0]["id"], "content": "The bulb is broken."}
        bodies = {
            "two calls": asking("Turn on the hall lamp and turn off the attic lamp.", stream=True),
            "no such room": asking("Turn on the cellar lamp.", tool_choice="required"),
            "no call": asking("What is the capital of France?", max_tokens=12),
            "result": asking("", messages=[*ONE_CALL["messages"], call, result], max_tokens=24),
            "schema": asking("Ann Lee stays for 3 nights.", tools=None, response_format=response_format(GUEST)),
        }
        return {"one call": first} | all_at_once(server, bodies)


def test_a_call_has_the_prompt_and_the_tokens_that_plain_transformers_gives(replies):
    hide_media_packages()
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    reply = answer(replies["one call"])
    (choice,) = reply["choices"]
    assert calls(choice, set_lamp=LAMP) == [("set_lamp", {"room": "hall", "on": True})]

    tokenizer = AutoTokenizer.from_pretrained(GRANITE)
    function = {"name": "set_lamp", "description": TOOLS[0]["function"]["description"], "parameters": LAMP}
    tools = [{"type": "function", "function": function}]
    text = tokenizer.apply_chat_template(ONE_CALL["messages"], tools, add_generation_prompt=True, tokenize=False)
    prompt, tokens = tokenizer.encode(text, add_special_tokens=False), choice["token_ids"]
    assert reply["prompt_token_ids"] == prompt
    call = json.dumps({"name": "set_lamp", "arguments": {"room": "hall", "on": True}})
    assert tokenizer.decode(tokens).startswith(f"<tool_call>\n{call}\n</tool_call>")

    # Jumps and drafts wrote many of these tokens, and each is the one that the model would have chosen unaided.
    model = AutoModelForCausalLM.from_pretrained(GRANITE, dtype=torch.float32)
    with torch.inference_mode():
        logits = model(torch.tensor([prompt + tokens[:-1]]), use_cache=False, logits_to_keep=len(tokens)).logits
    assert logits[0].argmax(-1).tolist() == tokens


def test_parallel_calls_are_streamed(replies):
    (choice,) = choices(replies["two calls"])
    made = [arguments for _, arguments in calls(choice, set_lamp=LAMP)]
    assert made == [{"room": "hall", "on": True}, {"room": "attic", "on": False}]


def test_arguments_keep_to_the_schema_where_the_request_does_not(replies):
    (choice,) = choices(replies["no such room"])
    assert calls(choice, set_lamp=LAMP)[0][1]["room"] in ("hall", "attic")


@pytest.mark.parametrize("name", ["no call", "result"])
def test_the_model_may_answer_in_text(replies, name):
    (choice,) = choices(replies[name])
    assert not choice["message"].get("tool_calls") and choice["message"]["content"].strip()


def test_a_schema_is_filled_from_the_text(replies):
    (choice,) = choices(replies["schema"])
    assert document(choice, GUEST) == {"guest": "Ann Lee", "nights": 3}
