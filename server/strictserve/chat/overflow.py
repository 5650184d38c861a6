"""What is done about a prompt that the context cannot hold."""

from contextlib import suppress
from dataclasses import replace

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.core.errors import ApiError, prompt_too_long
from strictserve.core.generation import Prompt


def render_to_fit(renderer: Renderer, conversation: Conversation) -> tuple[Prompt, OutputFormat]:
    """Tools that may not be called are shown only if there is room, and an error has the tools' share."""
    tools, context = conversation.tool_config, renderer.context_tokens
    if tools is None:
        return renderer.chat(conversation)
    shown = [tools, replace(tools, tools=tools.callable)] if tools.callable != tools.tools else [tools]
    for tools in shown:
        try:
            prompt, output_format = renderer.chat(replace(conversation, tool_config=tools))
        except ApiError as error:
            if error.code != "context_length_exceeded":
                raise
        else:
            if len(prompt.tokens) < context:
                return prompt, output_format

    counting = renderer.past_context()
    rest = len(counting.chat(replace(conversation, tool_config=None))[0].tokens)
    total, share = f"more than {counting.max_tokens}", f"more than {counting.max_tokens - rest}"
    with suppress(ApiError):
        count = len(counting.chat(replace(conversation, tool_config=tools))[0].tokens)
        total, share = str(count), str(count - rest)
    hint = " Send fewer tools, or list those that this turn needs in allowed_tools." if rest < context else ""
    raise prompt_too_long(total, context, conversation.param, f" The tools take {share} tokens of it.{hint}")


def truncated(prompt: Prompt, length: int, side: str) -> Prompt:
    """With `length` tokens at most. The others are cut off that side."""
    excess = len(prompt.tokens) - length
    if excess <= 0:
        return prompt
    if prompt.images:
        raise ApiError(
            "A prompt with images cannot be truncated.", param="truncate_prompt_tokens", code="invalid_value"
        )
    return replace(prompt, tokens=prompt.tokens[excess:] if side == "left" else prompt.tokens[:length])
