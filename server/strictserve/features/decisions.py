"""Decisions: each question is scored on a branch of its own, so that none sees another.

The prefix cache shares only a prompt's start. So short questions follow the input, which they share, and a long one
goes before the input, where the next request with that question finds it.
"""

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
from strictserve.core.tasks import all_or_none
from strictserve.features.scoring.fields import Field
from strictserve.features.scoring.scorer import Question, Scorer, lanes_for, shared_start
from strictserve.features.scoring.service import Scoring

_LONG_QUESTION_TOKENS = 64
# After an input this many times its length, a question adds little, and many questions had better share the input.
_LONG_INPUT_RATIO = 4


class DecisionQuestion(NamedTuple):
    wording: str
    candidates: tuple[str, ...]
    """Each as JSON text."""


class _Group(NamedTuple):
    prompt: Prompt
    questions: dict[int, Question]
    """Those that share it, by their places in the request."""


async def decide(
    scoring: Scoring, renderer: Renderer, conversation: Conversation, asked: Sequence[DecisionQuestion]
) -> tuple[list[list[float]], Usage]:
    """Each question's probabilities. The usage counts each prompt once, and each question that follows one."""
    groups = await asyncio.to_thread(_prepare, scoring, renderer, conversation.with_image_marks(), asked)
    scorer = Scorer(scoring.engine, lanes_for(scoring.engine, [q for each in groups for q in each.questions.values()]))
    results = await all_or_none(scorer.score(each.prompt, list(each.questions.values())) for each in groups)
    logprobs: dict[int, list[float]] = {}
    usage = Usage()
    for (prompt, questions), scores in zip(groups, results, strict=True):
        logprobs |= dict(zip(questions, scores.logprobs, strict=True))
        tokens = len(prompt.tokens) + sum(len(each.lead) for each in questions.values())
        usage += Usage(tokens, cached_tokens=scores.cached_tokens)
    return [[math.exp(logprob) for logprob in logprobs[index]] for index in range(len(asked))], usage


def _prepare(
    scoring: Scoring, renderer: Renderer, conversation: Conversation, asked: Sequence[DecisionQuestion]
) -> list[_Group]:
    fields = [Field(("answer",), each.candidates) for each in asked]
    for what, total, limit in (
        ("choices and levels", sum(len(field.candidates) for field in fields), MAX_TOTAL_CANDIDATES),
        ("characters in their choices and levels", sum(field.characters for field in fields), MAX_CHARACTERS),
    ):
        if total > limit:
            message = f"The questions have {total} {what}, and at most {limit} can be scored."
            raise ApiError(message, param="questions", code="too_many_candidates")
    before, after = _around_the_question(renderer, conversation)
    groups, context = [_Group(before, {})], scoring.engine.context_tokens
    for index, (each, field) in enumerate(zip(asked, fields, strict=True)):
        param = f"questions[{index}]"
        lead = (*renderer.tokens(each.wording, param), *after)
        if (length := len(before.tokens) + len(lead)) >= context:
            raise prompt_too_long(length, context, before.param if len(before.tokens) > len(lead) else param)
        trie = scoring.trie(field.texts())
        if len(lead) < max(_LONG_QUESTION_TOKENS, len(before.tokens) / _LONG_INPUT_RATIO) or before.images:
            groups[0].questions[index] = Question(lead, trie)
        else:
            groups.append(_Group(_question_first(renderer, conversation, each.wording), {index: Question((), trie)}))
    return [group for group in groups if group.questions]


def _question_first(renderer: Renderer, conversation: Conversation, wording: str) -> Prompt:
    messages, instructions = in_plain_format(conversation.messages), f"Question:\n{wording}"
    if messages[0]["role"] == "system":  # Many templates take only one.
        messages, instructions = messages[1:], f"{messages[0]['content']}\n\n{instructions}"
    if not messages or messages[-1]["role"] != "user":
        messages = [*messages, {"role": "user", "content": "Answer the question."}]
    messages = [{"role": "system", "content": instructions}, *messages]
    return renderer.past_thinking(*renderer.chat(replace(conversation, messages=messages)))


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
