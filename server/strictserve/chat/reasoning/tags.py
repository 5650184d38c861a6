"""The marks around a model's thinking, and how a chat template tells which they are."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Render = Callable[[list[dict[str, Any]], dict[str, Any]], str]
"""Messages under further options, as the chat template writes them. Empty if it refuses them."""


@dataclass(frozen=True)
class ReasoningTags:
    start: str
    end: str
    gap: str = ""
    """What lies between the end mark and the answer."""


THINK = ReasoningTags("<think>", "</think>", "\n\n")
_MISTRAL = ReasoningTags("[THINK]", "[/THINK]")
_SEED = ReasoningTags("<seed:think>", "</seed:think>")

PARSERS: dict[str, ReasoningTags | None] = {
    **dict.fromkeys(("deepseek_r1", "deepseek_v3", "glm45", "minimax_m2", "olmo3", "qwen3", "step3"), THINK),
    "mistral": _MISTRAL,
    "seed_oss": _SEED,
    "none": None,
}
"""By the names that vLLM's --reasoning-parser takes."""

_QUESTION = {"role": "user", "content": "Hi"}
_THOUGHT = "Tells how a template thinks"


def reasoning_tags_of(template: str, render: Render) -> ReasoningTags | None:
    """A template thinks if it writes a mark by itself, or takes the thinking out of an earlier turn."""
    for tags in (THINK, _MISTRAL, _SEED):
        if template and tags.start not in template and tags.end not in template:
            continue
        beside = {"role": "assistant", "content": "Hello", "reasoning_content": _THOUGHT}
        written = render([_QUESTION, beside], {}) + render([_QUESTION], {"enable_thinking": False})
        within = {"role": "assistant", "content": f"{tags.start}{_THOUGHT}{tags.end}Hello"}
        later = render([_QUESTION, within, _QUESTION], {})
        if tags.start in written or tags.end in written or ("Hello" in later and _THOUGHT not in later):
            return tags
    return None
