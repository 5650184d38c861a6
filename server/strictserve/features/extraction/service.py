"""One schema and one set of instructions over many inputs."""

import asyncio
import json
from collections.abc import Sequence
from contextlib import aclosing
from dataclasses import replace
from itertools import islice
from typing import Any, NamedTuple

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.core.constraints import NO_SOURCE_FITS
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Message, Source, Usage
from strictserve.core.limits import MAX_PARTS_OF_INPUT
from strictserve.core.tasks import all_or_none
from strictserve.features.examples.pool import FixedExamples, Lesson, NearestExamples
from strictserve.features.extraction.merging import Part, merge
from strictserve.features.extraction.splitting import cut, with_nullable_verbatim
from strictserve.features.scoring.scorer import Scorer, lanes_for, shared_start
from strictserve.features.scoring.service import Scoring
from strictserve.serving.generator import GenerationRequest, Generator

# How many inputs may wait for their first token. Others' requests wait behind no more than these.
_MAX_STARTING = 16
_LEAST_PART_TOKENS = 32


class _Reading(NamedTuple):
    """The request for an input, or for one part of it."""

    start: int
    end: int
    request: GenerationRequest


class Extraction:
    """`conversation` and `request` hold all but the examples and the input.

    With `scoring`, closed fields are scored. With `leave_one_out`, an input is never shown itself as an example.
    """

    def __init__(
        self,
        generator: Generator,
        renderer: Renderer,
        scoring: Scoring | None,
        conversation: Conversation,
        request: GenerationRequest,
        examples: FixedExamples,
        split: bool = False,
        leave_one_out: bool = False,
    ) -> None:
        self.usage = Usage()
        self._generator = generator
        self._renderer = renderer
        self._scoring = scoring
        assert conversation.content
        self._schema = conversation.content
        self._conversation = conversation
        self._examples = examples
        self._split = split
        self._leave_one_out = leave_one_out
        self._request = request
        self._running = asyncio.Semaphore(max(1, generator.engine.max_sequences // 2))
        self._starting = asyncio.Semaphore(_MAX_STARTING)

    async def run(self, inputs: Sequence[Message | ApiError]) -> list[dict[str, Any]]:
        """An error in what all inputs share is raised. An error in an input is that input's result."""
        engine, schema = self._generator.engine, self._schema
        lanes = lanes_for(engine, (await self._scoring.plan(schema)).questions if self._scoring else [])
        shown_to_all = Lesson(self._examples.shared_turns())
        room = await asyncio.to_thread(self._room, shown_to_all, "examples" if shown_to_all.turns else "instructions")
        readings = [await asyncio.to_thread(self._readings_or_error, *pair, room) for pair in enumerate(inputs)]
        prompts = [one.request.prompts[0] for each in readings if isinstance(each, list) for one in each]
        if len(prompts) > 1:
            shared = shared_start([prompt.tokens for prompt in prompts])
            # Different images have the same tokens.
            length = min([len(shared) - 1, *(image.start for image in prompts[0].images)])
            await Scorer(engine, lanes).share(prompts[0].prefix(length))
        return await all_or_none(self._result(index, inputs[index], each, lanes) for index, each in enumerate(readings))

    def _room(self, lesson: Lesson, param: str) -> int:
        """How many tokens are left for an input and its answer. Raises ApiError if there are none."""
        return self._generator.room_after(self._request_for(lesson, {"content": "?"}, param).prompts[0])

    def _readings_or_error(self, index: int, turn: Message | ApiError, room: int) -> list[_Reading] | ApiError:
        if isinstance(turn, ApiError):
            return turn
        text, param, has_images = turn["content"], f"inputs[{index}]", "images" in turn
        if not (text.strip() or has_images):
            return ApiError(f"{param} is empty.", param=param, code="invalid_value")
        lesson = self._examples.lesson(text, self._leave_one_out)
        has_own_examples = isinstance(self._examples, NearestExamples)
        try:
            places = [(0, len(text))]
            if self._split and not has_images:
                places = self._cut(text, self._room(lesson, param) if has_own_examples else room, param)
            if len(places) > 1:
                # The parts share the whole text's examples, and so their start. A hint would name others' values.
                lesson = self._examples.lesson(text, self._leave_one_out, with_hints=False)
            return [
                _Reading(start, end, self._request_for(lesson, turn | {"content": text[start:end]}, param))
                for start, end in places
            ]
        except ApiError as error:
            if error.code != "context_length_exceeded":
                return error
            cures = [" The prompt includes its nearest examples."] * has_own_examples
            cures += [" With split, it is read in parts."] * (not (self._split or has_images))
            return ApiError(f"{error}{''.join(cures)}", param=error.param, code=error.code)

    def _cut(self, text: str, room: int, param: str) -> list[tuple[int, int]]:
        size = room - min(self._request.max_tokens or room // 3, room // 2)
        if size < _LEAST_PART_TOKENS:
            return [(0, len(text))]
        places = list(islice(cut(text, self._generator.engine.tokenizer, size), MAX_PARTS_OF_INPUT + 1))
        if len(places) > MAX_PARTS_OF_INPUT:
            message = f"{param} would take more than {MAX_PARTS_OF_INPUT} parts of {size} tokens."
            raise ApiError(message, param=param, code="context_length_exceeded")
        return [(start, end) for start, end in places if text[start:end].strip()]

    def _request_for(self, lesson: Lesson, turn: Message, param: str) -> GenerationRequest:
        last_turn = {"role": "user", **turn, "content": turn["content"] + lesson.hint}
        messages = [*self._conversation.messages, *lesson.turns, last_turn]
        prompt, output_format = self._renderer.chat(replace(self._conversation, messages=messages, param=param))
        self._generator.room_after(prompt)
        return replace(
            self._request, prompts=[replace(prompt, sources=(Source(turn["content"]),))], output_format=output_format
        )

    async def _result(
        self, index: int, turn: Message | ApiError, readings: list[_Reading] | ApiError, lanes: asyncio.Semaphore
    ) -> dict[str, Any]:
        if isinstance(readings, ApiError):
            return {"index": index, **readings.body()}
        assert not isinstance(turn, ApiError)
        text = turn["content"]
        try:
            if readings[0][:2] == (0, len(text)):
                answer = await self._whole_answer(readings[0].request, lanes)
            else:
                answer = await self._merged_answer(text, readings, lanes)
        except ApiError as error:
            if error.status == 503:  # The server's, and the same for every input.
                raise
            return {"index": index, **error.body()}
        entry = {"index": index, "value": json.loads(answer.text), **answer.extensions()}
        if "images" not in turn and self._examples.has(text):
            entry["own_example"] = "hidden" if self._leave_one_out else "shown"
        return entry

    async def _merged_answer(self, text: str, readings: list[_Reading], lanes: asyncio.Semaphore) -> Delta:
        whole = replace(readings[0].request.prompts[0], sources=(Source(text),))
        compiled = await self._generator.grammars.compile(self._schema)
        await self._generator.grammars.with_sources(compiled, self._schema, whole)
        parts = await all_or_none(self._part(reading, lanes) for reading in readings)
        for distinct in (False, True):  # The second is for uniqueItems.
            answer = await asyncio.to_thread(merge, text, parts, distinct)
            problem = (await self._generator.validator.check(self._schema, answer.text, whole.sources)).problem
            if not (problem and "`uniqueItems`" in problem):
                break
        if problem:
            message = f"{whole.param} was read in {len(parts)} parts, and their merged value is not valid: {problem}."
            raise ApiError(message, param=whole.param, code="invalid_merge")
        if not self._request.confidence:
            answer.confidence = None
        elif calibration := self._request.calibration:
            answer.review = calibration.review(answer.confidence or {}, answer.overruled)
        return answer

    async def _part(self, reading: _Reading, lanes: asyncio.Semaphore) -> Part:
        start, end, request = reading
        request = replace(request, confidence=True)
        try:
            return Part(start, end, await self._whole_answer(request, lanes))
        except ApiError as error:
            if error.code != NO_SOURCE_FITS:
                raise
        schema = json.dumps(with_nullable_verbatim(json.loads(self._schema.schema)), ensure_ascii=False)
        request = replace(
            request, output_format=replace(request.output_format, content=replace(self._schema, schema=schema))
        )
        return Part(start, end, await self._whole_answer(request, lanes), had_no_fit=True)

    async def _whole_answer(self, request: GenerationRequest, lanes: asyncio.Semaphore) -> Delta:
        async with self._running:
            answer = await self._answer(request, lanes)
        self.usage += answer.usage
        if answer.finish_reason == "repetition":
            message = f"The answer was in a loop at {len(answer.tokens)} tokens. Set close_on_limit to end it validly."
            raise ApiError(message, param=request.prompts[0].param, code="repetition")
        if answer.finish_reason != "stop":
            message = f"The answer was cut at {len(answer.tokens)} tokens. Raise max_tokens, or set close_on_limit."
            raise ApiError(message, param=request.prompts[0].param, code="length")
        return answer

    async def _answer(self, request: GenerationRequest, lanes: asyncio.Semaphore) -> Delta:
        outputs = self._scoring.generate(request, lanes) if self._scoring else self._generator.generate(request)
        async with aclosing(outputs):
            async with self._starting:
                _, first = await anext(outputs)
            return Delta.joined([first, *[delta async for _, delta in outputs]])
