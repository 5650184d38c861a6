"""Reads a request's tools and tool choice, in the spelling of chat completions or of Responses."""

import json
import re
from dataclasses import dataclass, replace
from typing import Any

from strictserve.core.constraint_sources import read_description, refuse_others, without_nulls
from strictserve.core.constraints import Constraint, as_constraint
from strictserve.core.errors import ApiError

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
# Wider than OpenAI's rule, since MCP servers and generic classes give names with dots, colons and brackets.
_NAME = re.compile(r'[^<>"\\\x00-\x1f]{1,128}')
_OWN_FIELDS = {"function": ("name", "description", "parameters"), "custom": ("name", "description", "format")}
# None of these can change what a valid call is.
_IDLE_FIELDS = ("type", "strict", "cache_control", "defer_loading", "allowed_callers", "output_schema", "async")


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None
    input: Constraint | None
    """What holds the arguments, or a custom tool's text. None leaves that text free."""
    is_custom: bool = False


@dataclass(frozen=True)
class ToolConfig:
    tools: tuple[Tool, ...]
    callable: tuple[Tool, ...]
    required: bool
    parallel: bool


def read_tool_config(stated: list[Any], choice: Any, parallel: bool | None) -> ToolConfig | None:
    """None if the model may call nothing."""
    tools: dict[str, Tool] = {}
    for index, fields in enumerate(stated):
        tool = _tool(fields, f"tools[{index}]")
        if tools.setdefault(tool.name, tool) is not tool:
            raise _invalid(f"tools[{index}]", f"repeats the name {tool.name!r}. Each tool needs a name of its own")
    if choice == "none" or (choice == "auto" and not tools):
        return None
    if not (choice in ("auto", "required") or isinstance(choice, dict)):
        raise _invalid("tool_choice", f"must be 'none', 'auto', 'required', a tool or allowed_tools, not {choice!r}")
    if not tools:
        raise _invalid("tool_choice", "asks for a call, but tools is empty")

    every = tuple(tools.values())
    tool_config = ToolConfig(every, every, required=choice == "required", parallel=parallel is not False)
    if isinstance(choice, str):
        return tool_config
    if choice.get("type") != "allowed_tools":
        return replace(tool_config, callable=(_named(choice, tools, "tool_choice"),), required=True, parallel=False)
    allowed, param = _unwrapped(choice, "allowed_tools", "tool_choice")
    if allowed.get("mode", "auto") not in ("auto", "required"):
        raise _invalid(f"{param}.mode", "must be 'auto' or 'required'")
    required, listed = allowed.get("mode") == "required", allowed.get("tools")
    if not isinstance(listed, list) or (required and not listed):
        raise _invalid(f"{param}.tools", "must list the tools that may be called")
    chosen = dict.fromkeys(_named(each, tools, f"{param}.tools[{index}]") for index, each in enumerate(listed))
    return replace(tool_config, callable=tuple(chosen), required=required) if chosen else None


def _tool(stated: Any, param: str) -> Tool:
    kind = _kind(stated, param)
    if isinstance(stated.get(kind), dict):
        refuse_others(without_nulls(stated), (kind, *_IDLE_FIELDS), param)
    fields, param = _unwrapped(stated, kind, param)
    refuse_others(fields, (*_OWN_FIELDS[kind], *_IDLE_FIELDS), param)
    name = fields.get("name")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise _invalid(f"{param}.name", 'must be 1 to 128 characters, with no <, >, ", \\ or control character')
    description = read_description(fields, param)
    if kind == "custom":
        return Tool(name, description, _custom_input(fields.get("format"), f"{param}.format"), is_custom=True)
    return Tool(name, description, _arguments(fields.get("parameters", {}), f"{param}.parameters"))


def _arguments(parameters: Any, param: str) -> Constraint:
    schema = json.loads(as_constraint("json_schema", parameters, param).schema)
    if schema == {}:
        schema = _NO_ARGUMENTS
    elif schema is not False:
        schema = {} if schema is True else schema
        types = schema.get("type", "object")
        if "object" not in (types if isinstance(types, list) else [types]):
            message = f"{param} must have the type 'object', not {types!r}: a call's arguments are named."
            raise ApiError(message, param=param, code="invalid_schema")
        schema["type"] = "object"
        schema.pop("nullable", None)
    return as_constraint("json_schema", schema, param)


def _custom_input(stated: Any, param: str) -> Constraint | None:
    if stated is None or stated == {"type": "text"}:
        return None
    if not (isinstance(stated, dict) and stated.get("type") == "grammar"):
        raise _invalid(param, 'must be {"type": "text"} or {"type": "grammar", "syntax": ..., "definition": ...}')
    fields, param = _unwrapped(stated, "grammar", param)
    refuse_others(fields, ("type", "syntax", "definition"), param)
    if fields.get("syntax") not in ("lark", "regex"):
        raise _invalid(f"{param}.syntax", "must be 'lark' or 'regex'")
    return as_constraint(fields["syntax"], fields.get("definition"), f"{param}.definition")


def _named(stated: Any, tools: dict[str, Tool], param: str) -> Tool:
    name = _unwrapped(stated, _kind(stated, param), param)[0].get("name")
    if not isinstance(name, str) or name not in tools:
        raise _invalid(param, f"names {name!r}, but the tools are {', '.join(map(repr, tools))}")
    return tools[name]


def _kind(stated: Any, param: str) -> str:
    if not isinstance(stated, dict):
        raise _invalid(param, "must be an object")
    kind: str = stated.get("type") or "function"
    if kind not in ("function", "custom"):
        message = f"{param} must have the type 'function' or 'custom', not {kind!r}: this server hosts no tools."
        raise ApiError(message, param=f"{param}.type", code="unsupported_parameter")
    return kind


def _unwrapped(stated: dict[str, Any], key: str, param: str) -> tuple[dict[str, Any], str]:
    """Chat completions nest under a key what Responses lay out flat."""
    if isinstance(stated.get(key), dict):
        return without_nulls(stated[key]), f"{param}.{key}"
    return without_nulls(stated), param


def _invalid(param: str, problem: str) -> ApiError:
    return ApiError(f"{param} {problem}.", param=param, code="invalid_value")
