"""Requests as they come over the wire."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from strictserve.api.fields import ApiModel, AtMost, Name, Options
from strictserve.api.messages import Messages, read_messages
from strictserve.chat.renderer import Conversation, SchemaInPrompt
from strictserve.chat.tools.config import Tool, ToolConfig, by_name, choose_tools, read_tools
from strictserve.core import limits
from strictserve.core.constraints import read_constraint
from strictserve.core.conventions import Conventions, checked_locale, checked_timezone
from strictserve.core.errors import ApiError
from strictserve.core.generation import FreeEnding, Message, Sampling, Source
from strictserve.core.limits import MAX_CHOICES
from strictserve.core.settings import Settings
from strictserve.core.unknown_fields import might_be_constraint

NO_LIMIT = 2**31 - 1

TokenIds = Annotated[list[int], AtMost(limits.MAX_JSON_VALUES)]
Penalty = Annotated[float, Field(ge=-2, le=2)]
StopString = Annotated[str, Field(max_length=limits.MAX_STOP_CHARACTERS)]
StopStrings = Annotated[list[StopString], AtMost(limits.MAX_STOPS)]
Tools = Annotated[list[Any], AtMost(limits.MAX_TOOLS)]
# llama.cpp and Ollama say "no limit" with -1.
_MINUS_ONE = BeforeValidator(lambda count: NO_LIMIT if count == -1 else count)
Count = Annotated[int, Field(ge=1, le=NO_LIMIT), _MINUS_ONE]
CountOrZero = Annotated[int, Field(ge=0, le=NO_LIMIT), _MINUS_ONE]
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class StreamOptions(ApiModel):
    include_usage: bool = False
    continuous_usage_stats: bool = False
    include_obfuscation: bool = False


class ReasoningOptions(ApiModel):
    # There are no summaries: the thinking comes back whole.
    idle_fields = frozenset({"summary", "generate_summary"})

    effort: Effort | None = None
    enabled: bool | None = Field(default=None, exclude=True)

    @model_validator(mode="before")
    @classmethod
    def _from_switch(cls, stated: Any) -> Any:
        return {"enabled": stated} if isinstance(stated, bool) else stated

    def stated_effort(self) -> Effort | None:
        return "none" if self.enabled is False else self.effort


class RepetitionDetection(ApiModel):
    """An answer is in a loop once a pattern of tokens, of a size within these bounds, comes `min_count` times."""

    # The engine tries every size after every token.
    max_pattern_size: int = Field(default=0, ge=0, le=256)
    min_pattern_size: int = Field(default=0, ge=0)
    min_count: int = Field(default=0, ge=0, le=1024)

    @model_validator(mode="after")
    def _can_match(self) -> "RepetitionDetection":
        if self.min_pattern_size > self.max_pattern_size:
            raise ValueError("min_pattern_size must not be above max_pattern_size")
        if self.max_pattern_size and self.min_count < 2:
            raise ValueError("min_count must be at least 2")
        return self

    def settings(self) -> dict[str, int] | None:
        return self.model_dump() if self.max_pattern_size else None


class ConstrainedRequest(ApiModel):
    """What every route that generates under a constraint takes."""

    model: Name | None = None
    max_tokens: Count | None = None
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    cache_salt: Name | None = Field(None, min_length=1)
    schema_in_prompt: bool = True
    close_on_limit: bool | None = None
    repetition_detection: RepetitionDetection = RepetitionDetection()
    score_fields: bool = False
    sources: Literal["last", "all"] = "last"
    top_candidates: Count | None = None
    confidence: bool = False
    calibration: Any = None
    locale: Annotated[Name, AfterValidator(checked_locale)] | None = None
    timezone: Annotated[Name, AfterValidator(checked_timezone)] | None = None

    @model_validator(mode="before")
    @classmethod
    def _with_extra_body(cls, fields: Any) -> Any:
        """OpenAI's SDKs lay `extra_body` out among the other fields. Some clients send it as it is."""
        if not (isinstance(fields, dict) and isinstance(fields.get("extra_body"), dict)):
            return fields
        fields = dict(fields)
        extra = fields.pop("extra_body")
        for name in fields.keys() & extra.keys():
            if extra[name] != fields[name] and might_be_constraint(name, fields[name]):
                message = f"{name} and extra_body.{name} differ, and one would go unenforced."
                raise ApiError(message, param=f"extra_body.{name}", code="conflicting_constraints")
        return fields | extra

    def schema_shown(self) -> SchemaInPrompt:
        if not self.schema_in_prompt:
            return "none"
        return "whole" if "schema_in_prompt" in self.model_fields_set else "cut"

    def conventions(self) -> Conventions:
        return Conventions(self.locale, self.timezone)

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
    logit_bias: Annotated[dict[int, Annotated[float, Field(ge=-100, le=100)]], AtMost(1024)] | None = None

    stop: StopString | StopStrings | None = None
    stop_token_ids: Annotated[list[int], AtMost(64)] | None = None
    min_tokens: int = Field(0, ge=0)
    ignore_eos: bool = False
    include_stop_str_in_output: bool = False
    skip_special_tokens: bool = True

    truncate_prompt_tokens: int | None = Field(None, ge=-1, lt=2**31)
    truncation_side: Literal["left", "right"] = "left"
    priority: int = Field(0, ge=-(2**63), lt=2**63)

    # Read by `strictserve.core.constraints`.
    response_format: Options | None = None
    structured_outputs: Options | None = None
    json_schema: Any = None
    guided_json: Any = None
    guided_regex: Any = None
    guided_choice: Any = None
    guided_grammar: Any = None
    regex: Any = None
    ebnf: Any = None
    grammar: Any = None
    format: Any = None

    # For OpenAI's own bookkeeping: clients send them, and they cannot change an answer.
    user: str | None = None
    metadata: Options | None = None
    store: bool | None = None
    service_tier: str | None = None
    safety_identifier: str | None = None
    prompt_cache_key: str | None = None
    prompt_cache_retention: str | None = None
    prompt_cache_options: Options | None = None

    def refuse_unsupported(self) -> None:
        """Raises at a field that its route knows and cannot honour."""

    def constraint_fields(self) -> dict[str, Any]:
        return dict(self)

    def token_limit(self) -> int | None:
        return self.max_completion_tokens or self.max_tokens

    def scores_prompt(self) -> bool:
        return False

    def logprobs_wanted(self) -> int | None:
        """How many alternatives to list for each token. None asks for no logprobs."""
        raise NotImplementedError

    def predicted_text(self) -> str | None:
        return None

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
            prediction=self.predicted_text(),
            logprobs=self.logprobs_wanted(),
            prompt_logprobs=self.logprobs_wanted() if self.scores_prompt() else None,
            repetition_detection=self.repetition_detection.settings(),
        )

    def stop_strings(self) -> list[str]:
        return [self.stop] if isinstance(self.stop, str) else self.stop or []

    def free_ending(self) -> FreeEnding:
        return FreeEnding(
            stop=list(filter(None, self.stop_strings())) or None,
            stop_token_ids=self.stop_token_ids,
            min_tokens=self.min_tokens,
            ignore_eos=self.ignore_eos,
            include_stop_str_in_output=self.include_stop_str_in_output,
            skip_special_tokens=self.skip_special_tokens,
        )


