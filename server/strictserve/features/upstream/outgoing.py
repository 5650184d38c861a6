"""The request that the upstream gets: OpenAI's own fields only, with the constraint in the prompt."""

import json
from dataclasses import dataclass
from typing import Any

from strictserve.chat import instructions
from strictserve.chat.renderer import Conversation
from strictserve.chat.tools.config import Tool, ToolConfig
from strictserve.chat.tools.results import in_call_order
from strictserve.core.constraints import ANY_OBJECT, Constraint
from strictserve.features.upstream import thinking

Json = dict[str, Any]

# Not store, metadata or service_tier: those are about the operator's account, and not for a caller to set.
_PASSED_ON = {
    "model",
    "max_tokens",
    "max_completion_tokens",
    "temperature",
    "top_p",
    "presence_penalty",
    "frequency_penalty",
    "logit_bias",
    "seed",
    "stop",
    "reasoning_effort",
    "verbosity",
    "prediction",
    "user",
    "safety_identifier",
    "prompt_cache_key",
}


@dataclass(frozen=True)
class UpstreamRequest:
    conversation: Conversation
    fields: Json
    """The caller's own, without nulls."""
    n: int
    max_tokens: int | None
    finishes_cut: bool

    @property
    def is_constrained(self) -> bool:
        return bool(self.conversation.content or self.conversation.tool_config)

    def body(self) -> Json:
        content, tools = self.conversation.answer_constraint, self.conversation.tool_config
        body = {name: value for name, value in self.fields.items() if name in _PASSED_ON}
        if content:
            body.pop("stop", None)  # As locally, nothing but the constraint ends such an answer.
        if self.n > 1:
            body["n"] = self.n
        if tools:
            body |= _tools(tools, self.fields.get("parallel_tool_calls"))

        # An upstream that runs an open model may pair results with calls by position, as our own templates do.
        messages = [_message(message) for message in in_call_order(self.conversation.messages)]
        if any(thinking.REASONING in message for message in messages):
            messages = thinking.with_reasoning_in_every_turn(messages)
        if self.conversation.schema_in_prompt != "none" and (demand := _demands(content, tools)):
            if messages[0]["role"] == "system":
                demand += f"\n\n{messages.pop(0)['content']}"
            messages.insert(0, {"role": "system", "content": demand})
        return {"messages": messages, **body}


def demand_for(constraint: Constraint, quote: instructions.Quote) -> str:
    """A model that is not held to a structural tag has to be told of that too."""
    if constraint.schema == json.dumps(ANY_OBJECT):  # A small model would copy so short a schema as its answer.
        return "Answer with a JSON object."
    told = instructions.for_constraint(constraint, quote)
    return told or f"Answer with text that follows this structural tag:\n{quote(constraint.schema, constraint.param)}"


def _demands(content: Constraint | None, tool_config: ToolConfig | None) -> str:
    demands = []
    for tool in tool_config.callable if tool_config else ():
        if tool.is_custom and tool.input:
            demands.append(f"As the input of the tool {tool.name}: {demand_for(tool.input, _as_it_is)}")
    if content:
        demand = f"{demand_for(content, _as_it_is)}\nWrite nothing else, and no code fence."
        demands.append(f"If you call no tool: {demand}" if tool_config else demand)
    return "\n\n".join(demands)


def _as_it_is(text: str, param: str) -> str:
    return text


def _message(message: Json) -> Json:
    message = {name: value for name, value in message.items() if name != "reasoning"}  # It repeats reasoning_content.
    if "tool_calls" in message:
        message |= {"content": message["content"] or None, "tool_calls": [*map(_call, message["tool_calls"])]}
    return message


def _call(call: Json) -> Json:
    if "function" not in call or isinstance(arguments := call["function"]["arguments"], str):
        return call
    return {**call, "function": {**call["function"], "arguments": json.dumps(arguments, ensure_ascii=False)}}


def _tools(tool_config: ToolConfig, parallel: bool | None) -> Json:
    """Only those that may be called, since few APIs know allowed_tools."""
    fields: Json = {"tools": [_tool(tool) for tool in tool_config.callable]}
    if tool_config.required and len(tool_config.callable) == 1 and not tool_config.parallel:
        kind = fields["tools"][0]["type"]
        fields["tool_choice"] = {"type": kind, kind: {"name": tool_config.callable[0].name}}
    elif tool_config.required:
        fields["tool_choice"] = "required"
    return fields if parallel is None else {**fields, "parallel_tool_calls": parallel}


def _tool(tool: Tool) -> Json:
    """With no `strict` and no grammar: the upstream might refuse what we can enforce."""
    fields: Json = {"name": tool.name, **({"description": tool.description} if tool.description else {})}
    if tool.is_custom or tool.input is None:
        return {"type": "custom", "custom": fields}
    return {"type": "function", "function": {**fields, "parameters": json.loads(tool.input.schema)}}
