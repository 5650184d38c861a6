"""Reads Anthropic's messages, whose calls and results are blocks of their content, into those of a chat."""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.messages import CalledFunction, ChatMessage, ContentPart, ToolCall, missing
from strictserve.core.generation import Message
from strictserve.core.limits import MAX_PARTS
from strictserve.core.unknown_fields import note_ignored

# Claude Code's first system block. It differs from one request to the next, so no prompt would hit the prefix cache.
_BILLING_HEADER = "x-anthropic-billing-header"


class Block(ContentPart):
    idle_fields = ContentPart.idle_fields | {"caller", "status", "toolset_name", "parsed_output", "media_type"}

    id: str | None = None
    name: Name | None = None
    input: Any = None
    tool_use_id: str | None = None
    content: "Blocks | Block | None" = None
    is_error: bool = False
    title: str | None = None
    context: str | None = None
    tool_name: Name | None = None

    def as_text(self) -> str | None:
        source = self.source if isinstance(self.source, dict) else {}
        if self.type == "document" and source.get("type") == "text" and isinstance(source.get("data"), str):
            return "\n".join(filter(None, (self.title, self.context, source["data"])))
        if self.type == "search_result" and isinstance(self.content, list):
            return "\n".join(filter(None, (self.title, *(block.text for block in self.content))))
        return self.tool_name if self.type == "tool_reference" else super().as_text()


Blocks = str | Annotated[list[Block], AtMost(MAX_PARTS)]
Block.model_rebuild()


class AnthropicMessage(ApiModel):
    idle_fields = frozenset({"id", "type", "model", "stop_reason", "stop_sequence", "usage", "cache_control"})

    role: Literal["user", "assistant", "system"]
    content: Blocks

    def for_template(self, param: str) -> Iterator[Message]:
        """Each tool result is a message of its own, before the rest."""
        if isinstance(self.content, str):
            yield {"role": self.role, "content": self.content}
            return
        parts, calls, has_results = [], [], False
        for index, block in enumerate(self.content):
            place = f"{param}.content[{index}]"
            if block.type == "tool_result":
                has_results = True
                yield _result(block, place)
            elif block.type == "tool_use":
                calls.append(_call(block, place))
            elif block.type in ("server_tool_use", "mcp_tool_use") or block.type.endswith("_tool_result"):
                note_ignored(block.type)  # What another server ran. The text after it has what came of it.
            else:
                parts.append(block)
        if parts or calls or not has_results:
            yield ChatMessage.model_construct(role=self.role, content=[*parts], tool_calls=calls).for_template(param)


def system_messages(system: Blocks) -> list[Message]:
    if not isinstance(system, str):
        system = [block for block in system if not (block.text or "").startswith(_BILLING_HEADER)]
    return [*AnthropicMessage.model_construct(role="system", content=system).for_template("system")] if system else []


def _call(block: Block, param: str) -> ToolCall:
    if block.name is None:
        raise missing(f"{param}.name")
    return ToolCall(id=block.id or "", function=CalledFunction.model_construct(name=block.name, arguments=block.input))


def _result(block: Block, param: str) -> Message:
    content: Any = [block.content] if isinstance(block.content, Block) else block.content
    if block.is_error:
        content = f"Error: {content}" if isinstance(content, str) else [ContentPart(text="Error:"), *(content or ())]
    return ChatMessage.model_construct(role="tool", tool_call_id=block.tool_use_id, content=content).for_template(param)