class ConversationRequest(SamplingRequest):
    """What chat completions, Responses and Messages share."""

    top_logprobs: int | None = Field(None, ge=0, le=20)
    chat_template_kwargs: Options = Field(default_factory=dict)
    thinking_token_budget: int | None = Field(None, ge=-1, lt=2**31)

    # Read by `strictserve.chat.tools.config`.
    tools: Tools = Field(default_factory=list)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool | None = None

    def as_conversation(self) -> Conversation:
        raise NotImplementedError

    def read_sources(self, messages: list[Message]) -> tuple[Source, ...]:
        """From the messages of `as_conversation`."""
        roles = ("user", "tool") if self.sources == "all" else ("user",)
        places = [place for place, message in enumerate(messages) if message["role"] in roles]
        indexes = self._message_indexes(messages)
        wanted = places if self.sources == "all" else places[-1:]
        return tuple(Source(messages[place]["content"], indexes[place] if indexes else None) for place in wanted)

    def _message_indexes(self, messages: list[Message]) -> Sequence[int] | None:
        """Which of the request's own `messages` each came from, if it has that field."""
        return None

    def _tools(self) -> dict[str, Tool]:
        return by_name(read_tools(self.tools))

    def _conversation(
        self, messages: list[Message], param: str, effort: Effort | None, tool_config: ToolConfig | None
    ) -> Conversation:
        options, budget = self.chat_template_kwargs, self.thinking_token_budget
        return Conversation(
            messages,
            read_constraint(self.constraint_fields()),
            tool_config,
            options,
            self.schema_shown(),
            thinking_budget=0 if effort == "none" else None if budget == -1 else budget,
            reasoning_effort=effort,
            param=param,
            cache_salt=self.cache_salt,
            model=self.model,
        )


