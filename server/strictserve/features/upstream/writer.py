"""Has the local model write one part of a repair, with the draft in view."""

import asyncio
from contextlib import aclosing
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

from strictserve.chat.conversations import Conversation, prepare
from strictserve.chat.renderer import Message, prompt_too_long
from strictserve.chat.tools.history import in_plain_format
from strictserve.core.admission import counted
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import EngineRequest, Sampling
from strictserve.features.upstream.outgoing import demand_for
from strictserve.features.upstream.repair.outcomes import Room, Task

if TYPE_CHECKING:
    from strictserve.serving.generator import Service

_MAX_FREE_TOKENS = 512
_MAX_PROMPT_TOKENS = 3072
_LEAST_PROMPT_TOKENS = 160
_CHARACTERS_A_TOKEN = 3


@dataclass(frozen=True)
class Setting:
    """What the repairs of one request share."""

    messages: list[Message]
    max_tokens: int | None = None
    cache_salt: str | None = None


@dataclass(frozen=True)
class Written:
    text: str
    closed_early: bool


class Writer:
    def __init__(self, service: "Service") -> None:
        self._service = service
        self._context = service.engine.context_tokens

    def room(self, setting: Setting) -> Room:
        free = min(setting.max_tokens or _MAX_FREE_TOKENS, _MAX_FREE_TOKENS, self._context // 4)
        return Room(self._context - min(_LEAST_PROMPT_TOKENS, self._context // 2), free)

    async def write(self, setting: Setting, constraint: Constraint, draft: str, task: Task) -> Written:
        budget = task.ending.budget
        assert budget is not None
        prompt = await asyncio.to_thread(self._prompt, setting, constraint, draft, task, self._context - budget - 1)
        job = EngineRequest(prompt, budget, Sampling(temperature=0), task.ending, setting.cache_salt)
        async with aclosing(counted(self._service.engine.generate(job))) as stream:
            deltas = [delta async for delta in stream]
        if deltas[-1].finish_reason != "stop":
            raise ApiError("The local model did not finish its part of the repair.", code="repair_failed", status=500)
        return Written("".join(delta.text for delta in deltas), deltas[-1].closed_early)

    def _prompt(self, setting: Setting, constraint: Constraint, draft: str, task: Task, most: int) -> list[int]:
        """The upstream's context may be far longer than ours, so each part is cut to its share of what there is."""
        share = _MAX_PROMPT_TOKENS // 3
        while True:
            try:
                prompt = self._render(setting, constraint, draft, task.excerpt, min(share, most))
                if len(prompt) <= most:
                    return prompt
            except ApiError as error:
                if error.code != "context_length_exceeded":
                    raise
            if not share:
                raise prompt_too_long(f"more than {most}", self._context, "messages")
            share = min(share, most) * 2 // 3

    def _render(self, setting: Setting, constraint: Constraint, draft: str, excerpt: str, share: int) -> list[int]:
        renderer, characters = self._service.renderer, share * _CHARACTERS_A_TOKEN
        quote = partial(renderer.quoter.quote, most_tokens=share)
        said = "\n\n".join(message["content"][-characters:] for message in in_plain_format(setting.messages))
        shown = quote(draft[: 4 * characters], "messages")
        if excerpt and len(shown) < len(draft):
            shown += f"\nIts faulty part:\n{quote(excerpt[:characters], 'messages')}"
        demand = demand_for(constraint, quote)
        task = (
            f"{quote(said[-characters:], 'messages')}\n\nA draft of the answer:\n{shown}\n\nWrite it again, corrected."
        )

        messages = [{"role": "user", "content": f"{demand}\n\n{task}"}]
        try:
            prompt, shape = prepare(renderer, Conversation(messages, options={"enable_thinking": False}))
        except ApiError as error:
            if error.code != "no_chat_template":
                raise
            return renderer.completion(f"{demand}\n\n{task}\n", None)
        return self._service.scoring.past_thinking(prompt, shape)
