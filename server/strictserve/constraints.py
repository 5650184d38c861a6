"""Turns every spelling of a constraint into one value."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from strictserve.errors import ApiError

ANY_OBJECT = {"type": "object"}

_SCHEMA_FIELDS = ("guided_json", "json_schema")
_UNSUPPORTED_FIELDS = ("guided_regex", "guided_choice", "guided_grammar", "regex", "ebnf", "grammar")
_UNSUPPORTED_KINDS = ("regex", "choice", "grammar", "structural_tag", "template", "shell")


@dataclass(frozen=True)
class Constraint:
    schema: str
    """The schema as JSON text, with its keys in the caller's order."""
    param: str
    """Where the request states it, for error messages."""
    description: str | None = None


def read_constraint(fields: Mapping[str, Any]) -> Constraint | None:
    """The one constraint among a request's fields. Anything that would go unenforced is refused."""
    stated = list(_stated(_without_nulls(fields)))
    if len(stated) > 1:
        places = " and ".join(constraint.param for constraint in stated)
        raise ApiError(
            f"A request takes one constraint, but this one has {places}.",
            param=stated[1].param,
            code="conflicting_constraints",
        )
    return stated[0] if stated else None


def _stated(fields: Mapping[str, Any]) -> Iterator[Constraint]:
    for name in _UNSUPPORTED_FIELDS:
        if name in fields:
            raise _unsupported(name)
    for name in _SCHEMA_FIELDS:
        if name in fields:
            yield _schema(fields[name], name)
    if "response_format" in fields:
        yield from _response_format(_without_nulls(fields["response_format"]))
    if "structured_outputs" in fields:
        yield from _structured_outputs(_without_nulls(fields["structured_outputs"]))


def _response_format(fields: Mapping[str, Any]) -> Iterator[Constraint]:
    kind = fields.get("type")
    if kind in _UNSUPPORTED_KINDS:
        raise _unsupported("response_format", f"response_format of type {kind!r}")
    if kind == "text":
        _refuse_others(fields, ("type",), "response_format")
        return
    if kind not in ("json_schema", "json_object", "json"):
        raise ApiError(
            f"response_format.type must be 'json_schema', 'json_object' or 'text', not {kind!r}.",
            param="response_format.type",
            code="invalid_value",
        )
    _refuse_others(fields, ("type", "json_schema", "schema", "value", "name", "strict"), "response_format")
    if "json_schema" in fields:
        yield _wrapped_schema(fields["json_schema"], "response_format.json_schema")
    if "schema" in fields:
        yield _schema(fields["schema"], "response_format.schema")
    if "value" in fields:
        value = fields["value"]
        # TGI takes the schema itself here, or OpenAI's wrapper around it.
        is_wrapper = isinstance(value, dict) and "schema" in value and "type" not in value
        yield (_wrapped_schema if is_wrapper else _schema)(value, "response_format.value")
    if fields.keys().isdisjoint(("json_schema", "schema", "value")):
        if kind == "json_schema":
            raise _missing_schema("response_format.json_schema")
        yield _schema(ANY_OBJECT, "response_format")


def _wrapped_schema(wrapper: Any, param: str) -> Constraint:
    if not isinstance(wrapper, dict) or wrapper.get("schema") is None:
        raise _missing_schema(param)
    _refuse_others(_without_nulls(wrapper), ("name", "description", "schema", "strict"), param)
    description = wrapper.get("description")
    if not isinstance(description, str | None):
        raise ApiError(f"{param}.description must be a string.", param=f"{param}.description", code="invalid_value")
    return _schema(wrapper["schema"], f"{param}.schema", description)


def _structured_outputs(fields: Mapping[str, Any]) -> Iterator[Constraint]:
    for kind in _UNSUPPORTED_KINDS:
        if kind in fields:
            raise _unsupported(f"structured_outputs.{kind}")
    # vLLM's two switches ask for what is always so here: fixed whitespace and closed objects.
    known = ("json", "json_object", "disable_any_whitespace", "disable_additional_properties")
    _refuse_others(fields, known, "structured_outputs")
    if "json" in fields:
        yield _schema(fields["json"], "structured_outputs.json")
    if fields.get("json_object"):
        yield _schema(ANY_OBJECT, "structured_outputs.json_object")
    elif "json" not in fields:
        raise ApiError(
            "structured_outputs states no constraint: give it `json` or `json_object: true`.",
            param="structured_outputs",
            code="missing_required_parameter",
        )


def _schema(schema: Any, param: str, description: str | None = None) -> Constraint:
    try:
        if isinstance(schema, str):
            schema = json.loads(schema.removeprefix("\ufeff"))
        text = json.dumps(schema, ensure_ascii=False, allow_nan=False)
        text.encode()
    except (ValueError, RecursionError) as error:
        raise ApiError(f"{param} is not valid JSON: {error}", param=param, code="invalid_schema") from None
    if not isinstance(schema, dict | bool):
        raise ApiError(f"{param} must be a JSON Schema: an object or a boolean.", param=param, code="invalid_schema")
    return Constraint(text, param, description)


def _without_nulls(fields: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _refuse_others(fields: Mapping[str, Any], known: tuple[str, ...], param: str) -> None:
    for name in fields:
        if name not in known:
            raise ApiError(
                f"{param}.{name} is not known here, and would go unenforced. Known: {', '.join(known)}.",
                param=f"{param}.{name}",
                code="unknown_parameter",
            )


def _missing_schema(param: str) -> ApiError:
    return ApiError(
        f'{param} must hold the schema, as in {{"name": "answer", "schema": {{...}}}}.',
        param=f"{param}.schema",
        code="missing_required_parameter",
    )


def _unsupported(param: str, subject: str | None = None) -> ApiError:
    return ApiError(
        f"{subject or param} is not supported: this server enforces JSON Schema only. Use response_format of type "
        "'json_schema', where `pattern` and `enum` constrain a string.",
        param=param,
        code="unsupported_constraint",
    )
