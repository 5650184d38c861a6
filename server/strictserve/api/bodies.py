"""The request bodies. An unknown field is refused, because it may be a constraint that would go unenforced."""

import json
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field, model_validator

from strictserve.errors import ApiError
from strictserve.generation import FreeEnding, Sampling

MAX_CHOICES = 128

TokenId = Annotated[int, Field(ge=0)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, lt=2**31)]


class Body(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _null_means_absent(cls, fields: Any) -> Any:
        if not isinstance(fields, dict):
            return fields
        return {name: value for name, value in fields.items() if value is not None}


class StreamOptions(Body):
    include_usage: bool = False
    include_obfuscation: bool = False


class GenerationBody(Body):
    model: str | None = None
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    max_tokens: Count | None = None
    max_completion_tokens: Count | None = None
    cache_salt: str | None = Field(None, min_length=1)

    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    min_p: float | None = Field(None, ge=0, le=1)
    presence_penalty: Penalty | None = None
    frequency_penalty: Penalty | None = None
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    logit_bias: dict[TokenId, Annotated[float, Field(ge=-100, le=100)]] | None = Field(None, max_length=1024)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)

    stop: StopString | list[StopString] | None = None
    stop_token_ids: list[TokenId] | None = Field(None, max_length=64)
    min_tokens: int = Field(0, ge=0)
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False

    # Read by `strictserve.constraints`.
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

    schema_in_prompt: bool = True
    close_on_limit: bool | None = None
    score_fields: bool = False

    # For OpenAI's own bookkeeping: clients send them, and they cannot change an answer.
    user: str | None = None
    metadata: dict[str, Any] | None = None
    store: bool | None = None
    service_tier: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None

    def refuse_unsupported(self) -> None:
        if self.score_fields:
            raise unsupported("score_fields")

    def sampling(self, logprobs: int | None) -> Sampling:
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
            logprobs=logprobs,
        )

    def free_ending(self) -> FreeEnding:
        return FreeEnding(
            stop=[self.stop] if isinstance(self.stop, str) else self.stop,
            stop_token_ids=self.stop_token_ids,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            include_stop_str_in_output=self.include_stop_str_in_output,
        )


class ContentPart(BaseModel):
    type: str
    text: str | None = None
    refusal: str | None = None


class CalledFunction(BaseModel):
    name: str
    arguments: str = "{}"


class ToolCall(BaseModel):
    id: str
    function: CalledFunction

    def for_template(self) -> dict[str, Any]:
        try:
            arguments = json.loads(self.function.arguments)
        except (ValueError, RecursionError):
            arguments = self.function.arguments
        return {"id": self.id, "type": "function", "function": {"name": self.function.name, "arguments": arguments}}


class ChatMessage(BaseModel):
    """Other fields are left out: clients send back whole messages as they got them."""

    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: str | list[ContentPart] | None = None
    name: str | None = None
    tool_call_id: str | None = None
    tool_calls: list[ToolCall] | None = None

    def for_template(self, param: str) -> dict[str, Any]:
        message = self.model_dump(include={"name", "tool_call_id"}, exclude_none=True)
        message["role"] = "system" if self.role == "developer" else self.role
        message["content"] = self._text(f"{param}.content")
        if self.tool_calls:
            message["tool_calls"] = [call.for_template() for call in self.tool_calls]
        return message

    def _text(self, param: str) -> str:
        if self.content is None and self.role != "assistant":
            raise ApiError(f"{param} is required.", param=param, code="missing_required_parameter")
        if not isinstance(self.content, list):
            return self.content or ""
        texts = []
        for index, part in enumerate(self.content):
            text = {"text": part.text, "refusal": part.refusal}.get(part.type)
            if text is None:
                message = f"{param}[{index}] of type {part.type!r} holds no text, and this server takes text only."
                raise ApiError(message, param=f"{param}[{index}]", code="invalid_value")
            texts.append(text)
        return "\n".join(texts)


class ChatBody(GenerationBody):
    messages: list[ChatMessage] = Field(min_length=1)
    logprobs: bool = False
    top_logprobs: int | None = Field(None, ge=0, le=20)
    chat_template_kwargs: dict[str, Any] = {}
    modalities: list[Literal["text"]] | None = None

    tools: list[Any] = []
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = None
    functions: list[Any] = []
    function_call: Any = "auto"

    def refuse_unsupported(self) -> None:
        super().refuse_unsupported()
        for offer, choice in (("tools", "tool_choice"), ("functions", "function_call")):
            if getattr(self, offer) and getattr(self, choice) != "none":
                raise unsupported(offer)
            if getattr(self, choice) not in ("none", "auto"):
                raise ApiError(f"{choice} asks for a call, but {offer} is empty.", param=choice, code="invalid_value")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs: true.", param="top_logprobs", code="invalid_value")


class CompletionBody(GenerationBody):
    prompt: str | list[str] | list[TokenId] | list[list[TokenId]]
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: bool = False
    best_of: int | None = None
    suffix: str | None = None

    def refuse_unsupported(self) -> None:
        super().refuse_unsupported()
        if self.suffix:
            raise unsupported("suffix")
        if self.best_of not in (None, 1, self.n):
            raise unsupported("best_of")
        if self.echo and self.logprobs is not None:
            raise unsupported("echo", "echo together with logprobs")
        if len(self.prompts()) * self.n > MAX_CHOICES:
            raise ApiError(f"The prompts times n must be at most {MAX_CHOICES}.", param="prompt", code="invalid_value")

    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)


def unsupported(param: str, subject: str | None = None) -> ApiError:
    return ApiError(f"This server does not support {subject or param}.", param=param, code="unsupported_parameter")
