"""Chat completions and plain completions."""

from fastapi import APIRouter, Response

from strictserve.api.formatters import ChatFormatter, CompletionFormatter
from strictserve.api.intake import JsonRoute
from strictserve.api.protocol import ChatCompletionRequest, CompletionRequest, unsupported
from strictserve.api.replies import reply
from strictserve.api.requests import chat_request, completion_request
from strictserve.api.services import Services
from strictserve.core.generation import Outputs
from strictserve.features.upstream.outgoing import UpstreamRequest
from strictserve.features.upstream.service import Upstream


def routes(services: Services) -> APIRouter:
    router = APIRouter(route_class=JsonRoute)
    engine, upstream = services.engine, services.upstream

    @router.post("/v1/chat/completions")
    async def create_chat_completion(body: ChatCompletionRequest) -> Response:
        if upstream and body.model == upstream.model:
            model, outputs = upstream.model, _ask_upstream(upstream, body)
        else:
            model = services.require_model(body.model)
            outputs = services.generate(await chat_request(services, body), body.score_fields)
        return await reply(outputs, ChatFormatter(body, model, engine.spelling), body.stream)

    @router.post("/v1/completions")
    async def create_completion(body: CompletionRequest) -> Response:
        model = services.require_model(body.model)
        outputs = services.generate(await completion_request(services, body), body.score_fields)
        echoes = [echo(prompt) if body.echo else "" for prompt in body.prompts() for _ in range(body.n)]
        return await reply(outputs, CompletionFormatter(body, model, engine.spelling, echoes), body.stream)

    def echo(prompt: str | list[int]) -> str:
        return prompt if isinstance(prompt, str) else engine.tokenizer.decode(prompt)

    return router


def _ask_upstream(upstream: Upstream, body: ChatCompletionRequest) -> Outputs:
    for param in ("score_fields", "logprobs"):
        if getattr(body, param):
            raise unsupported(param, f"{param} with the upstream model, whose logits it cannot reach")
    body.refuse_unsupported()
    fields = {name: value for name, value in body if value is not None}
    request = UpstreamRequest(
        body.as_conversation(), fields, body.n, body.token_limit(), body.close_on_limit is not False
    )
    return upstream.generate(request, body.stream, body.stream_options.include_usage)
