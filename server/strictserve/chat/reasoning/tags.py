"""The marks around a model's thinking and its answer, and how a chat template tells which they are."""

import re
from dataclasses import dataclass, replace
from typing import Any

from strictserve.chat.probe import ANSWER, ASKED, KEYS, THOUGHT, THOUGHTS, TOOLS, Probe, call, leading_space


@dataclass(frozen=True)
class ReasoningTags:
    start: str
    end: str
    gap: str = ""
    """What lies between the end mark and the answer."""
    lead: str = ""
    """The space before the start mark."""
    ends_any_turn: bool = False
    """The end mark ends the user's turn too."""

    def is_closed_in(self, prompt: str) -> bool:
        return not self.ends_any_turn and prompt.rstrip().endswith(self.end)

    def gap_after(self, prompt: str) -> str:
        """What a prompt that has closed the thinking leaves of the gap."""
        return self.gap.removeprefix(prompt.rpartition(self.end)[2]) if self.is_closed_in(prompt) else ""


@dataclass(frozen=True)
class Wrapping:
    """What stands around an answer's text, as gpt-oss's final channel does."""

    opening: str = ""
    closing: str = ""

    def __bool__(self) -> bool:
        return bool(self.opening or self.closing)


THINK = ReasoningTags("<think>", "</think>", "\n\n")
_MISTRAL = ReasoningTags("[THINK]", "[/THINK]")
_SEED = ReasoningTags("<seed:think>", "</seed:think>")
_GEMMA = ReasoningTags("<|channel>thought", "<channel|>")
_HARMONY = ReasoningTags("<|channel|>analysis<|message|>", "<|end|>", "<|start|>assistant", ends_any_turn=True)

PARSERS: dict[str, ReasoningTags | None] = {
    **dict.fromkeys(("deepseek_r1", "deepseek_v3", "glm45", "kimi_k2", "minimax_m2", "nemotron_v3"), THINK),
    **dict.fromkeys(("olmo3", "qwen3", "step3"), THINK),
    "gemma4": _GEMMA,
    "mistral": _MISTRAL,
    "openai_gptoss": _HARMONY,
    "seed_oss": _SEED,
    "none": None,
}
"""By the names that vLLM's --reasoning-parser takes."""

_SWITCHED_ON: dict[str, Any] = {"enable_thinking": True, "thinking": True}
_NAMES_THINKING = re.compile("think|thought|reason", re.IGNORECASE)


def answer_marks(probe: Probe) -> tuple[ReasoningTags | None, Wrapping]:
    tags = _shown(probe, {}) or _shown(probe, _SWITCHED_ON) or _hinted(probe)
    prompt, turn = probe.prompt(), probe.turn({"content": ANSWER})
    before, found, after = turn.partition(ANSWER)
    if tags and tags.is_closed_in(prompt) and tags.end in before and not before.rpartition(tags.end)[2].strip():
        tags = replace(tags, gap=before.rpartition(tags.end)[2])  # It may differ from the gap after a thought.
    unwritten = prompt.removeprefix(shared := probe.shared_start(prompt, before))
    opening = before.removeprefix(shared)
    if tags and tags.end in opening:
        opening = opening.rpartition(tags.end)[2].lstrip()
    # Where earlier turns start otherwise than the prompt does, they say nothing of what the model writes.
    is_telling = not unwritten.strip() or (tags and (tags.start in unwritten or tags.end in unwritten))
    # With thinking off, the prompt itself may open the answer's channel.
    if not (found and is_telling and (opening.strip() or (tags and tags.ends_any_turn))):
        return tags, Wrapping()
    marks = list(probe.mark.finditer(after))
    is_foreign = not (marks and probe.is_control(marks[-1][0]))
    closing = probe.before_turn_end(after, (after[marks[-1].start() :] if marks else after) * is_foreign)
    return tags and replace(tags, gap=tags.gap.removesuffix(opening)), Wrapping(opening, closing)


def written_after(probe: Probe, prompt: str, turn: str, tags: ReasoningTags | None) -> str:
    """What the model writes of a turn's start, once the prompt and any thinking are over."""
    rest = turn.removeprefix(probe.shared_start(prompt, turn))
    if tags is None:
        return rest
    gap = tags.gap_after(prompt)
    if tags.end in rest and (THOUGHT in rest or prompt.rstrip().endswith(tags.start) or not tags.ends_any_turn):
        rest, gap = rest.partition(tags.end)[2], tags.gap
    return rest.removeprefix(probe.shared_start(rest, gap))


def _shown(probe: Probe, options: dict[str, Any]) -> ReasoningTags | None:
    """From a turn with a thought in it. Some templates keep only a thought that leads to a call."""
    for fields, tools in (({"content": ANSWER}, None), ({"tool_calls": [call({KEYS[0]: "x"})]}, TOOLS)):
        before, found, after = probe.turn(fields | THOUGHTS, **options).partition(THOUGHT)
        end = probe.mark.match(after.lstrip())
        if not (found and end) or end[0] in probe.end_marks or ANSWER in before:
            continue
        start = _start(probe, probe.prompt(tools, **options), before, end[0])
        rest = after.partition(end[0])[2]
        gap = rest.partition(ANSWER)[0] if ANSWER in rest else leading_space(rest)
        if start.strip():
            return ReasoningTags(start.strip(), end[0], gap, leading_space(start), end[0] in before)
    return None


def _start(probe: Probe, prompt: str, before: str, end: str) -> str:
    if (written := before.removeprefix(probe.shared_start(prompt, before))).strip():
        return written
    if prompt.startswith(before) and (words := prompt.removeprefix(before).strip()) and end not in words:
        return words
    # The prompt holds it: it begins at the last mark from which on the text names thinking.
    starts = (before[mark.start() :] for mark in reversed(list(probe.mark.finditer(before))))
    return next(filter(_NAMES_THINKING.search, starts), "")


def _hinted(probe: Probe) -> ReasoningTags | None:
    """A template that shows no thought thinks if it writes a mark by itself, or takes thinking out of a turn."""
    for tags in (THINK, _MISTRAL, _SEED, _GEMMA):
        if probe.source and tags.start not in probe.source and tags.end not in probe.source:
            continue
        answered = probe.render([ASKED, {"role": "assistant", "content": ANSWER}], {}, None)
        written = answered + probe.render([ASKED], {"enable_thinking": False}, None) + probe.prompt(**_SWITCHED_ON)
        within = {"role": "assistant", "content": f"{tags.start}{THOUGHT}{tags.end}{ANSWER}"}
        later = probe.render([ASKED, within, ASKED], {}, None)
        if tags.start in written or tags.end in written or (ANSWER in later and THOUGHT not in later):
            gap = re.search(rf"{re.escape(tags.end)}(\s*){ANSWER}", answered)
            return replace(tags, gap=gap[1]) if gap else tags
    return None
