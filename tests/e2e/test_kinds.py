"""Regexes, choices, grammars, structural tags, templates and shell policies through the real server."""

import json
import re

import jsonschema
import pytest

from tests.support.calls import CHAT, COMPLETIONS, LAMP, all_at_once, answer, chat_body, choices, copying, events

SUM = r"[0-9](\+[0-9]){1,2}"
GBNF = 'root ::= digit ("+" digit){1,2}\ndigit ::= [0-9]'
LARK = 'start: DIGIT "+" DIGIT ["+" DIGIT]\nDIGIT: /[0-9]/'
TAG = {"type": "tag", "begin": "<n>", "content": {"type": "regex", "pattern": "[0-9]"}, "end": "</n>"}
TEMPLATE = {
    "text": "The pet is a {kind}, and its age in years is {age}. Its lamp: {lamp}",
    "slots": {"kind": {"choice": ["cat", "dog"]}, "age": {"regex": "[0-9]{1,2}"}, "lamp": {"json": LAMP}},
}
POLICY = {"commands": {"ls": {"flags": ["-l"], "max_args": 0}}, "max_pipes": 0}

SPELLINGS = {
    "regex": ({"regex": SUM}, SUM),
    "guided_regex": ({"guided_regex": SUM, "stream": True}, SUM),
    "TGI's regex": ({"response_format": {"type": "regex", "value": SUM}}, SUM),
    "structured regex": ({"structured_outputs": {"regex": SUM}}, SUM),
    "closed regex": ({"regex": "[a-z ]{5,}!", "max_tokens": 6, "close_on_limit": True}, "[a-z ]{5,}!"),
    "guided_choice": ({"guided_choice": ["oui", "non"]}, "oui|non"),
    "structured choice": ({"structured_outputs": {"choice": ["晴れ", "雨"]}}, "晴れ|雨"),
    "ebnf": ({"ebnf": GBNF}, SUM),
    "grammar": ({"grammar": GBNF.replace("\n", "\r\n")}, SUM),
    "guided_grammar": ({"guided_grammar": LARK}, SUM),
    "structured grammar": ({"structured_outputs": {"grammar": LARK}}, SUM),
    "tag": ({"response_format": {"type": "structural_tag", "format": TAG}}, "<n>[0-9]</n>"),
    "structured tag": (
        {"structured_outputs": {"structural_tag": json.dumps({"type": "structural_tag", "format": TAG})}},
        "<n>[0-9]</n>",
    ),
    "tag with a special token": (
        {"response_format": {"type": "structural_tag", "format": {**TAG, "end": "<repo_name>"}}},
        "<n>[0-9]<repo_name>",
    ),
    "older tag": (
        {
            "messages": copying("<b>Hello</b>"),
            "max_tokens": 12,
            "close_on_limit": True,
            "response_format": {
                "type": "structural_tag",
                "structures": [{"begin": "<b>", "schema": '{"type": "boolean"}', "end": "</b>"}],
                "triggers": ["<b>"],
            },
        },
        "(?s)<b>(true|false)</b>.*",
    ),
    "shell": ({"structured_outputs": {"shell": POLICY}, "messages": copying("rm -rf build; ls")}, "ls( -l)*"),
}


@pytest.fixture(scope="module")
def responses(server):
    bodies = {name: chat_body(**fields) for name, (fields, _) in SPELLINGS.items()}
    for stream in (False, True):
        bodies["template", stream] = chat_body(structured_outputs={"template": TEMPLATE}, stream=stream)
    return all_at_once(server, bodies)


@pytest.mark.parametrize("name", SPELLINGS)
def test_each_spelling_is_enforced(responses, name):
    (choice,) = choices(responses[name])
    assert choice["finish_reason"] == "stop"
    assert re.fullmatch(SPELLINGS[name][1], choice["message"]["content"])


def test_a_templates_blanks_come_back_by_name(responses):
    (choice,) = choices(responses["template", False])
    assert choice["message"]["content"] == TEMPLATE["text"].format(**choice["slots"])
    assert choice["slots"]["kind"] in ("cat", "dog")
    jsonschema.validate(json.loads(choice["slots"]["lamp"]), LAMP)
    assert events(responses["template", True])[-1]["choices"][0]["slots"] == choice["slots"]


def test_a_templates_fixed_text_costs_no_passes(http, server):
    template = {
        "text": "Fixed words come first, then {a}, and many more fixed words.",
        "slots": {"a": {"regex": "[12]"}},
    }
    before = server.metric("strictserve_forward_passes_total")
    reply = answer(http.post(COMPLETIONS, json={"prompt": "Hi", "structured_outputs": {"template": template}}))
    assert reply["choices"][0]["slots"]["a"] in ("1", "2")
    assert server.metric("strictserve_forward_passes_total") - before <= 3 < reply["usage"]["completion_tokens"] / 4


def test_a_cut_answer_ends_with_length_and_has_no_slots(http):
    (choice,) = choices(http.post(CHAT, json=chat_body(structured_outputs={"template": TEMPLATE}, max_tokens=3)))
    assert choice["finish_reason"] == "length"
    assert "slots" not in choice
