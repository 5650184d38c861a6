"""The way of a chat request that names the upstream model."""

from collections import defaultdict
from collections.abc import AsyncGenerator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

from prometheus_client import Counter

from strictserve.api.protocol import ChatCompletionRequest, unsupported
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import read_constraint
from strictserve.core.tasks import all_or_none
from strictserve.core.upstream_target import UpstreamTarget
from strictserve.features.upstream import errors as faults
from strictserve.features.upstream.choices import Choice, ChoiceMaker, Wanted, as_it_came, require_substance
from strictserve.features.upstream.client import Client, Json
from strictserve.features.upstream.outgoing import upstream_request
from strictserve.features.upstream.repairer import Repairer
from strictserve.features.upstream.responses import UpstreamResponse, Usage, read_responses
from strictserve.features.upstream.writer import Setting

if TYPE_CHECKING:
    from strictserve.serving.generator import Service

Pieces = AsyncGenerator[tuple[int, Choice]]

_choices = Counter("strictserve_upstream_choices", "Choices of the upstream's that were held to a constraint.")
_repaired = Counter("strictserve_upstream_repaired", "Those of them that were repaired.")


class Upstream:
    def __init__(self, service: "Service", target: UpstreamTarget) -> None:
        self.model = target.model
        self._grammars = service.grammars
        self._client = Client(target)
        self._repairer = Repairer(service)

    async def answer(self, body: ChatCompletionRequest, usage: Usage) -> Pieces:
        """Each choice's index and next piece. `usage` is complete once they are."""
        wanted = await self._admit(body)
        request = upstream_request(body, wanted.setting.messages, wanted.content, wanted.tool_config)
        if body.stream and body.n == 1 and not (wanted.content or wanted.tool_config):
            options = {"stream_options": {"include_usage": True}} if body.stream_options.include_usage else {}
            return self._relayed({**request, "stream": True, **options}, usage)
        return self._checked(request, wanted, body.n, usage)

    async def close(self) -> None:
        await self._client.close()
        await self._repairer.close()

    async def _admit(self, body: ChatCompletionRequest) -> Wanted:
        """What we could not enforce is refused before the upstream is paid."""
        for param in ("score_fields", "logprobs"):
            if getattr(body, param):
                raise unsupported(param, f"{param} with the upstream model, whose logits it cannot reach")
        body.refuse_unsupported()
        messages = [message.for_template(f"messages[{index}]") for index, message in enumerate(body.messages)]
        content = read_constraint(body.constraint_fields())
        tool_config = read_tool_config(body.tools, body.tool_choice, body.parallel_tool_calls)
        content = None if tool_config and tool_config.required else content
        for constraint in (content, *(tool.input for tool in (tool_config.callable if tool_config else ()))):
            if constraint:
                await self._grammars.compile(constraint)
        setting = Setting(messages, body.token_limit(), body.cache_salt)
        return Wanted(content, tool_config, setting, finishes_cut=body.close_on_limit is not False)

    async def _checked(self, request: Json, wanted: Wanted, n: int, usage: Usage) -> Pieces:
        drafts = await self._drafts(request, wanted, usage)
        # Many APIs give one choice whatever n says.
        single = {name: value for name, value in request.items() if name != "n"}
        seeds = [{"seed": single["seed"] ^ number} if "seed" in single else {} for number in range(len(drafts), n)]
        for more in await all_or_none(self._drafts(single | seed, wanted, usage) for seed in seeds):
            drafts += more
        for piece in enumerate(await all_or_none(self._choice(draft, wanted) for draft in drafts)):
            yield piece

    async def _drafts(self, request: Json, wanted: Wanted, usage: Usage) -> list[UpstreamResponse]:
        def read(reply: Any) -> list[UpstreamResponse]:
            drafts, spent = read_responses(reply, self._client.redactor)
            usage.add(spent)
            drafts = sorted(drafts, key=lambda draft: draft.index)[: request.get("n", 1)]
            if not drafts:
                raise faults.empty(is_cut=False)
            for draft in drafts:
                require_substance(draft, wanted)
            return [replace(draft, finish_reason=draft.finish_reason or "stop") for draft in drafts]

        return await self._client.complete(request, read)

    async def _choice(self, draft: UpstreamResponse, wanted: Wanted) -> Choice:
        choice = await ChoiceMaker(self._repairer, wanted, draft).make()
        if wanted.content or wanted.tool_config:
            _choices.inc()
            _repaired.inc(bool(choice.changes))
        return choice

    async def _relayed(self, request: Json, usage: Usage) -> Pieces:
        """A free answer, piece by piece as it comes."""
        redactor, held = self._client.redactor, defaultdict[str, str](str)
        has_begun = has_ended = False
        async with aclosing(self._client.stream(request, partial(read_responses, redactor=redactor))) as events:
            async for drafts, spent in events:
                usage.counts |= spent.counts
                for draft in () if has_ended else drafts[:1]:
                    has_ended, safe = draft.finish_reason is not None, {}
                    for part in ("text", "reasoning", "refusal"):
                        safe[part], held[part] = redactor.so_far(held[part] + getattr(draft, part), has_ended)
                    has_begun = has_begun or any(safe.values())
                    if not has_begun and draft.finish_reason == "stop":
                        raise faults.empty(is_cut=False)
                    if has_ended or any(safe.values()):
                        piece = replace(draft, text=safe["text"], reasoning=safe["reasoning"], refusal=safe["refusal"])
                        yield 0, as_it_came(piece)
        if not has_ended:
            raise faults.broken("its stream stopped before the answer's end")
