"""Builds a prompt's tokens, with the schema near the start, where the prefix cache shares it."""

import inspect
import json
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from strictserve.constraints import Constraint
from strictserve.errors import ApiError

Message = dict[str, Any]

# More than most text has, so that an ordinary prompt is encoded in one go.
_CHARACTERS_A_TOKEN = 8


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


class Prompter:
    def __init__(self, tokenizer: Any, context_tokens: int, chat_template: str | None = None) -> None:
        self._context_tokens = context_tokens
        self._tokenizer = tokenizer
        self._chat_template = chat_template
        self._reserved_options = set(inspect.signature(tokenizer.apply_chat_template).parameters) | {"messages"}
        # Markers such as <tool_call> steer a model too, though they are not flagged as special.
        controls = {
            token_id: token.content
            for token_id, token in tokenizer.added_tokens_decoder.items()
            if token.special or token.content.startswith(("<", "["))
        }
        self._control_ids = set(controls)
        self._control_start = re.compile(f"(?={'|'.join(map(re.escape, controls.values())) or '(?!)'}).", re.DOTALL)

    def chat(self, messages: list[Message], shown: Shown | None, options: dict[str, Any]) -> list[int]:
        if self._chat_template is None and self._tokenizer.chat_template is None:
            raise ApiError(
                "This model has no chat template. Use /v1/completions, or start the server with --chat-template.",
                param="messages",
                code="no_chat_template",
            )
        if reserved := sorted(self._reserved_options & options.keys()):
            raise ApiError(f"chat_template_kwargs may not set {reserved[0]!r}.", param="chat_template_kwargs")
        if shown is None:
            return self._prompt(self._render(messages, options), "messages")

        instruction = self._instruction(shown)
        first, *rest = messages
        text = None
        if first["role"] != "system":
            with suppress(ApiError):  # Some templates have no system role.
                text = self._render([{"role": "system", "content": instruction}, *messages], options)
        merged = [{**first, "content": f"{instruction}\n\n{first['content']}"}, *rest]
        return self._prompt(text or self._render(merged, options), "messages")

    def completion(self, prompt: str | list[int], shown: Shown | None) -> list[int]:
        instruction = f"{self._instruction(shown)}\n\n" if shown else ""
        if isinstance(prompt, str):
            return self._prompt(instruction + prompt, "prompt", add_special_tokens=True)
        start = int(prompt[:1] == [self._tokenizer.bos_token_id])
        return prompt[:start] + self._prompt(instruction, "prompt") + prompt[start:]

    def _render(self, messages: list[Message], options: dict[str, Any]) -> str:
        try:
            text: str = self._tokenizer.apply_chat_template(
                messages, chat_template=self._chat_template, add_generation_prompt=True, tokenize=False, **options
            )
        except Exception as error:  # A template can raise anything at messages that it does not expect.
            raise ApiError(f"The model's chat template refused the messages: {error}", param="messages") from None
        return text

    def _instruction(self, shown: Shown) -> str:
        constraint = shown.constraint
        most = self._context_tokens if shown.whole else self._context_tokens // 4
        schema = self._defuse(self._cut(constraint.schema, most), constraint.param)
        text = f"Answer with JSON that follows this JSON Schema:\n{schema}"
        if constraint.description:
            purpose = self._cut(json.dumps(constraint.description, ensure_ascii=False), most)
            text += f"\nIts purpose: {self._defuse(purpose, constraint.param)}"
        return text

    def _cut(self, text: str, most: int) -> str:
        tokens = self._first_tokens(text, most)
        return text if len(tokens) <= most else f"{self._tokenizer.decode(tokens[:most])} ... (cut short)"

    def _prompt(self, text: str, param: str, add_special_tokens: bool = False) -> list[int]:
        # Twice the context, so that the error for a near miss has the exact count.
        most = 2 * self._context_tokens
        tokens = self._first_tokens(text, most, add_special_tokens)
        if len(tokens) > most:
            raise prompt_too_long(f"more than {most}", self._context_tokens, param)
        return tokens

    def _first_tokens(self, text: str, most: int, add_special_tokens: bool = False) -> list[int]:
        """All of the text's tokens, or more than `most` of them. Megabytes would take many seconds to encode."""
        length = (most + 1) * _CHARACTERS_A_TOKEN
        while len(tokens := self._encode(text[:length], add_special_tokens)) <= most and length < len(text):
            length *= 4
        return tokens

    def _defuse(self, json_text: str, param: str) -> str:
        """The same JSON, with a \\u escape wherever the tokenizer would otherwise see a control token."""
        text = self._control_start.sub(lambda match: _escape(match[0]), json_text)
        if self._control_ids.isdisjoint(self._encode(text)):
            return text
        # A normaliser can fold look-alike characters into a control token.
        text = re.sub(r"[^\x00-\x7f]", lambda match: _escape(match[0]), text)
        if self._control_ids.isdisjoint(self._encode(text)):
            return text
        raise ApiError(
            "The schema holds text that this model reads as a special token. Set schema_in_prompt to false.",
            param=param,
            code="invalid_schema",
        )

    def _encode(self, text: str, add_special_tokens: bool = False) -> list[int]:
        return list(self._tokenizer.encode(text, add_special_tokens=add_special_tokens, verbose=False))


def _escape(character: str) -> str:
    units = character.encode("utf-16-be").hex()
    return "".join(f"\\u{units[start : start + 4]}" for start in range(0, len(units), 4))
