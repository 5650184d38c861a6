"""Requests as they come over the wire. An unknown field is refused: it may be a constraint that would go unenforced."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from strictserve.api.messages import ChatMessage
from strictserve.chat.renderer import Conversation, SchemaInPrompt
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import read_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import FreeEnding, Message, Sampling
from strictserve.core.limits import MAX_CHOICES
from strictserve.core.settings import Settings

TokenId = Annotated[int, Field(ge=0)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, lt=2**31)]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class ApiModel(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class StreamOptions(ApiModel):
    include_usage: bool = False
    include_obfuscation: bool = False


class ConstrainedRequest(ApiModel):
    """What every route that generates under a constraint takes."""

    model: str | None = None
    max_tokens: Count | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    cache_salt: str | None = Field(None, min_length=1)
    schema_in_prompt: bool = True
    close_on_limit: bool | None = None
    score_fields: bool = False

    def schema_shown(self) -> SchemaInPrompt:
        if not self.schema_in_prompt:
            return "none"
        return "whole" if "schema_in_prompt" in self.model_fields_set else "cut"

    def closes_on_limit(self, settings: Settings) -> bool:
        return settings.close_on_limit if self.close_on_limit is None else self.close_on_limit


class SamplingRequest(ConstrainedRequest):
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_completion_tokens: Count | None = None

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = Field(None, max_length=1024)

    stop: StopString | list[StopString] | None = None
    stop_token_ids: list[TokenId] | None = Field(None, max_length=64)
    min_tokens: int = Field(0, ge=0)
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False

    # Read by `strictserve.core.constraints`.
    response_format: dict[str, Any] | None = None
    structured_outputs: dict[str, Any] | None = None
    json_schema: Any = None
    guided_json: Any = None
    guided_regex: Any = None
    guided_choice: Any = None
    guided_grammar: Any = None
    regex: Any = None
    ebnf: Any = None
    grammar: Any = None

    # For OpenAI's own bookkeeping: clients send them, and they cannot change an answer.
    user: str | None = None
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    service_tier: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: dict[str, Any] | None = None

    def refuse_unsupported(self) -> None:
        """Raises at a field that its route knows and cannot honour."""

    def constraint_fields(self) -> dict[str, Any]:
        return dict(self)

    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def logprobs_wanted(self) -> int | None:
        """How many alternatives to list for each token. None asks for no logprobs."""
        raise NotImplementedError

    def sampling(self) -> Sampling:
        return Sampling(
            temperature=0 if self.top_p == 0 else self.temperature,
            top_p=self.top_p or None,
            top_k=self.top_k,
            min_p=self.min_p,
            presence_penalty=self.presence_penalty,
            frequency_penalty=self.frequency_penalty,
            repetition_penalty=self.repetition_penalty,
            logit_bias=self.logit_bias,
            seed=self.seed,
            logprobs=self.logprobs_wanted(),
        )

    def free_ending(self) -> FreeEnding:
        return FreeEnding(
            stop=[self.stop] if isinstance(self.stop, str) else self.stop,
            stop_token_ids=self.stop_token_ids,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            include_stop_str_in_output=self.include_stop_str_in_output,
        )


class ConversationRequest(SamplingRequest):
    """What chat completions and Responses share."""

    top_logprobs: int | None = Field(None, ge=0, le=20)
    chat_template_kwargs: dict[str, Any] = {}
    thinking_token_budget: int | None = Field(None, ge=-1, lt=2**31)

    # Read by `strictserve.chat.tools.config`.
    tools: list[Any] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = None

    def as_conversation(self) -> Conversation:
        raise NotImplementedError

    def _conversation(self, messages: list[Message], param: str, effort: Effort | None) -> Conversation:
        options, budget = self.chat_template_kwargs, self.thinking_token_budget
        if effort:
            options = {"reasoning_effort": effort, "enable_thinking": effort != "none", **options}
        return Conversation(
            messages,
            read_constraint(self.constraint_fields()),
            read_tool_config(self.tools, self.tool_choice, self.parallel_tool_calls),
            options,
            self.schema_shown(),
            thinking_budget=0 if effort == "none" else None if budget == -1 else budget,
            param=param,
            cache_salt=self.cache_salt,
            model=self.model,
        )


class ChatCompletionRequest(ConversationRequest):
    messages: list[ChatMessage] = Field(min_length=1)
    logprobs: bool = False
    modalities: list[Literal["text"]] | None = None
    reasoning_effort: Effort | None = None
    include_reasoning: bool = True
    functions: list[Any] = []
    function_call: Any = "auto"

    # Hints, which an answer is free to pass over.
    verbosity: str | None = None
    prediction: dict[str, Any] | None = None

    def refuse_unsupported(self) -> None:
        if self.functions and self.function_call != "none":
            raise unsupported("functions", "the deprecated functions and function_call. Use tools and tool_choice")
        if self.function_call not in ("none", "auto"):
            message = "function_call asks for a call, but functions is empty."
            raise ApiError(message, param="function_call", code="invalid_value")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs: true.", param="top_logprobs", code="invalid_value")

    def logprobs_wanted(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None

    def as_conversation(self) -> Conversation:
        messages = [message.for_template(f"messages[{index}]") for index, message in enumerate(self.messages)]
        return self._conversation(messages, "messages", self.reasoning_effort)


class CompletionRequest(SamplingRequest):
    prompt: str | list[str] | list[TokenId] | list[list[TokenId]]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: bool = False
    best_of: int | None = None
    suffix: str | None = None

    def refuse_unsupported(self) -> None:
        if self.suffix:
            raise unsupported("suffix")
        if self.best_of not in (None, 1, self.n):
            raise unsupported("best_of")
        if self.echo and self.logprobs is not None:
            raise unsupported("echo", "echo together with logprobs")
        if len(self.prompts()) * self.n > MAX_CHOICES:
            raise ApiError(f"The prompts times n must be at most {MAX_CHOICES}.", param="prompt", code="invalid_value")

    def logprobs_wanted(self) -> int | None:
        return self.logprobs

    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)


def unsupported(param: str, subject: str | None = None) -> ApiError:
    return ApiError(f"This server does not support {subject or param}.", param=param, code="unsupported_parameter")
