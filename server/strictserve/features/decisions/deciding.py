"""Puts each question after the same input, on a branch of its own, so that no question sees another."""

import asyncio
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from strictserve.api.evidence import as_text
from strictserve.chat.conversations import Conversation, prepare
from strictserve.chat.renderer import Message, prompt_too_long
from strictserve.chat.tools.history import in_plain_format
from strictserve.core.errors import ApiError
from strictserve.core.limits import MAX_CHARACTERS, MAX_TOTAL_CANDIDATES
from strictserve.features.decisions.questions import AnyQuestion
from strictserve.features.scoring.fields import Field
from strictserve.features.scoring.scorer import Question, Scorer, lanes_for, shared_start
from strictserve.serving.generator import Service


@dataclass(frozen=True)
class Decision:
    answers: list[dict[str, Any]]
    input_tokens: int
    """The input once, and each question."""
    cached_tokens: int


async def decide(
    service: Service, messages: list[Message], asked: Sequence[AnyQuestion], cache_salt: str | None
) -> Decision:
    prompt, questions = await asyncio.to_thread(_prepare, service, in_plain_format(messages), asked)
    scorer = Scorer(service.engine, cache_salt, lanes_for(service.engine, questions))
    scores = await scorer.score(prompt, questions, "input")
    answers = [
        {"type": each.type, "name": each.name, **each.report([math.exp(logprob) for logprob in logprobs])}
        for each, logprobs in zip(asked, scores.logprobs, strict=True)
    ]
    return Decision(answers, len(prompt) + sum(len(each.lead) for each in questions), scores.cached_tokens)


def _prepare(
    service: Service, messages: list[Message], asked: Sequence[AnyQuestion]
) -> tuple[list[int], list[Question]]:
    fields = [Field(("answer",), each.candidates()) for each in asked]
    for what, total, most in (
        ("choices and levels", sum(len(field.candidates) for field in fields), MAX_TOTAL_CANDIDATES),
        ("characters in their choices and levels", sum(field.characters for field in fields), MAX_CHARACTERS),
    ):
        if total > most:
            message = f"The questions have {total} {what}, and at most {most} can be scored."
            raise ApiError(message, param="questions", code="too_many_candidates")

    before, after = _around_the_question(service, messages)
    questions = []
    for index, (each, field) in enumerate(zip(asked, fields, strict=True)):
        param = f"questions[{index}]"
        wording = each.wording(as_text(each.instructions, f"{param}.instructions"))
        lead = (*service.renderer.tokens(wording, param), *after)
        if len(before) + len(lead) >= service.engine.context_tokens:
            longer = "input" if len(before) > len(lead) else param
            raise prompt_too_long(len(before) + len(lead), service.engine.context_tokens, longer)
        questions.append(Question(lead, service.scoring.trie(field.texts())))
    return before, questions


def _around_the_question(service: Service, messages: list[Message]) -> tuple[list[int], list[int]]:
    """The tokens before and after a question. Two stand-ins show them, so that a long input is encoded only twice."""
    *earlier, last = messages if messages[-1]["role"] == "user" else [*messages, {"role": "user", "content": ""}]
    prompts = []
    for stand_in in ("A", "Z"):
        content = f"{last['content']}\n\nQuestion:\n{stand_in}".lstrip("\n")
        talk = Conversation([*earlier, {"role": "user", "content": content}], param="input")
        prompts.append(
            service.scoring.past_thinking(*prepare(service.renderer, talk, service.settings.reasoning_parser))
        )
    return shared_start(prompts), shared_start([prompt[::-1] for prompt in prompts])[::-1]
