"""Requests of every kind. Each constraint has its own number in it, so an answer under another's cannot pass."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]

CHAT = "/v1/chat/completions"
_MESSAGES = [{"role": "user", "content": "Fill in the form."}]


@dataclass(frozen=True)
class Probe:
    kind: str
    body: Json
    valid: re.Pattern[str]
    """Written apart from the constraint, and matched by Python's `re`."""
    path: str = CHAT


def _record(tag: str, value: Json) -> Json:
    properties = {tag: value, "ok": {"type": "boolean"}}
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _sizes(tag: str) -> tuple[Json, str]:
    schema = _record(tag, {"type": "array", "items": {"enum": ["small", "large"]}, "minItems": 3, "maxItems": 3})
    return schema, rf'\{{"{tag}": \[("(small|large)", ){{2}}"(small|large)"\], "ok": (true|false)\}}'


def _schema(tag: str) -> tuple[Json, str]:
    schema, valid = _sizes(tag)
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "form", "schema": schema}}}, valid


def _closed_early(tag: str) -> tuple[Json, str]:
    fields = {"json_schema": _record(tag, {"type": "string"}), "close_on_limit": True, "max_tokens": 32}
    return fields, rf'\{{"{tag}": "([^"\\\x00-\x1f]|\\["\\/bfnrt]|\\u[0-9a-fA-F]{{4}})*", "ok": (true|false)\}}'


def _scored(tag: str) -> tuple[Json, str]:
    fields = {"json_schema": _record(tag, {"enum": ["small", "large"]}), "score_fields": True}
    return fields, rf'\{{"{tag}": "(small|large)", "ok": (true|false)\}}'


def _tool(tag: str) -> tuple[Json, str]:
    schema, valid = _sizes(tag)
    tool = {"type": "function", "function": {"name": "fill", "parameters": schema}}
    return {"tools": [tool], "tool_choice": "required", "parallel_tool_calls": False}, valid


def _responses(tag: str) -> tuple[Json, str]:
    schema, valid = _sizes(tag)
    text = {"format": {"type": "json_schema", "name": "form", "schema": schema}}
    return {"input": _MESSAGES, "text": text, "max_output_tokens": 100, "schema_in_prompt": False}, valid


def _extractions(tag: str) -> tuple[Json, str]:
    schema, valid = _sizes(tag)
    return {"inputs": ["One", "Two"], "schema": schema, "schema_in_prompt": False}, f"{valid}\n{valid}"


def _decisions(tag: str) -> tuple[Json, str]:
    question = {"type": "choice", "instructions": "Which?", "choices": [{"value": f"{tag} {end}"} for end in "ab"]}
    return {"input": "Pick one.", "questions": [question]}, f"{tag} [ab]"


def _outputs(valid: str, **constraint: Any) -> tuple[Json, str]:
    return {"structured_outputs": constraint}, valid


KINDS: dict[str, Callable[[str], tuple[Json, str]]] = {
    "schema": _schema,
    "closed-early": _closed_early,
    "scored": _scored,
    "tool": _tool,
    "responses": _responses,
    "extractions": _extractions,
    "decisions": _decisions,
    "regex": lambda tag: _outputs(rf"\d{{4}}-{tag}", regex=f"[0-9]{{4}}-{tag}"),
    "choice": lambda tag: _outputs(f"(yes|no) {tag}", choice=[f"yes {tag}", f"no {tag}"]),
    "gbnf": lambda tag: _outputs(rf"\d[+*]\d={tag}", grammar=f'root ::= [0-9] ("+" | "*") [0-9] "={tag}"'),
    "lark": lambda tag: _outputs(rf"{tag}\(\d,\d\)", grammar=f'start: "{tag}(" D "," D ")"\nD: /[0-9]/'),
    "template": lambda tag: _outputs(
        rf"{tag} is \d\d\.", template={"text": f"{tag} is {{age}}.", "slots": {"age": {"regex": "[0-9]{2}"}}}
    ),
    "shell": lambda tag: _outputs(
        f"{tag}( -l)*", shell={"commands": {tag: {"flags": ["-l"], "max_args": 0}}, "max_pipes": 0}
    ),
    "structural-tag": lambda tag: _outputs(
        f"<{tag}>(true|false)</{tag}>",
        structural_tag={
            "type": "structural_tag",
            "format": {
                "type": "tag",
                "begin": f"<{tag}>",
                "content": {"type": "json_schema", "json_schema": {"type": "boolean"}},
                "end": f"</{tag}>",
            },
        },
    ),
}


def probe(kind: str, number: int, stream: bool = True) -> Probe:
    fields, valid = KINDS[kind](f"form{number}")
    if kind in ("responses", "extractions", "decisions"):
        return Probe(kind, fields, re.compile(valid), f"/v1/{kind}")
    body = {"messages": _MESSAGES, "max_tokens": 100, "stream": stream, "schema_in_prompt": False, **fields}
    return Probe(kind, body, re.compile(valid))
