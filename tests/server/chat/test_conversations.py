"""What a chat template is found to do, and the prompt that follows from it."""

import json

import jinja2
import pytest

from strictserve.api.messages import ChatMessage
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.config import read_tool_config
from strictserve.chat.tools.formats import BARE, PLAIN
from strictserve.core.constraints import as_constraint
from tests.support.calls import LAMP, MESSAGES, TEMPLATE, named, tool
from tests.support.families import STYLES, call_format
from tests.support.models import chat_tokens, tokenizer

TOOLS = [tool("set_lamp", LAMP, description="Switches a lamp"), tool("get_time")]
HISTORY = [
    *MESSAGES,
    {
        "role": "assistant",
        "tool_calls": [
            {"id": "call_1", "function": {"name": "set_lamp", "arguments": '{"room":"hall","on":true}'}},
            {"id": "call_2", "function": {"name": "get_time", "arguments": ""}},
        ],
    },
    {"role": "tool", "tool_call_id": "call_1", "content": "It is lit."},
    {"role": "tool", "tool_call_id": "call_2", "content": [{"type": "text", "text": "Noon."}]},
]


def prepared(messages=MESSAGES, tools=(), choice="auto", template=None, parser=None, fields=None, **options):
    renderer = Renderer(tokenizer(), 1000, template or TEMPLATE.read_text(), parser)
    messages = [ChatMessage(**message).for_template("messages") for message in messages]
    talk = Conversation(messages, tool_config=read_tool_config(tools, choice, None), options=options, **fields or {})
    prompt, shape = renderer.chat(talk)
    return tokenizer().decode(prompt.tokens), shape


def test_by_default_the_test_template_is_the_models_own():
    for messages in (MESSAGES, [{"role": "system", "content": "Be kind."}, *MESSAGES]):
        text, shape = prepared(messages)
        assert text == tokenizer().decode(chat_tokens(messages))
        assert shape.constraint is shape.thinking is None


@pytest.mark.parametrize("family", STYLES)
def test_a_template_with_a_format_shows_the_tools_itself(family):
    text, shape = prepared(tools=TOOLS, calls=family)
    assert shape.calling.call_format is not PLAIN
    assert text.count(json.dumps(LAMP)) == 1
    assert "To call a tool" not in text


@pytest.mark.parametrize("options", [{}, {"calls": "nested_xml"}])
def test_any_other_template_gets_the_plain_format_before_the_messages(options):
    text, shape = prepared(tools=TOOLS, **options)
    assert shape.calling.call_format is PLAIN
    parts = ("set_lamp: Switches a lamp", json.dumps(LAMP), "get_time", "<tool_call>", MESSAGES[0]["content"])
    assert [text.index(part) for part in parts] == sorted(text.index(part) for part in parts)
    assert text.count(json.dumps(LAMP)) == 1


def test_a_named_call_in_the_plain_format_is_its_arguments_alone():
    text, shape = prepared(tools=TOOLS, choice=named("set_lamp"))
    assert shape.calling.call_format is BARE
    assert (shape.constraint.kind, json.loads(shape.constraint.schema)) == ("json_schema", LAMP)
    assert "get_time" not in text


def test_tools_that_may_not_be_called_leave_the_prompt_alone():
    assert prepared(tools=TOOLS, choice="none", calls="hermes") == prepared()
    assert prepared(tools=TOOLS, fields={"schema_in_prompt": "none"})[0] == prepared()[0]


@pytest.mark.parametrize("tools", [TOOLS, []])
@pytest.mark.parametrize("options", [{}, *({"calls": family} for family in (*STYLES, "nested_xml"))])
def test_earlier_calls_and_their_results_reach_the_model(options, tools):
    text = prepared(HISTORY, tools, **options)[0].partition(MESSAGES[0]["content"])[2]
    for name, arguments, result in (("set_lamp", "hall", "lit"), ("get_time", "get_time", "Noon")):
        assert text.index(name) <= text.index(arguments) < text.index(result)
    assert ("<tool_response>" in text) == (options.get("calls") not in STYLES)


def test_content_that_could_pass_for_an_unmarked_call_gets_the_plain_format():
    def spelling(schema):
        fields = {"content": as_constraint("json_schema", schema, "guided_json")}
        return prepared(tools=TOOLS, fields=fields, calls="llama")[1].calling.call_format

    assert (spelling(LAMP), spelling({"type": "object"})) == (call_format("llama"), PLAIN)


def test_thinking_is_told_from_the_template():
    assert prepared(thinks="always")[1].thinking.is_open
    assert not prepared(thinks="optionally")[1].thinking.is_open
    assert prepared(thinks="optionally", enable_thinking=False)[1].thinking is None
    drops_earlier_thinking = "{% for each in messages %}{{ each.content.split('</think>')[-1] }}{% endfor %}"
    assert prepared(template=drops_earlier_thinking)[1].thinking.tags == THINK


def test_a_named_parser_overrules_the_template():
    assert prepared(parser="qwen3")[1].thinking.tags == THINK
    assert prepared(parser="none", thinks="always")[1].thinking is None


def test_a_template_is_probed_once(monkeypatch):
    renderer = Renderer(tokenizer(), 1000, TEMPLATE.read_text())
    talk = Conversation(MESSAGES, tool_config=read_tool_config(TOOLS, "auto", None), options={"calls": "hermes"})
    first, renders, render = renderer.chat(talk), [], jinja2.Template.render
    monkeypatch.setattr(jinja2.Template, "render", lambda *a, **k: renders.append(a) or render(*a, **k))
    assert (renderer.chat(talk), len(renders)) == (first, 1)


@pytest.mark.parametrize(
    ("more", "is_closed"),
    [
        ({}, True),
        ({"required": [], "title": "Ping"}, True),
        ({"additionalProperties": {}}, False),
        ({"required": ["a"]}, False),
    ],
)
def test_a_tools_empty_properties_are_no_map(more, is_closed):
    (ping,) = read_tool_config([tool("ping", {"type": "object", "properties": {}, **more})], "auto", True).tools
    assert (json.loads(ping.input.schema).get("additionalProperties") is False) == is_closed
