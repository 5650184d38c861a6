"""Turns a request as it came over the wire into one for the generator."""

import asyncio
from collections.abc import Iterable

from strictserve.api.protocol import CompletionRequest, ConversationRequest, SamplingRequest, unsupported
from strictserve.api.services import Services
from strictserve.chat.output_format import OutputFormat
from strictserve.core.constraints import read_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Prompt
from strictserve.serving.generator import GenerationRequest

# OpenAI's default for free completions. A document gets the whole context.
_FREE_COMPLETION_TOKENS = 16


async def chat_request(services: Services, body: ConversationRequest) -> GenerationRequest:
    _admit(services, body)
    prompt, output_format = await asyncio.to_thread(services.renderer.chat, body.as_conversation())
    return _request(services, body, [prompt], output_format, body.token_limit())


async def completion_request(services: Services, body: CompletionRequest) -> GenerationRequest:
    _admit(services, body)
    constraint = read_constraint(body.constraint_fields())
    if constraint and body.echo:
        raise unsupported("echo", "echo under a constraint, since the text would no longer be a valid document")

    def render(prompt: str | list[int]) -> Prompt:
        if isinstance(prompt, list):
            _require_known_tokens(services, prompt, "prompt")
        return Prompt(
            services.renderer.completion(prompt, constraint, body.schema_shown()), "prompt", body.cache_salt, body.model
        )

    prompts = await asyncio.to_thread(lambda: [render(each) for each in body.prompts()])
    max_tokens = body.token_limit() or (None if constraint else _FREE_COMPLETION_TOKENS)
    return _request(services, body, prompts, OutputFormat(constraint), max_tokens)


def _admit(services: Services, body: SamplingRequest) -> None:
    body.refuse_unsupported()
    _require_known_tokens(services, body.logit_bias or (), "logit_bias")
    _require_known_tokens(services, body.stop_token_ids or (), "stop_token_ids")


def _require_known_tokens(services: Services, tokens: Iterable[int], param: str) -> None:
    size = services.engine.vocabulary.size
    if (largest := max(tokens, default=0)) >= size:
        message = f"{param} holds the token id {largest}, but the vocabulary ends at {size - 1}."
        raise ApiError(message, param=param, code="invalid_value")


def _request(
    services: Services, body: SamplingRequest, prompts: list[Prompt], output: OutputFormat, max_tokens: int | None
) -> GenerationRequest:
    if output.constraint and body.ignore_eos:
        raise unsupported("ignore_eos", "ignore_eos under a constraint, since nothing may follow a document")
    closes = body.closes_on_limit(services.settings)
    return GenerationRequest(prompts, output, body.sampling(), max_tokens, closes, body.free_ending(), body.n)
