"""`strictserve inspect` tells how a model would be served."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from strictserve.chat.renderer import Renderer
from strictserve.cli.inspection import as_lines, chat_facts
from strictserve.core.errors import StartError
from tests.support.calls import TEMPLATE
from tests.support.models import MODEL, tokenizer


def test_it_reports_what_the_server_would_derive(tmp_path):
    template = tmp_path / "template.jinja"
    template.write_text("{% set calls, thinks = 'key_value', 'always' %}" + TEMPLATE.read_text())
    command = [Path(sys.executable).with_name("strictserve"), "inspect", MODEL, "--chat-template", template, "--json"]
    facts = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)

    assert facts["tokenizer"]["end_tokens"] == ["<|im_end|>"]
    assert facts["tools"]["example"] == (
        "<tool_call>get_weather<arg_key>city</arg_key><arg_value>Bern</arg_value>"
        "<arg_key>days</arg_key><arg_value>3</arg_value></tool_call>"
    )
    assert (facts["thinking"]["end"], facts["thinking"]["by_default"]) == ("</think>", "on")
    assert (facts["jump_forward"]["enabled"], facts["images"], facts["refused"]) == (True, False, None)
    assert "Tools:         the model's own format, XML arguments, parallel calls" in as_lines(facts)


def test_a_template_with_no_tools_gets_the_plain_format():
    facts = chat_facts(Renderer(tokenizer(), 100))
    assert (facts["tools"]["format"], facts["thinking"]) == ("plain", None)


def test_a_broken_template_is_named_as_the_cause():
    with pytest.raises(StartError, match="No filter named"):
        chat_facts(Renderer(tokenizer(), 100, "{{ messages | nonsense }}"))
