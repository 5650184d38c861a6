"""Puts a request's reasoning effort in the words that a chat template takes."""

import re
from collections.abc import Callable
from typing import Any

_LEVELS = ("minimal", "low", "medium", "high", "xhigh", "max")
_USUAL_LEVELS = ("low", "medium", "high")
_OTHER_NAMES = ("reasoning_strength", "thinking_effort")
# Seed-OSS takes a count of tokens.
_BUDGETS = {"none": 0, "minimal": 512, "low": 1024, "medium": 4096, "high": 16384, "xhigh": -1, "max": -1}


def effort_options(effort: str, source: str, accepts: Callable[[dict[str, Any]], bool]) -> dict[str, Any]:
    """The template's switches, and the nearest level that it names and does not refuse. `source` may be empty."""
    thinks = effort != "none"
    options: dict[str, Any] = {"enable_thinking": thinks}
    if not source or re.search(r"[^.\w]thinking (is|\|)|(if|not) thinking\b", source):
        options["thinking"] = thinks
    if "thinking_mode" in source and _names(source, "disabled"):
        options["thinking_mode"] = "enabled" if thinks else "disabled"
    if "thinking_budget" in source:
        options["thinking_budget"] = _BUDGETS[effort]

    named = [level for level in _LEVELS if _names(source, level)]
    if len(named) < 2:  # It writes the word into the prompt, or it is Python code that maps the word itself.
        named = list(_USUAL_LEVELS if "reasoning_effort" in source else _LEVELS)
    place = _LEVELS.index(effort) if thinks else -1
    nearest = sorted(named, key=lambda level: (abs(_LEVELS.index(level) - place), -_LEVELS.index(level)))
    off = [word for word in ("no_think", "none") if not thinks and (_names(source, word) or not source)][::-1]
    other_names = [name for name in _OTHER_NAMES if name in source and not off]
    for level in (*off, *nearest):
        stated = options | {"reasoning_effort": level} | dict.fromkeys(other_names, level)
        if accepts(stated):
            return stated
    return options


def _names(source: str, word: str) -> bool:
    return f'"{word}"' in source or f"'{word}'" in source
