"""Turns a request as it came over the wire into one for the generator."""

import asyncio
from collections.abc import Collection
from dataclasses import replace

from strictserve.api.confidence import with_confidence_fields
from strictserve.api.protocol import CompletionRequest, ConversationRequest, SamplingRequest, unsupported
from strictserve.api.services import Services
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.overflow import render_to_fit, truncated
from strictserve.chat.renderer import Conversation
from strictserve.core.constraints import read_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Prompt, Source
from strictserve.core.limits import MAX_PROMPT_LOGPROBS
from strictserve.core.unknown_fields import note_ignored
from strictserve.serving.generator import GenerationRequest

# OpenAI's default for free completions. A document gets the whole context.
_FREE_COMPLETION_TOKENS = 16


async def chat_request(services: Services, body: ConversationRequest) -> GenerationRequest:
    _admit(services, body)
    conversation = await with_pixels(services, await asyncio.to_thread(body.as_conversation))
    return await asyncio.to_thread(_chat_request, services, body, conversation)


async def completion_request(services: Services, body: CompletionRequest) -> GenerationRequest:
    _admit(services, body)
    return await asyncio.to_thread(_completion_request, services, body)


async def with_pixels(services: Services, conversation: Conversation) -> Conversation:
    return replace(conversation, messages=await services.images.load(conversation.messages))


async def chat_tokens(services: Services, body: ConversationRequest) -> list[int]:
    """The prompt that the request would have, whether or not the context can hold it."""
    body.refuse_unsupported()
    conversation = await with_pixels(services, await asyncio.to_thread(body.as_conversation))
    prompt, _ = await asyncio.to_thread(services.renderer.past_context().chat, conversation)
    return prompt.tokens


def _chat_request(services: Services, body: ConversationRequest, conversation: Conversation) -> GenerationRequest:
    if body.truncate_prompt_tokens is None:
        prompt, output_format = render_to_fit(services.renderer, conversation)
    else:
        prompt, output_format = services.renderer.past_context().chat(conversation)
    prompt = replace(prompt, sources=body.read_sources(conversation.messages))
    request = _request(services, body, [prompt], output_format, body.token_limit())
    return with_confidence_fields(services, body, request, replace(conversation, messages=conversation.messages[:-1]))


def _completion_request(services: Services, body: CompletionRequest) -> GenerationRequest:
    constraint = read_constraint(body.constraint_fields())
    if constraint and body.echo:
        raise unsupported("echo", "echo under a constraint, since the text would no longer be a valid document")
    renderer = services.renderer if body.truncate_prompt_tokens is None else services.renderer.past_context()
    prompts = []
    for stated in body.prompts():
        if isinstance(stated, list):
            require_known_tokens(services, stated, "prompt")
        tokens = renderer.completion(stated, constraint, body.schema_shown())
        if isinstance(stated, list):
            stated = b"".join(map(services.engine.vocabulary.token_bytes, stated)).decode(errors="replace")
        prompts.append(Prompt(tokens, "prompt", body.cache_salt, body.model, sources=(Source(stated),)))
    max_tokens = body.token_limit()
    if max_tokens is None and not constraint:
        max_tokens = _FREE_COMPLETION_TOKENS
    request = _request(services, body, prompts, OutputFormat(constraint), max_tokens)
    return with_confidence_fields(services, body, request, None)


def _admit(services: Services, body: SamplingRequest) -> None:
    body.refuse_unsupported()
    require_known_tokens(services, body.logit_bias or (), "logit_bias")
    require_known_tokens(services, body.stop_token_ids or (), "stop_token_ids")
    if body.priority and not services.engine.has_priorities:
        note_ignored("priority")


def require_known_tokens(services: Services, tokens: Collection[int], param: str) -> None:
    size = services.engine.vocabulary.size
    for token in (min(tokens, default=0), max(tokens, default=0)):
        if not 0 <= token < size:
            message = f"{param} holds the token id {token}, but the vocabulary goes from 0 to {size - 1}."
            raise ApiError(message, param=param, code="invalid_value")


def _request(
    services: Services, body: SamplingRequest, prompts: list[Prompt], output: OutputFormat, max_tokens: int | None
) -> GenerationRequest:
    if max_tokens == 0:
        output = OutputFormat(None)
    # Asking for the constraint first also has it built here, off the event loop.
    if output.constraint and body.ignore_eos:
        raise unsupported("ignore_eos", "ignore_eos under a constraint, since nothing may follow a document")
    if body.truncate_prompt_tokens is not None:
        prompts = [_truncated(services, body, prompt, output, max_tokens) for prompt in prompts]
    if body.scores_prompt():
        rows = body.n * sum(len(prompt.tokens) for prompt in prompts)
        if (entries := rows * (1 + (body.logprobs_wanted() or 0))) > MAX_PROMPT_LOGPROBS:
            message = f"echo gives at most {MAX_PROMPT_LOGPROBS:,} logprobs, but this request asks for {entries:,}."
            raise ApiError(message, param="logprobs", code="invalid_value")
    closes, priority = body.closes_on_limit(services.settings), body.priority * services.engine.has_priorities
    request = GenerationRequest(prompts, output, body.sampling(), max_tokens, closes, body.free_ending(), body.n)
    return replace(request, priority=priority, conventions=body.conventions())


def _truncated(
    services: Services, body: SamplingRequest, prompt: Prompt, output: OutputFormat, max_tokens: int | None
) -> Prompt:
    length, context = body.truncate_prompt_tokens or 0, services.engine.context_tokens
    if length == -1:  # As many as leave room for the answer.
        length = context - (max_tokens if max_tokens and max_tokens < context else 1)
    kept = truncated(prompt, length, body.truncation_side)
    if (
        output.prefill
        and kept is not prompt
        and (body.truncation_side == "right" or length <= len(output.prefill.tokens))
    ):
        message = "truncate_prompt_tokens would cut the answer that the final message begins."
        raise ApiError(message, param="truncate_prompt_tokens", code="invalid_value")
    return kept
