"""Weighs every fork of some candidates in the engine, over one computation of the prompt."""

import asyncio
from collections.abc import AsyncGenerator, Awaitable, Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile
from typing import TYPE_CHECKING, TypeVar

from strictserve.core.admission import counted
from strictserve.core.errors import prompt_too_long
from strictserve.core.generation import Prompt
from strictserve.core.tasks import all_or_none
from strictserve.features.scoring.trie import Fork, Tokens, Trie

if TYPE_CHECKING:
    from strictserve.engine.client import Engine

T = TypeVar("T")

# About how many tokens one request's branches may queue at a time. Others' requests wait behind no more than this.
_WINDOW_TOKENS = 512
# Sharing a question's own start takes a pass, which pays once it spares this many tokens.
_WORTH_SHARING_TOKENS = 64


@dataclass(frozen=True)
class Question:
    lead: Tokens
    """What lies between the shared prompt and the candidates."""
    trie: Trie


@dataclass(frozen=True)
class Scores:
    logprobs: list[list[float]]
    """For each question, each candidate's."""
    cached_tokens: int


def lanes_for(engine: "Engine", questions: Sequence[Question]) -> asyncio.Semaphore:
    """Limits the branches in the engine at a time, so that a large request does not starve the others."""
    lengths = [len(each.lead) + len(fork.prefix) + 1 for each in questions for fork in each.trie.forks] or [1]
    fitting = max(4, _WINDOW_TOKENS * len(lengths) // sum(lengths))
    return asyncio.Semaphore(max(1, min(fitting, engine.max_sequences // 2)))


class Scorer:
    """For one request."""

    def __init__(self, engine: "Engine", lanes: asyncio.Semaphore) -> None:
        self._engine = engine
        self._lanes = lanes

    async def score(self, prompt: Prompt, questions: Sequence[Question]) -> Scores:
        branches = [each.lead + fork.prefix for each in questions for fork in each.trie.forks]
        if (longest := len(prompt.tokens) + max(map(len, branches), default=0)) >= self._engine.context_tokens:
            raise prompt_too_long(longest, self._engine.context_tokens, prompt.param)
        cached = await self.share(_trunk(prompt, branches)) if branches else 0
        logprobs = await all_or_none(self._ask(prompt, each) for each in questions)
        return Scores(logprobs, min(cached, len(prompt.tokens)))

    async def share(self, prefix: Prompt) -> int:
        return await self._in_lane(partial(self._engine.share, prefix)) if prefix.tokens else 0

    async def _ask(self, prompt: Prompt, question: Question) -> list[float]:
        forks, start = question.trie.forks, prompt.extended(question.lead)
        trunk = _trunk(start, [fork.prefix for fork in forks]) if forks else start
        if (len(forks) - 1) * (len(trunk.tokens) - len(prompt.tokens)) >= _WORTH_SHARING_TOKENS:
            await self.share(trunk)
        weights = await all_or_none(self._in_lane(partial(self._weigh, start, fork)) for fork in forks)
        return question.trie.logprobs(weights)

    async def _weigh(self, start: Prompt, fork: Fork) -> list[float]:
        return await self._engine.weigh(start.extended(fork.prefix), list(fork.ways))

    async def _in_lane(self, call: Callable[[], Awaitable[T]]) -> T:
        async def outputs() -> AsyncGenerator[T]:
            yield await call()

        async with self._lanes:
            (result,) = [each async for each in counted(outputs())]
        return result


def shared_start(sequences: Sequence[Sequence[int]]) -> list[int]:
    lowest, highest = min(map(list, sequences)), max(map(list, sequences))
    return [low for low, _ in takewhile(lambda pair: pair[0] == pair[1], zip(lowest, highest, strict=False))]


def _trunk(start: Prompt, branches: list[Tokens]) -> Prompt:
    """What all the branches start with. Each keeps a token of its own, since its last is computed in any case."""
    tokens = [*start.tokens, *shared_start(branches)]
    return replace(start, tokens=tokens).prefix(len(start.tokens) + min(map(len, branches)) - 1)
