"""Builds a prompt's tokens, with the schema or the tools near the start, where the prefix cache shares them."""

import inspect
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

from strictserve.chat import instructions
from strictserve.chat.quoting import Quoter
from strictserve.core.constraints import Constraint
from strictserve.core.errors import ApiError

Message = dict[str, Any]


@dataclass(frozen=True)
class Shown:
    """A schema to show the model. Unless the caller insists, a long one is cut, so that it leaves room to answer."""

    constraint: Constraint
    whole: bool = False


def prompt_too_long(tokens: int | str, context: int, param: str) -> ApiError:
    return ApiError(
        f"The prompt is too long: it has {tokens} tokens, and the model's context length is {context} tokens, "
        "the answer included.",
        param=param,
        code="context_length_exceeded",
    )


class Renderer:
    def __init__(self, tokenizer: Any, context_tokens: int, chat_template: str | None = None) -> None:
        self.quoter = Quoter(tokenizer)
        self.template_source = str(chat_template or tokenizer.chat_template)
        self._context_tokens = context_tokens
        self._tokenizer = tokenizer
        self._chat_template = chat_template
        self._reserved_options = set(inspect.signature(tokenizer.apply_chat_template).parameters) | {"messages"}

    def chat(self, messages: list[Message], shown: Shown | None, options: dict[str, Any]) -> list[int]:
        return self.tokens(self.chat_text(messages, self._instruction(shown), options), "messages")

    def completion(self, prompt: str | list[int], shown: Shown | None) -> list[int]:
        instruction = self._instruction(shown)
        instruction += "\n\n" if instruction else ""
        if isinstance(prompt, str):
            return self.tokens(instruction + prompt, "prompt", add_special_tokens=True)
        start = int(prompt[:1] == [self._tokenizer.bos_token_id])
        return prompt[:start] + self.tokens(instruction, "prompt") + prompt[start:]

    def chat_text(
        self, messages: list[Message], instruction: str, options: dict[str, Any], tools: list[Any] | None = None
    ) -> str:
        if self._chat_template is None and self._tokenizer.chat_template is None:
            raise ApiError(
                "This model has no chat template. Use /v1/completions, or start the server with --chat-template.",
                param="messages",
                code="no_chat_template",
            )
        if reserved := sorted(self._reserved_options & options.keys()):
            raise ApiError(f"chat_template_kwargs may not set {reserved[0]!r}.", param="chat_template_kwargs")
        if not instruction:
            return self._render(messages, options, tools)

        first, *rest = messages
        if first["role"] != "system":
            with suppress(ApiError):  # Some templates have no system role.
                return self._render([{"role": "system", "content": instruction}, *messages], options, tools)
        return self._render([{**first, "content": f"{instruction}\n\n{first['content']}"}, *rest], options, tools)

    def quote(self, whole: bool) -> instructions.Quote:
        most = self._context_tokens if whole else self._context_tokens // 4
        return partial(self.quoter.quote, most_tokens=most)

    def tokens(self, text: str, param: str, add_special_tokens: bool = False) -> list[int]:
        # Twice the context, so that the error for a near miss has the exact count.
        most = 2 * self._context_tokens
        tokens = self.quoter.first_tokens(text, most, add_special_tokens)
        if len(tokens) > most:
            raise prompt_too_long(f"more than {most}", self._context_tokens, param)
        return tokens

    def is_special(self, text: str) -> bool:
        """Whether the text of a free answer would leave this out."""
        return not self._tokenizer.decode(self.tokens(text, "messages"), skip_special_tokens=True)

    def _instruction(self, shown: Shown | None) -> str:
        return instructions.for_constraint(shown.constraint, self.quote(shown.whole)) if shown else ""

    def _render(self, messages: list[Message], options: dict[str, Any], tools: list[Any] | None) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages,
                tools=tools,
                chat_template=self._chat_template,
                add_generation_prompt=True,
                tokenize=False,
                **options,
            )
        except Exception as error:  # A template can raise anything at messages that it does not expect.
            raise ApiError(f"The model's chat template refused the messages: {error}", param="messages") from None
        return text
