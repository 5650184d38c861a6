"""What the server would find out about a model as it starts, from the configuration and the tokenizer alone."""

import logging
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from typing import Any

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.formats import PLAIN
from strictserve.core.errors import ApiError, StartError
from strictserve.core.logs import set_up_logs
from strictserve.core.settings import Settings
from strictserve.engine.environment import prepare_environment

Facts = dict[str, Any]

_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_QUESTION = [{"role": "user", "content": "Hi"}]


def inspect_model(engine_flags: list[str], settings: Settings) -> Facts:
    """Raises StartError if the server would refuse the model."""
    set_up_logs(settings.log_format)
    logging.getLogger("strictserve").setLevel(logging.ERROR)
    prepare_environment()
    from strictserve.engine.config import configure
    from strictserve.engine.vocabulary import tokenizer_class

    with redirect_stdout(sys.stderr):
        setup = configure(engine_flags, settings)
    model, vocabulary = setup.config.model_config, setup.vocabulary
    renderer = Renderer(setup.tokenizer, model.max_model_len, settings.chat_template, vocabulary=vocabulary)
    return {
        "model": model.model,
        "architecture": model.architecture,
        "context_tokens": model.max_model_len,
        "tokenizer": {
            "class": tokenizer_class(model),
            "size": vocabulary.size,
            "end_tokens": setup.tokenizer.convert_ids_to_tokens(list(vocabulary.end_tokens)),
        },
        **chat_facts(renderer),
        "jump_forward": {"enabled": not setup.jumps_off_because, "reason": setup.jumps_off_because},
        "drafts": {"enabled": not setup.drafts_off_because, "reason": setup.drafts_off_because},
        "images": setup.takes_images,
        "refused": None,
    }


def chat_facts(renderer: Renderer) -> Facts:
    template = renderer.template
    if not template.exists:
        return {"chat_template": None, "tools": None, "thinking": None}
    try:
        thinking = renderer.chat(Conversation(_QUESTION))[1].thinking
    except ApiError as error:
        raise StartError(f"every chat would be refused. {error}") from None
    found = template.capabilities({})
    call_format, tags = found.call_format or PLAIN, found.reasoning_tags
    efforts = {effort: template.effort_options(effort).get("reasoning_effort") for effort in _EFFORTS}
    takes_effort = "reasoning_effort" in template.source or not template.source
    return {
        "chat_template": "Jinja" if template.source else "Python",
        "tools": {
            "format": "own" if found.call_format else "plain",
            "arguments": call_format.style,
            "parallel_calls": call_format.separator is not None,
            "example": call_format.written([("get_weather", {"city": "Bern", "days": 3})]),
        },
        "thinking": tags
        and {
            "start": tags.start,
            "end": tags.end,
            "gap": tags.gap,
            "by_default": "off" if thinking is None else "on" if thinking.is_open else "the model chooses",
            "reasoning_effort": efforts if takes_effort else None,
        },
    }


def as_lines(facts: Facts) -> Iterator[str]:
    tokenizer, tools, thinking = facts["tokenizer"], facts["tools"], facts["thinking"]
    rows = {
        "Model": f"{facts['model']} ({facts['architecture']}), context {facts['context_tokens']:,}",
        "Tokenizer": f"{tokenizer['class']}, {tokenizer['size']:,} tokens, ends with {tokenizer['end_tokens']}",
        "Chat template": facts["chat_template"] or "none: only /v1/completions works, unless you give --chat-template",
    }
    if tools:
        whose = "the model's own format" if tools["format"] == "own" else "the plain format"
        count = "parallel calls" if tools["parallel_calls"] else "one call at a time"
        rows |= {"Tools": f"{whose}, {tools['arguments']} arguments, {count}", "A call": repr(tools["example"])}
        rows["Thinking"] = "{start} ... {end}; by default {by_default}".format(**thinking) if thinking else "none"
    if thinking and (efforts := thinking["reasoning_effort"]):
        rows["Effort"] = ", ".join(name if name == level else f"{name} as {level}" for name, level in efforts.items())
    for title, name in (("Jump-forward", "jump_forward"), ("Drafts", "drafts")):
        rows[title] = "on" if facts[name]["enabled"] else f"off ({facts[name]['reason']})"
    rows["Images"] = "yes" if facts["images"] else "no"
    yield from (f"{title + ':':15}{value}" for title, value in rows.items())