class ChatCompletionRequest(ConversationRequest):
    messages: Messages = Field(min_length=1)
    logprobs: bool = False
    modalities: Annotated[list[Literal["text"]], AtMost(8)] | None = None
    reasoning_effort: Effort | None = None
    reasoning: ReasoningOptions = ReasoningOptions()
    include_reasoning: bool = True
    return_token_ids: bool = False
    continue_final_message: bool = False
    add_generation_prompt: bool | None = None
    functions: Tools = Field(default_factory=list)
    function_call: Any = "auto"

    # Hints, which an answer is free to pass over.
    verbosity: str | None = None
    prediction: dict[str, Any] | None = None

    def predicted_text(self) -> str | None:
        if not self.prediction:
            return None
        content = self.prediction.get("content")
        parts: list[Any] = content if isinstance(content, list) else [{"text": content}]
        if not all(isinstance(part, dict) and isinstance(part.get("text"), str) for part in parts):
            message = "prediction.content must be a string, or a list of text parts."
            raise ApiError(message, param="prediction.content", code="invalid_value")
        # The rest is not used: it would be searched between passes. A lone surrogate cannot be sent to the engine.
        text = "".join(part["text"] for part in parts)[: limits.MAX_PREDICTION_CHARACTERS]
        return text.encode(errors="replace").decode()

    def refuse_unsupported(self) -> None:
        if self.functions and (self.tools or self.tool_choice != "auto"):
            message = "functions cannot stand beside tools or tool_choice. Use tools and tool_choice alone."
            raise ApiError(message, param="functions", code="conflicting_constraints")
        if not self.functions and self.function_call not in ("none", "auto", ""):
            message = "function_call asks for a call, but functions is empty."
            raise ApiError(message, param="function_call", code="invalid_value")
        if self.continue_final_message and self.add_generation_prompt:
            message = "continue_final_message and add_generation_prompt cannot both be true."
            raise ApiError(message, param="add_generation_prompt", code="invalid_value")
        if self.top_logprobs and not self.logprobs:
            raise ApiError("top_logprobs needs logprobs: true.", param="top_logprobs", code="invalid_value")

    def logprobs_wanted(self) -> int | None:
        return (self.top_logprobs or 0) if self.logprobs else None

    def as_conversation(self) -> Conversation:
        effort = self.reasoning_effort or self.reasoning.stated_effort()
        return replace(
            self._conversation(read_messages(self.messages), "messages", effort, self._tool_config()),
            add_generation_prompt=self.add_generation_prompt is not False,
            continue_final_message=self.continue_final_message,
        )

    def _message_indexes(self, messages: list[Message]) -> Sequence[int]:
        return range(len(messages))

    def _tool_config(self) -> ToolConfig | None:
        if self.functions:  # Their reply has room for one call.
            return choose_tools(by_name(read_tools(self.functions, "functions")), self.function_call, parallel=False)
        return choose_tools(self._tools(), self.tool_choice, self.parallel_tool_calls)


class CompletionRequest(SamplingRequest):
    prompt: str | TokenIds | Annotated[list[str], AtMost(MAX_CHOICES)] | Annotated[list[TokenIds], AtMost(MAX_CHOICES)]
    max_tokens: CountOrZero | None = None
    return_token_ids: bool = False
    logprobs: int | None = Field(None, ge=0, le=20)
    echo: bool = False
    best_of: int | None = None
    suffix: str | None = None

    def refuse_unsupported(self) -> None:
        if self.suffix:
            raise unsupported("suffix")
        if self.best_of not in (None, 1, self.n):
            raise unsupported("best_of")
        if self.token_limit() == 0 and not self.echo:
            raise ApiError("max_tokens must be at least 1, or 0 with echo.", param="max_tokens", code="invalid_value")
        if len(self.prompts()) * self.n > MAX_CHOICES:
            raise ApiError(f"The prompts times n must be at most {MAX_CHOICES}.", param="prompt", code="invalid_value")

    def logprobs_wanted(self) -> int | None:
        return self.logprobs

    def scores_prompt(self) -> bool:
        return self.echo and self.logprobs is not None

    def prompts(self) -> list[Any]:
        is_one = isinstance(self.prompt, str) or not self.prompt or isinstance(self.prompt[0], int)
        return [self.prompt] if is_one else list(self.prompt)


def unsupported(param: str, subject: str | None = None) -> ApiError:
    return ApiError(f"This server does not support {subject or param}.", param=param, code="unsupported_parameter")
