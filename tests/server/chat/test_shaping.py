"""No message is lost, whatever a template refuses or passes over, and an effort reaches it in its own words."""

import pytest

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.core.errors import ApiError
from tests.support.models import tokenizer

TURN = "[{{ m.role }}]{{ m.content }}"
FUSSY = {
    "refuses a later system turn": "{{ raise_exception('first') if m.role == 'system' and not loop.first }}" + TURN,
    "drops a later system turn": "{% if m.role != 'system' or loop.first %}" + TURN + "{% endif %}",
    "drops every system turn": "{% if m.role != 'system' %}" + TURN + "{% endif %}",
    "wants turns to alternate": "{{ raise_exception('no') if (m.role == 'user') != (loop.index0 is even) }}" + TURN,
    "reads parts only": "[{{ m.role }}]{% for part in m.content if part.text %}{{ part.text }}{% endfor %}",
}
TALK = [
    {"role": role, "content": content}
    for role, content in [
        ("system", "Be kind."),
        ("system", "Be brief."),
        ("assistant", "Welcome."),
        ("user", "Be kind."),
        ("user", "Hello."),
        ("system", "Use French."),
        ("user", "Well?"),
    ]
]


def rendered(template, messages, **fields):
    return tokenizer().decode(Renderer(tokenizer(), 1000, template).chat(Conversation(messages, **fields))[0].tokens)


def each_message(body):
    return "{% for m in messages %}" + body + "{% endfor %}"


@pytest.mark.parametrize("habit", FUSSY)
def test_every_text_reaches_the_prompt(habit):
    text = rendered(each_message(FUSSY[habit]), TALK)
    assert [text.count(message["content"]) for message in TALK] == [2, 1, 1, 2, 1, 1, 1]


def test_a_template_that_takes_the_messages_gets_them_as_they_are():
    assert rendered(each_message(TURN), TALK) == "".join(f"[{each['role']}]{each['content']}" for each in TALK)


def test_text_that_would_still_vanish_is_refused():
    with pytest.raises(ApiError, match="drop the text of a message with the role 'assistant'"):
        rendered(each_message("{{ m.content if m.role != 'assistant' and m.content is string }}"), TALK)


def test_a_final_message_can_be_continued():
    template = each_message(TURN + "[end]") + "{{ '[assistant]' if add_generation_prompt }}"
    assert rendered(template, TALK[:3], continue_final_message=True).endswith("Welcome.")
    assert rendered(template, TALK[:3], add_generation_prompt=False).endswith("Welcome.[end]")


def only(*levels):
    return f"{{{{ reasoning_effort if reasoning_effort in {list(levels)} else raise_exception('no') }}}}"


@pytest.mark.parametrize(
    ("switch", "expected"),
    [
        ("{{ reasoning_effort | default('medium') }}", ["low", "low", "medium", "high"]),
        (only("none", "high"), ["none", "high", "high", "high"]),
        (only("no_think", "low", "high"), ["no_think", "low", "high", "high"]),
        (only("low", "medium", "xhigh"), ["low", "low", "medium", "xhigh"]),
        ("{{ 'on' if thinking else 'off' }}", ["off", "on", "on", "on"]),
        ("{{ 'on' if enable_thinking else 'off' }}", ["off", "on", "on", "on"]),
        ("{{ thinking_budget }}", ["0", "512", "4096", "-1"]),
    ],
)
def test_an_effort_becomes_what_the_template_takes(switch, expected):
    template, efforts = switch + each_message(TURN), ("none", "minimal", "medium", "max")
    assert [rendered(template, TALK[-1:], reasoning_effort=effort).partition("[")[0] for effort in efforts] == expected
