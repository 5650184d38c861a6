"""Answers an order with `score_fields`: scores its closed fields, and then has the rest generated."""

import asyncio
import hashlib
import json
import math
from collections.abc import AsyncGenerator, Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from cachetools import LRUCache

from strictserve.chat.output_format import OutputFormat
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, TokenLogprob
from strictserve.core.limits import MAX_CHARACTERS
from strictserve.features.scoring.fields import Field
from strictserve.features.scoring.planning import Planner, Rest, Unscorable
from strictserve.features.scoring.scorer import Question, Scorer, lanes_for
from strictserve.features.scoring.trie import Trie
from strictserve.serving.grammar_service import COMPILE_CAPS, as_refusals
from strictserve.workers.pool import WorkerPool

if TYPE_CHECKING:
    from strictserve.serving.generator import GenerationRequest, Service

_CACHED_CHARACTERS = 2 * MAX_CHARACTERS
_CHARACTERS_A_PLAN = 1000


@dataclass(frozen=True)
class Plan:
    fields: list[Field]
    questions: list[Question]
    characters: int


class Scoring:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._engine = service.engine
        self._pool = WorkerPool(Planner, (self._engine.vocabulary,), COMPILE_CAPS)
        self._plans: LRUCache[bytes, Plan] = LRUCache(
            _CACHED_CHARACTERS, getsizeof=lambda plan: _CHARACTERS_A_PLAN + plan.characters
        )

    async def plan(self, constraint: Constraint) -> Plan:
        key = hashlib.sha256(constraint.schema.encode()).digest()
        if (plan := self._plans.get(key)) is None:
            await self._service.grammars.compile(constraint)  # What generation refuses, scoring does too.
            fields: list[Field] = await self._call(constraint, "fields")
            questions = await asyncio.to_thread(lambda: [Question((), self.trie(each.texts())) for each in fields])
            plan = self._plans[key] = Plan(fields, questions, sum(field.characters for field in fields))
        return plan

    def trie(self, texts: Sequence[str]) -> Trie:
        paths = self._engine.tokenizer(list(texts), add_special_tokens=False, verbose=False)["input_ids"]
        return Trie(paths, min(self._engine.vocabulary.end_tokens))

    def past_thinking(self, prompt: list[int], shape: OutputFormat | None) -> list[int]:
        """A score is read with no thinking, so thinking that the chat template has opened is closed at once."""
        if not (shape and shape.thinking and shape.thinking.is_open):
            return prompt
        marks = shape.thinking.marks
        return prompt + self._service.renderer.tokens(marks.end + marks.gap, "messages")

    async def answer(
        self, order: "GenerationRequest", lanes: asyncio.Semaphore | None = None
    ) -> AsyncGenerator[tuple[int, Delta]]:
        constraint = _scorable(order)
        prompt = self.past_thinking(order.prompts[0], order.shape)
        order = replace(order, prompts=[prompt], constraint=constraint, shape=None, score_fields=False)
        room = self._service.room_after(prompt, order)
        plan = await self.plan(constraint)

        scorer = Scorer(self._engine, order.cache_salt, lanes or lanes_for(self._engine, plan.questions))
        scores = await scorer.score(prompt, plan.questions, order.prompt_param)
        logprobs = {
            field.path: dict(zip(field.candidates, row, strict=True))
            for field, row in zip(plan.fields, scores.logprobs, strict=True)
        }
        field_scores = {field.pointer: _ranked(logprobs[field.path]) for field in plan.fields}

        rest: Rest = await self._call(constraint, "rest", logprobs, order.close_on_limit, False)
        if rest.answer is not None:
            tokens = self._service.renderer.quoter.first_tokens(rest.answer, room)
            if len(tokens) <= min(room, order.max_tokens or room):
                await self._service.last_check.require_valid(constraint, rest.answer)
                wanted = order.sampling.logprobs
                rows = [] if wanted is None else [TokenLogprob.certain(token, wanted) for token in tokens]
                whole = Delta(rest.answer, tokens, rows, "stop", cached_tokens=scores.cached_tokens)
                for index in range(order.n):
                    yield index, replace(whole, field_scores=field_scores)
                return
            # Too long for the limit: it is cut or refused as any other answer is.
            rest = await self._call(constraint, "rest", logprobs, order.close_on_limit, True)

        async with aclosing(self._service.answer(replace(order, compiled=rest.compiled))) as pieces:
            async for index, delta in pieces:
                if delta.finish_reason:
                    delta.field_scores, delta.cached_tokens = field_scores, scores.cached_tokens
                yield index, delta

    async def close(self) -> None:
        await self._pool.close()

    async def _call(self, constraint: Constraint, step: str, *arguments: Any) -> Any:
        try:
            with as_refusals(constraint):
                return await self._pool.call(step, constraint.schema, *arguments)
        except Unscorable as refusal:
            message, code = refusal.args
            raise ApiError(f"score_fields: {message}", param=constraint.param, code=code) from None


def _scorable(order: "GenerationRequest") -> Constraint:
    constraint = order.shape.content if order.shape else order.constraint
    if order.shape and order.shape.calling:
        raise ApiError("score_fields cannot stand beside tools.", param="score_fields", code="conflicting_constraints")
    if constraint is None or constraint.kind != "json_schema":
        message = "score_fields has nothing to score: it needs a JSON Schema, such as one in response_format."
        raise ApiError(message, param="score_fields", code="nothing_to_score")
    if len(order.prompts) > 1:
        message = "score_fields takes one prompt. /v1/extractions takes many inputs."
        raise ApiError(message, param="prompt", code="invalid_value")
    return constraint


def _ranked(logprobs: dict[str, float]) -> list[dict[str, Any]]:
    likeliest_first = sorted(logprobs, key=lambda text: -logprobs[text])
    return [{"value": json.loads(text), "probability": math.exp(logprobs[text])} for text in likeliest_first]
