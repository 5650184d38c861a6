"""The way of a chat request that names the upstream model."""

from collections import defaultdict
from contextlib import aclosing
from dataclasses import astuple, replace
from functools import partial
from typing import Any

from prometheus_client import Counter

from strictserve.chat.renderer import Renderer
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, Outputs, Usage
from strictserve.core.tasks import all_or_none
from strictserve.core.upstream_target import UpstreamTarget
from strictserve.features.upstream import errors
from strictserve.features.upstream.choices import ChoiceMaker, as_it_came, require_substance
from strictserve.features.upstream.client import Client, Json
from strictserve.features.upstream.outgoing import UpstreamRequest
from strictserve.features.upstream.repairer import Repairer
from strictserve.features.upstream.responses import UpstreamResponse, read_responses
from strictserve.serving.generator import Generator

_choices = Counter("strictserve_upstream_choices", "Choices of the upstream's that were held to a constraint.")
_repaired = Counter("strictserve_upstream_repaired", "Those of them that were repaired.")


class Upstream:
    def __init__(self, generator: Generator, renderer: Renderer, target: UpstreamTarget) -> None:
        self.model = target.model
        self._grammars = generator.grammars
        self._client = Client(target)
        self._repairer = Repairer(generator, renderer)

    def generate(self, request: UpstreamRequest, stream: bool, include_usage: bool) -> Outputs:
        if stream and request.n == 1 and not request.is_constrained:
            options = {"stream_options": {"include_usage": True}} if include_usage else {}
            return self._relayed({**request.body(), "stream": True, **options})
        return self._checked(request)

    async def close(self) -> None:
        await self._client.close()

    async def _checked(self, request: UpstreamRequest) -> Outputs:
        # What we could not enforce is refused before the upstream is paid.
        tools = request.conversation.tool_config
        for constraint in (
            request.conversation.answer_constraint,
            *(tool.input for tool in (tools.callable if tools else ())),
        ):
            if constraint and constraint.may_need_sources:
                message = f"{constraint.param}: x-verbatim cannot be enforced for an upstream model. Use the local one."
                raise ApiError(message, param=constraint.param, code="unsupported_parameter")
            if constraint:
                await self._grammars.compile(constraint)

        body, spent = request.body(), list[Usage]()
        responses = await self._responses(body, request, spent)
        # Many APIs give one choice whatever n says.
        single = {name: value for name, value in body.items() if name != "n"}
        seeds = [
            {"seed": body["seed"] ^ number} if "seed" in body else {} for number in range(len(responses), request.n)
        ]
        for more in await all_or_none(self._responses(single | seed, request, spent) for seed in seeds):
            responses += more
        choices = await all_or_none(self._choice(response, request) for response in responses)
        choices[0].usage = sum(spent, Usage())
        for output in enumerate(choices):
            yield output

    async def _responses(self, body: Json, request: UpstreamRequest, spent: list[Usage]) -> list[UpstreamResponse]:
        """Adds each attempt's usage to `spent`."""

        def read(reply: Any) -> list[UpstreamResponse]:
            responses, usage = read_responses(reply, self._client.redactor)
            spent.append(usage)
            responses = sorted(responses, key=lambda response: response.index)[: body.get("n", 1)]
            if not responses:
                raise errors.empty(is_cut=False)
            for response in responses:
                require_substance(response, request.is_constrained)
            return [replace(response, finish_reason=response.finish_reason or "stop") for response in responses]

        return await self._client.complete(body, read)

    async def _choice(self, response: UpstreamResponse, request: UpstreamRequest) -> Delta:
        choice = await ChoiceMaker(self._repairer, request, response).make()
        if request.is_constrained:
            _choices.inc()
            _repaired.inc(bool(choice.changes))
        return choice

    async def _relayed(self, body: Json) -> Outputs:
        """A free answer, delta by delta as it comes. The last waits for the usage, which follows it."""
        redactor, held = self._client.redactor, defaultdict[str, str](str)
        has_begun, last, usage, extra_content = False, None, Usage(), None
        async with aclosing(self._client.stream(body, partial(read_responses, redactor=redactor))) as events:
            async for responses, spent in events:
                usage = Usage(*map(max, astuple(usage), astuple(spent)))
                for response in () if last else responses[:1]:
                    extra_content = response.extra_content or extra_content
                    has_ended, safe = response.finish_reason is not None, {}
                    for part in ("text", "reasoning", "refusal"):
                        safe[part], held[part] = redactor.so_far(held[part] + getattr(response, part), has_ended)
                    has_begun = has_begun or any(safe.values())
                    if not has_begun and response.finish_reason == "stop":
                        raise errors.empty(is_cut=False)
                    delta = as_it_came(
                        replace(response, text=safe["text"], reasoning=safe["reasoning"], refusal=safe["refusal"])
                    )
                    if has_ended:
                        last = delta
                    elif any(safe.values()):
                        yield 0, delta
        if last is None:
            raise errors.broken("its stream stopped before the answer's end")
        yield 0, replace(last, usage=usage, extra_content=extra_content)
