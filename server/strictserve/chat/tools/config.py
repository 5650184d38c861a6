"""Reads a request's tools and tool choice, in the form of chat completions or of Responses."""

import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import islice
from typing import Any

from strictserve.core.constraint_sources import read_description, refuse_others, without_nulls
from strictserve.core.constraints import Constraint, as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.limits import MAX_TOOLS
from strictserve.core.sloppy_schemas import with_stray_keywords
from strictserve.core.unknown_fields import is_near, is_strict, note_ignored, pass_over_others

_NO_ARGUMENTS = {"type": "object", "properties": {}, "additionalProperties": False}
_MAY_ASK_FOR_KEYS = (
    *("required", "additionalProperties", "unevaluatedProperties", "patternProperties", "propertyNames"),
    *("minProperties", "$ref", "$dynamicRef", "allOf", "anyOf", "oneOf", "not", "if", "const", "enum"),
)
# Wider than OpenAI's rule, since MCP servers and generic classes give names with dots, colons and brackets.
_NAME = re.compile(r'[^<>"\\\x00-\x1f]{1,128}')
_KINDS = ("function", "custom", "namespace")
# None of these can change what a valid call is.
_IDLE_FIELDS = ("type", "strict", "cache_control", "defer_loading", "allowed_callers", "output_schema", "async")
_KNOWN_FIELDS = ("name", "description", "eager_input_streaming", *_IDLE_FIELDS)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str | None
    input: Constraint | None
    """What holds the arguments, or a custom tool's text. None leaves that text free."""
    is_custom: bool = False
    namespace: str | None = None
    is_qualified: bool = False
    """`name` starts with the namespace and a dot, since another tool has the same name."""

    @property
    def own_name(self) -> str:
        return self.name.removeprefix(f"{self.namespace}.") if self.is_qualified else self.name


@dataclass(frozen=True)
class ToolConfig:
    tools: tuple[Tool, ...]
    callable: tuple[Tool, ...]
    required: bool
    parallel: bool


def read_tools(stated: list[Any], param: str = "tools", schema_key: str = "parameters") -> Iterator[tuple[Tool, str]]:
    """Each with its place in the request. Namespaces are flattened, and hosted tools left out."""
    return _tools(stated, param, schema_key, None)


def by_name(read: Iterable[tuple[Tool, str]]) -> dict[str, Tool]:
    """Under the names that the model is shown."""
    if len(stated := list(islice(read, MAX_TOOLS + 1))) > MAX_TOOLS:
        raise _invalid("tools", f"may hold at most {MAX_TOOLS:,} tools, those in namespaces included")
    tools: dict[str, Tool] = {}
    uses = Counter(tool.name for tool, _ in stated)
    for tool, param in stated:
        if tool.namespace and uses[tool.name] > 1:
            tool = replace(tool, name=f"{tool.namespace}.{tool.name}", is_qualified=True)
        if tools.setdefault(tool.name, tool) is not tool:
            raise _invalid(param, f"repeats the name {tool.name!r}. Each tool needs a name of its own")
    return tools


def read_tool_config(stated: list[Any], choice: Any, parallel: bool | None) -> ToolConfig | None:
    return choose_tools(by_name(read_tools(stated)), choice, parallel)


def choose_tools(tools: dict[str, Tool], choice: Any, parallel: bool | None) -> ToolConfig | None:
    """None if the model may call nothing."""
    choice = "auto" if choice in ("", {}, []) else choice
    if isinstance(choice, dict) and choice.get("type") in ("none", "auto", "required") and len(choice) == 1:
        choice = choice["type"]
    if choice == "none" or (choice == "auto" and not tools):
        return None
    if not (choice in ("auto", "required") or isinstance(choice, dict)):
        raise _invalid("tool_choice", f"must be 'none', 'auto', 'required', a tool or allowed_tools, not {choice!r}")
    if choice == "required" and not tools:
        raise _invalid("tool_choice", "asks for a call, but tools is empty, or has only tools that others host")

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
    if not isinstance(listed, list) or len(listed) > MAX_TOOLS:
        raise _invalid(f"{param}.tools", f"must list the tools that may be called, at most {MAX_TOOLS:,}")
    chosen: dict[str, Tool] = {}
    for index, each in enumerate(listed):
        kind = _kind(each, place := f"{param}.tools[{index}]")
        if kind == "namespace":
            chosen |= {tool.name: tool for tool in every if tool.namespace and tool.namespace == each.get("name")}
        elif kind in _KINDS:
            tool = _named(each, tools, place)
            chosen[tool.name] = tool
    if required and not chosen:
        raise _invalid(f"{param}.tools", "must list a function or a custom tool that may be called")
    return replace(tool_config, callable=tuple(chosen.values()), required=required) if chosen else None


