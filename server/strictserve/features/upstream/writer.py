"""Has the local model write one part of a repair, with the upstream's answer in view."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.history import in_plain_format
from strictserve.chat.tools.results import in_call_order
from strictserve.core.admission import counted
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError, prompt_too_long
from strictserve.core.generation import EngineRequest, Prompt, Sampling
from strictserve.features.upstream.outgoing import UpstreamRequest, demand_for
from strictserve.features.upstream.repair.outcomes import Room, Task

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

_MAX_FREE_TOKENS = 512
_MAX_PROMPT_TOKENS = 3072
_LEAST_PROMPT_TOKENS = 160
_CHARACTERS_A_TOKEN = 3


@dataclass(frozen=True)
class Written:
    text: str
    closed_early: bool


class Writer:
    def __init__(self, engine: "Engine", renderer: Renderer) -> None:
        self._engine = engine
        self._renderer = renderer
        self._context = engine.context_tokens

    def room(self, request: UpstreamRequest) -> Room:
        free = min(request.max_tokens or _MAX_FREE_TOKENS, _MAX_FREE_TOKENS, self._context // 4)
        return Room(self._context - min(_LEAST_PROMPT_TOKENS, self._context // 2), free)

    async def write(self, request: UpstreamRequest, constraint: Constraint, original: str, task: Task) -> Written:
        budget = task.ending.budget
        assert budget is not None
        prompt = await asyncio.to_thread(self._prompt, request, constraint, original, task, self._context - budget - 1)
        sequence = EngineRequest(prompt, budget, Sampling(temperature=0), task.ending)
        async with aclosing(counted(self._engine.generate(sequence))) as stream:
            deltas = [delta async for delta in stream]
        if deltas[-1].finish_reason != "stop":
            raise ApiError("The local model did not finish its part of the repair.", code="repair_failed", status=500)
        return Written("".join(delta.text for delta in deltas), deltas[-1].closed_early)

    def _prompt(
        self, request: UpstreamRequest, constraint: Constraint, original: str, task: Task, limit: int
    ) -> Prompt:
        """The upstream's context may be far longer than ours, so each part is cut to its share of what there is."""
        share = _MAX_PROMPT_TOKENS // 3
        while True:
            try:
                prompt = self._render(request, constraint, original, task.excerpt, min(share, limit))
                if len(prompt.tokens) <= limit:
                    return prompt
            except ApiError as error:
                if error.code != "context_length_exceeded":
                    raise
            if not share:
                raise prompt_too_long(f"more than {limit}", self._context, "messages")
            share = min(share, limit) * 2 // 3

    def _render(
        self, request: UpstreamRequest, constraint: Constraint, original: str, excerpt: str, share: int
    ) -> Prompt:
        renderer, characters = self._renderer, share * _CHARACTERS_A_TOKEN
        quote = partial(renderer.quoter.quote, max_tokens=share)
        turns = in_plain_format(in_call_order(request.conversation.messages))
        said = "\n\n".join(message["content"][-characters:] for message in turns)
        shown = quote(original[: 4 * characters], "messages")
        if excerpt and len(shown) < len(original):
            shown += f"\nIts faulty part:\n{quote(excerpt[:characters], 'messages')}"
        demand = demand_for(constraint, quote)
        task = (
            f"{quote(said[-characters:], 'messages')}\n\nA draft of the answer:\n{shown}\n\nWrite it again, corrected."
        )

        messages = [{"role": "user", "content": f"{demand}\n\n{task}"}]
        salt = request.conversation.cache_salt
        try:
            conversation = Conversation(messages, options={"enable_thinking": False}, cache_salt=salt)
            return renderer.past_thinking(*renderer.chat(conversation))
        except ApiError as error:
            if error.code != "no_chat_template":
                raise
            return Prompt(renderer.completion(f"{demand}\n\n{task}\n"), "messages", salt)
