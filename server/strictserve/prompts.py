"""Builds a prompt's tokens, with the schema near the start, where the prefix cache shares it."""

import inspect
import json
import re
from typing import Any

from strictserve.constraints import Constraint
from strictserve.errors import ApiError

Message = dict[str, Any]


class Prompter:
    def __init__(self, tokenizer: Any, chat_template: str | None = None) -> None:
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

    def chat(self, messages: list[Message], shown: Constraint | None, options: dict[str, Any]) -> list[int]:
        if self._chat_template is None and self._tokenizer.chat_template is None:
            raise ApiError(
                "This model has no chat template. Use /v1/completions, or start the server with --chat-template.",
                param="messages",
                code="no_chat_template",
            )
        if reserved := sorted(self._reserved_options & options.keys()):
            raise ApiError(f"chat_template_kwargs may not set {reserved[0]!r}.", param="chat_template_kwargs")
        if shown is None:
            return self._render(messages, options)

        instruction = self._instruction(shown)
        first, *rest = messages
        merged = [{**first, "content": f"{instruction}\n\n{first['content']}"}, *rest]
        if first["role"] == "system":
            return self._render(merged, options)
        try:
            return self._render([{"role": "system", "content": instruction}, *messages], options)
        except ApiError:
            return self._render(merged, options)  # Some templates have no system role.

    def completion(self, prompt: str | list[int], shown: Constraint | None) -> list[int]:
        instruction = f"{self._instruction(shown)}\n\n" if shown else ""
        if isinstance(prompt, str):
            return self._encode(instruction + prompt, add_special_tokens=True)
        start = int(prompt[:1] == [self._tokenizer.bos_token_id])
        return prompt[:start] + self._encode(instruction) + prompt[start:]

    def _render(self, messages: list[Message], options: dict[str, Any]) -> list[int]:
        try:
            text = self._tokenizer.apply_chat_template(
                messages, chat_template=self._chat_template, add_generation_prompt=True, tokenize=False, **options
            )
        except Exception as error:  # A template can raise anything at messages that it does not expect.
            raise ApiError(f"The model's chat template refused the messages: {error}", param="messages") from None
        return self._encode(text)

    def _instruction(self, constraint: Constraint) -> str:
        text = f"Answer with JSON that follows this JSON Schema:\n{self._defuse(constraint.schema, constraint.param)}"
        if constraint.description:
            purpose = self._defuse(json.dumps(constraint.description, ensure_ascii=False), constraint.param)
            text += f"\nIts purpose: {purpose}"
        return text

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