def _tools(stated: list[Any], param: str, schema_key: str, namespace: str | None) -> Iterator[tuple[Tool, str]]:
    for index, fields in enumerate(stated):
        kind = _kind(fields, place := f"{param}[{index}]")
        if kind == "namespace" and namespace is None:
            yield from _namespace(fields, place, schema_key)
        elif kind in ("function", "custom"):
            yield replace(_tool(fields, kind, place, schema_key), namespace=namespace), place
        elif is_strict() or is_near(kind, _KINDS) or "function" in fields or "input_schema" in fields:
            raise _hosted(kind, place)
        else:
            note_ignored(fields["name"] if isinstance(fields.get("name"), str) else kind)


def _namespace(stated: dict[str, Any], param: str, schema_key: str) -> Iterator[tuple[Tool, str]]:
    fields, param = _unwrapped(stated, "namespace", param)
    pass_over_others(fields, ("tools", *_KNOWN_FIELDS), param)
    name, about, listed = _name(fields, param), read_description(fields, param), fields.get("tools", [])
    if not isinstance(listed, list):
        raise _invalid(f"{param}.tools", "must be a list")
    for tool, place in _tools(listed, f"{param}.tools", schema_key, name):
        if about:  # No chat template has a place for it, and once is enough.
            tool, about = replace(tool, description=f"{tool.description or ''} (Part of {name}: {about})".lstrip()), ""
        yield tool, place


def _tool(stated: dict[str, Any], kind: str, param: str, schema_key: str) -> Tool:
    strays = ("required", "additionalProperties")
    if isinstance(stated.get(kind), dict):
        pass_over_others(stated, (kind, *_IDLE_FIELDS, *strays * (kind == "function")), param)
    fields, param = _unwrapped(stated, kind, param)
    pass_over_others(fields, (*(("format",) if kind == "custom" else (schema_key, *strays)), *_KNOWN_FIELDS), param)
    name, description = _name(fields, param), read_description(fields, param)
    if kind == "custom":
        return Tool(name, description, _custom_input(fields.get("format"), f"{param}.format"), is_custom=True)
    parameters, param = fields.get(schema_key, {}), f"{param}.{schema_key}"
    schema = json.loads(as_constraint("json_schema", {} if parameters == [] else parameters, param).schema)
    try:
        for holder in (fields, stated):
            schema, _ = with_stray_keywords(schema, holder)
    except ValueError as error:
        raise ApiError(f"{param}: {error}.", param=param, code="invalid_schema") from None
    return Tool(name, description, _arguments(schema, param))


def _name(fields: dict[str, Any], param: str) -> str:
    name = fields.get("name")
    if not (isinstance(name, str) and _NAME.fullmatch(name)):
        raise _invalid(f"{param}.name", 'must be 1 to 128 characters, with no <, >, ", \\ or control character')
    return name


def _arguments(schema: Any, param: str) -> Constraint:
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
        # Anywhere else that is a free-form map, but here it is how a tool says that it takes nothing.
        if schema.get("properties") == {} and all(schema.get(name, []) == [] for name in _MAY_ASK_FOR_KEYS):
            schema["additionalProperties"] = False
    return Constraint(json.dumps(schema, ensure_ascii=False), param)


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
    if (kind := _kind(stated, param)) not in ("function", "custom"):
        raise _hosted(kind, param)
    fields, _ = _unwrapped(stated, kind, param)
    name = fields.get("name")
    if isinstance(name, str) and (tool := tools.get(f"{fields.get('namespace')}.{name}") or tools.get(name)):
        return tool
    others = f"the tools are {', '.join(map(repr, tools))}" if tools else "tools is empty, or has only hosted ones"
    raise _invalid(param, f"names {name!r}, but {others}")


def _kind(stated: Any, param: str) -> str:
    if not isinstance(stated, dict):
        raise _invalid(param, "must be an object")
    if not isinstance(kind := stated.get("type") or "function", str):
        raise _invalid(f"{param}.type", "must be a string")
    return kind


def _hosted(kind: str, param: str) -> ApiError:
    message = f"{param} must have the type 'function' or 'custom', not {kind!r}: this server hosts no tools."
    return ApiError(message, param=f"{param}.type", code="unsupported_parameter")


def _unwrapped(stated: dict[str, Any], key: str, param: str) -> tuple[dict[str, Any], str]:
    """Chat completions nest under a key what Responses lay out flat."""
    if isinstance(stated.get(key), dict):
        return without_nulls(stated[key]), f"{param}.{key}"
    return without_nulls(stated), param


def _invalid(param: str, problem: str) -> ApiError:
    return ApiError(f"{param} {problem}.", param=param, code="invalid_value")
