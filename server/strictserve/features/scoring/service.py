"""Answers a request with `score_fields`: scores its closed fields, and then has the rest generated."""

import asyncio
import hashlib
import json
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import dataclass, replace
from typing import Any

from cachetools import LRUCache

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Renderer
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Outputs, TokenLogprob, Usage
from strictserve.core.limits import MAX_CHARACTERS
from strictserve.core.pointers import scalars, value_at
from strictserve.features.scoring.combination import Logprobs
from strictserve.features.scoring.fields import Field
from strictserve.features.scoring.planning import Planner, Rest, Unscorable
from strictserve.features.scoring.scorer import Question, Scorer, lanes_for
from strictserve.features.scoring.trie import Trie
from strictserve.features.scoring.values import comparable
from strictserve.serving.generator import GenerationRequest, Generator
from strictserve.serving.grammar_service import as_refusals

_CACHED_CHARACTERS = 2 * MAX_CHARACTERS
_CHARACTERS_A_PLAN = 1000


@dataclass(frozen=True)
class Plan:
    fields: list[Field]
    questions: list[Question]
    characters: int


class Scoring:
    def __init__(self, generator: Generator, renderer: Renderer) -> None:
        self._generator = generator
        self._renderer = renderer
        self.engine = generator.engine
        self._pool = generator.workers.grammar
        self._plans: LRUCache[bytes, Plan] = LRUCache(
            _CACHED_CHARACTERS, getsizeof=lambda plan: _CHARACTERS_A_PLAN + plan.characters
        )

    async def plan(self, constraint: Constraint) -> Plan:
        key = hashlib.sha256(constraint.schema.encode()).digest()
        if (plan := self._plans.get(key)) is None:
            await self._generator.grammars.compile(constraint)  # What generation refuses, scoring does too.
            fields: list[Field] = await self._call(constraint, "fields")
            questions = await asyncio.to_thread(lambda: [Question((), self.trie(each.texts())) for each in fields])
            plan = self._plans[key] = Plan(fields, questions, sum(field.characters for field in fields))
        return plan

    def trie(self, texts: Sequence[str]) -> Trie:
        paths = self._renderer.template.controls.encode_as_text(texts)
        return Trie(paths, min(self.engine.vocabulary.end_tokens))

    async def generate(self, request: GenerationRequest, lanes: asyncio.Semaphore | None = None) -> Outputs:
        constraint, prompt_tokens = _scorable(request), len(request.prompts[0].tokens)
        prompt = self._renderer.past_thinking(request.prompts[0], request.output_format)  # A score has no thinking.
        request = replace(request, prompts=[prompt], output_format=OutputFormat(constraint))
        room = self._generator.room_after(prompt)
        plan = await self.plan(constraint)
        scores = await Scorer(self.engine, lanes or lanes_for(self.engine, plan.questions)).score(
            prompt, plan.questions
        )
        logprobs = {
            field.path: dict(zip(field.candidates, row, strict=True))
            for field, row in zip(plan.fields, scores.logprobs, strict=True)
        }
        if calibration := request.calibration:
            logprobs = {each.path: calibration.logprobs(each.pointer, logprobs[each.path]) for each in plan.fields}
        field_scores = {field.pointer: _ranked(logprobs[field.path]) for field in plan.fields}

        texts: defaultdict[int, list[str]] = defaultdict(list)
        async with aclosing(self._rest(request, constraint, logprobs, room)) as outputs:
            async for index, delta in outputs:
                delta.usage = replace(delta.usage, prompt_tokens=prompt_tokens, cached_tokens=scores.cached_tokens)
                texts[index].append(delta.text)
                if delta.finish_reason:
                    delta.field_scores = {name: row[: request.top_candidates] for name, row in field_scores.items()}
                if calibration and request.confidence and delta.finish_reason == "stop":
                    scored = _scored_confidence(json.loads("".join(texts[index])), field_scores)
                    delta.confidence = (delta.confidence or {}) | scored
                    delta.review = calibration.review(delta.confidence)
                yield index, request.usage_of(index, delta)

    async def _rest(self, request: GenerationRequest, constraint: Constraint, logprobs: Logprobs, room: int) -> Outputs:
        """The answer with the scored values in it. The model is asked only if they leave something open."""
        # Scores say which candidate is best. Whether the model would have written any of them takes a pass.
        needs_model = request.confidence and not request.calibration
        rest: Rest = await self._call(constraint, "rest", logprobs, request.close_on_limit, needs_model)
        if rest.answer is not None:
            tokens = self._renderer.quoter.first_tokens(rest.answer, room)
            if len(tokens) <= min(room, request.max_tokens or room):
                await self._generator.validator.require_valid(constraint, rest.answer)
                wanted = request.sampling.logprobs
                rows = [] if wanted is None else [TokenLogprob.certain(token, wanted) for token in tokens]
                for index in range(request.n):
                    yield index, Delta(rest.answer, tokens, rows, "stop", usage=Usage(completion_tokens=len(tokens)))
                return
            # Too long for the limit: it is cut or refused as any other answer is.
            rest = await self._call(constraint, "rest", logprobs, request.close_on_limit, True)
        async with aclosing(self._generator.generate(request, rest.compiled)) as outputs:
            async for output in outputs:
                yield output

    async def _call(self, constraint: Constraint, step: str, *arguments: Any) -> Any:
        try:
            with as_refusals(constraint):
                return await self._pool.call(Planner, step, constraint.schema, *arguments)
        except Unscorable as refusal:
            message, code = refusal.args
            raise ApiError(f"score_fields: {message}", param=constraint.param, code=code) from None


def _scorable(request: GenerationRequest) -> Constraint:
    constraint = request.output_format.content
    if request.output_format.calling:
        raise ApiError("score_fields cannot stand beside tools.", param="score_fields", code="conflicting_constraints")
    if request.output_format.prefill:
        message = "score_fields cannot continue an answer that a message has begun."
        raise ApiError(message, param="score_fields", code="conflicting_constraints")
    if constraint is None or constraint.kind != "json_schema":
        message = "score_fields has nothing to score: it needs a JSON Schema, such as one in response_format."
        raise ApiError(message, param="score_fields", code="nothing_to_score")
    if len(request.prompts) > 1:
        message = "score_fields takes one prompt. /v1/extractions takes many inputs."
        raise ApiError(message, param="prompt", code="invalid_value")
    return constraint


def _scored_confidence(document: Any, field_scores: dict[str, list[dict[str, Any]]]) -> dict[str, float]:
    confidence: dict[str, float] = {}
    for pointer, scores in field_scores.items():
        if (value := value_at(document, pointer, ...)) is not ...:
            chosen = comparable(value)
            probability = next((each["probability"] for each in scores if comparable(each["value"]) == chosen), 0.0)
            confidence |= {inner: probability for inner, _ in scalars(value, pointer)}
    return confidence


def _ranked(logprobs: dict[str, float]) -> list[dict[str, Any]]:
    likeliest_first = sorted(logprobs, key=lambda text: -logprobs[text])
    return [{"value": json.loads(text), "probability": math.exp(logprobs[text])} for text in likeliest_first]
