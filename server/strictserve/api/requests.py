"""Turns a request body into an order for the service."""

import asyncio
from dataclasses import replace

from strictserve.api.protocol import (
    ChatCompletionRequest,
    CompletionRequest,
    ConversationRequest,
    SamplingRequest,
    unsupported,
)
from strictserve.chat.conversations import Conversation, prepare
from strictserve.chat.renderer import Message, Shown
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import Constraint, read_constraint
from strictserve.core.errors import ApiError
from strictserve.serving.generator import GenerationRequest, Service

# OpenAI's default for free completions. A document gets the whole context.
_FREE_COMPLETION_TOKENS = 16


async def chat_order(service: Service, body: ChatCompletionRequest) -> GenerationRequest:
    messages = [message.for_template(f"messages[{index}]") for index, message in enumerate(body.messages)]
    logprobs = (body.top_logprobs or 0) if body.logprobs else None
    return await conversation_order(service, body, messages, "messages", logprobs, body.reasoning_effort)


async def conversation_order(
    service: Service,
    body: ConversationRequest,
    messages: list[Message],
    param: str,
    logprobs: int | None,
    effort: str | None,
) -> GenerationRequest:
    content = _admit(service, body)
    options, budget = body.chat_template_kwargs, body.thinking_token_budget
    if effort:
        options = {"reasoning_effort": effort, "enable_thinking": effort != "none", **options}
    talk = Conversation(
        messages,
        content,
        tool_config=read_tool_config(body.tools, body.tool_choice, body.parallel_tool_calls),
        options=options,
        instructs=body.schema_in_prompt,
        shows_whole="schema_in_prompt" in body.model_fields_set,
        thinking_budget=0 if effort == "none" else None if budget == -1 else budget,
        param=param,
    )
    prompt, shape = await asyncio.to_thread(prepare, service.renderer, talk, service.settings.reasoning_parser)
    order = _order(service, body, shape.constraint(), [prompt], param, logprobs, None)
    return replace(order, shape=shape) if shape.calling or shape.thinking else order


async def completion_order(service: Service, body: CompletionRequest) -> GenerationRequest:
    constraint = _admit(service, body)
    if constraint and body.echo:
        raise unsupported("echo", "echo under a constraint, since the text would no longer be a valid document")
    for prompt in body.prompts():
        if isinstance(prompt, list):
            _require_known_tokens(service, prompt, "prompt")
    shown = _shown(body, constraint)
    prompts = await asyncio.to_thread(lambda: [service.renderer.completion(each, shown) for each in body.prompts()])
    default_max_tokens = None if constraint else _FREE_COMPLETION_TOKENS
    return _order(service, body, constraint, prompts, "prompt", body.logprobs, default_max_tokens)


def require_model(service: Service, name: str | None) -> None:
    names = service.engine.model_names
    if name is not None and name not in names:
        if service.upstream and name == service.upstream.model:
            message = f"The upstream model {name!r} is served at /v1/chat/completions only."
            raise ApiError(message, param="model", code="unsupported_parameter")
        message = f"The model {name!r} does not exist. This server has {', '.join(map(repr, names))}."
        raise ApiError(message, param="model", code="model_not_found", status=404)


def _admit(service: Service, body: SamplingRequest) -> Constraint | None:
    require_model(service, body.model)
    body.refuse_unsupported()
    _require_known_tokens(service, list(body.logit_bias or ()), "logit_bias")
    _require_known_tokens(service, body.stop_token_ids or [], "stop_token_ids")
    return read_constraint(body.constraint_fields())


def _shown(body: SamplingRequest, constraint: Constraint | None) -> Shown | None:
    if constraint is None or not body.schema_in_prompt:
        return None
    return Shown(constraint, whole="schema_in_prompt" in body.model_fields_set)


def _require_known_tokens(service: Service, tokens: list[int], param: str) -> None:
    size = service.engine.vocabulary.size
    if (largest := max(tokens, default=0)) >= size:
        message = f"{param} holds the token id {largest}, but the vocabulary ends at {size - 1}."
        raise ApiError(message, param=param, code="invalid_value")


def _order(
    service: Service,
    body: SamplingRequest,
    constraint: Constraint | None,
    prompts: list[list[int]],
    prompt_param: str,
    logprobs: int | None,
    default_max_tokens: int | None,
) -> GenerationRequest:
    if constraint and body.ignore_eos:
        raise unsupported("ignore_eos", "ignore_eos under a constraint, since nothing may follow a document")
    return GenerationRequest(
        prompts=prompts,
        prompt_param=prompt_param,
        constraint=constraint,
        sampling=body.sampling(logprobs),
        free_ending=body.free_ending(),
        max_tokens=body.token_limit() or default_max_tokens,
        close_on_limit=service.settings.close_on_limit if body.close_on_limit is None else body.close_on_limit,
        n=body.n,
        cache_salt=body.cache_salt,
        score_fields=body.score_fields,
    )
