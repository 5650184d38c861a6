"""Decisions: each question is scored after the same input, on a branch of its own, so that none sees another."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.history import in_plain_format
from strictserve.core.errors import ApiError, prompt_too_long
from strictserve.core.generation import Prompt, Usage
from strictserve.core.limits import MAX_CHARACTERS, MAX_TOTAL_CANDIDATES
from strictserve.features.scoring.fields import Field
from strictserve.features.scoring.scorer import Question, Scorer, lanes_for, shared_start
from strictserve.features.scoring.service import Scoring


class DecisionQuestion(NamedTuple):
    wording: str
    candidates: tuple[str, ...]
    """Each as JSON text."""


async def decide(
    scoring: Scoring, renderer: Renderer, conversation: Conversation, asked: Sequence[DecisionQuestion]
) -> tuple[list[list[float]], Usage]:
    """Each question's probabilities. The usage counts the input once, and each question."""
    prompt, questions = await asyncio.to_thread(_prepare, scoring, renderer, conversation, asked)
    scores = await Scorer(scoring.engine, lanes_for(scoring.engine, questions)).score(prompt, questions)
    usage = Usage(len(prompt.tokens) + sum(len(each.lead) for each in questions), cached_tokens=scores.cached_tokens)
    return [[math.exp(logprob) for logprob in row] for row in scores.logprobs], usage


def _prepare(
    scoring: Scoring, renderer: Renderer, conversation: Conversation, asked: Sequence[DecisionQuestion]
) -> tuple[Prompt, list[Question]]:
    fields = [Field(("answer",), each.candidates) for each in asked]
    for what, total, limit in (
        ("choices and levels", sum(len(field.candidates) for field in fields), MAX_TOTAL_CANDIDATES),
        ("characters in their choices and levels", sum(field.characters for field in fields), MAX_CHARACTERS),
    ):
        if total > limit:
            message = f"The questions have {total} {what}, and at most {limit} can be scored."
            raise ApiError(message, param="questions", code="too_many_candidates")
    before, after = _around_the_question(renderer, conversation)
    questions, context = [], scoring.engine.context_tokens
    for index, (each, field) in enumerate(zip(asked, fields, strict=True)):
        param = f"questions[{index}]"
        lead = (*renderer.tokens(each.wording, param), *after)
        if (length := len(before.tokens) + len(lead)) >= context:
            raise prompt_too_long(length, context, before.param if len(before.tokens) > len(lead) else param)
        questions.append(Question(lead, scoring.trie(field.texts())))
    return before, questions


def _around_the_question(renderer: Renderer, conversation: Conversation) -> tuple[Prompt, list[int]]:
    """What comes before and after a question. Two stand-ins show it, so that a long input is encoded only twice."""
    messages = in_plain_format(conversation.messages)
    *earlier, last = messages if messages[-1]["role"] == "user" else [*messages, {"role": "user", "content": ""}]
    prompts = []
    for stand_in in ("A", "Z"):
        question = {"role": "user", "content": f"{last['content']}\n\nQuestion:\n{stand_in}".lstrip("\n")}
        prompts.append(renderer.past_thinking(*renderer.chat(replace(conversation, messages=[*earlier, question]))))
    before = shared_start([prompt.tokens for prompt in prompts])
    return replace(prompts[0], tokens=before), shared_start([prompt.tokens[::-1] for prompt in prompts])[::-1]
