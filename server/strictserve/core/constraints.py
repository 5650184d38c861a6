"""Turns every spelling of a constraint into one value."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from strictserve.core.constraint_sources import Kind, read_description, refuse_others, source_text, without_nulls
from strictserve.core.errors import ApiError

VERBATIM = "x-verbatim"
NO_SOURCE_FITS = "no_source_fits"
# A tag may hold a schema as a string, with its quotes escaped.
_ASKS_FOR_SOURCES = re.compile(VERBATIM + r'\\*"\s*:\s*true')
ANY_OBJECT = {"type": "object"}

_TOP_LEVEL: dict[str, Kind] = {
    "guided_json": "json_schema",
    "json_schema": "json_schema",
    "guided_regex": "regex",
    "regex": "regex",
    "guided_choice": "choice",
    "guided_grammar": "grammar",
    "grammar": "grammar",
    "ebnf": "grammar",
}
_STRUCTURED_OUTPUTS: dict[str, Kind] = {
    "json": "json_schema",
    "regex": "regex",
    "choice": "choice",
    "grammar": "grammar",
    "structural_tag": "structural_tag",
    "template": "template",
    "shell": "shell",
}


@dataclass(frozen=True)
class Constraint:
    schema: str
    """The source as JSON text, with its keys in the caller's order. That of a regex or a grammar is a JSON string."""
    param: str
    """Where the request states it, for error messages."""
    description: str | None = None
    kind: Kind = "json_schema"

    @property
    def may_need_sources(self) -> bool:
        return bool(_ASKS_FOR_SOURCES.search(self.schema))


def read_constraint(fields: Mapping[str, Any]) -> Constraint | None:
    """The one constraint among a request's fields. Anything that would go unenforced is refused."""
    stated = list(_stated(without_nulls(fields)))
    if len(stated) > 1:
        places = " and ".join(constraint.param for constraint in stated)
        raise ApiError(
            f"A request takes one constraint, but this one has {places}.",
            param=stated[1].param,
            code="conflicting_constraints",
        )
    return stated[0] if stated else None


def as_constraint(kind: Kind, source: Any, param: str, description: str | None = None) -> Constraint:
    text = source_text(kind, source, param)
    # The compiler takes this format for tool calls, but the last check knows it only as the JSON that it is read into.
    if kind == "structural_tag" and '"type": "keyed_arguments"' in text:
        raise ApiError(
            f"{param}: The format type 'keyed_arguments' is not supported.", param=param, code="invalid_constraint"
        )
    return Constraint(text, param, description, kind)


def _stated(fields: Mapping[str, Any]) -> Iterator[Constraint]:
    for name, kind in _TOP_LEVEL.items():
        if name in fields:
            yield as_constraint(kind, fields[name], name)
    # Ollama's.
    if (stated := fields.get("format", "")) not in ("", "text"):
        yield as_constraint("json_schema", ANY_OBJECT if stated == "json" else stated, "format")
    for name in ("response_format", "text.format", "output_config.format", "output_format"):
        if fields.get(name):
            yield from _response_format(without_nulls(fields[name]), name)
    if "structured_outputs" in fields:
        yield from _structured_outputs(without_nulls(fields["structured_outputs"]))


def _response_format(fields: Mapping[str, Any], param: str) -> Iterator[Constraint]:
    match fields.get("type"):
        case "text":
            refuse_others(fields, ("type",), param)
        case "json_schema" | "json_object" | "json":
            yield from _json_format(fields, param)
        case "regex":
            refuse_others(fields, ("type", "value"), param)
            yield as_constraint("regex", fields.get("value"), f"{param}.value")
        case "structural_tag":
            yield as_constraint("structural_tag", fields, param)
        case other:
            raise ApiError(
                f"{param}.type must be 'json_schema', 'json_object', 'regex', 'structural_tag' or 'text', "
                f"not {other!r}.",
                param=f"{param}.type",
                code="invalid_value",
            )


def _json_format(fields: Mapping[str, Any], param: str) -> Iterator[Constraint]:
    refuse_others(fields, ("type", "json_schema", "schema", "value", "name", "description", "strict"), param)
    if "json_schema" in fields:
        yield _wrapped_schema(fields["json_schema"], f"{param}.json_schema")
    if "schema" in fields:
        yield as_constraint("json_schema", fields["schema"], f"{param}.schema", read_description(fields, param))
    if "value" in fields:
        value, place = fields["value"], f"{param}.value"
        # TGI takes the schema itself here, or OpenAI's wrapper around it.
        is_wrapper = isinstance(value, dict) and "schema" in value and "type" not in value
        yield _wrapped_schema(value, place) if is_wrapper else as_constraint("json_schema", value, place)
    if fields.keys().isdisjoint(("json_schema", "schema", "value")):
        if fields["type"] == "json_schema":
            raise _missing_schema(f"{param}.json_schema" if param == "response_format" else param)
        yield as_constraint("json_schema", ANY_OBJECT, param)


def _wrapped_schema(wrapper: Any, param: str) -> Constraint:
    if not isinstance(wrapper, dict) or wrapper.get("schema") is None:
        raise _missing_schema(param)
    refuse_others(without_nulls(wrapper), ("name", "description", "schema", "strict"), param)
    return as_constraint("json_schema", wrapper["schema"], f"{param}.schema", read_description(wrapper, param))


def _structured_outputs(fields: Mapping[str, Any]) -> Iterator[Constraint]:
    # vLLM's two switches ask for what a reply always has here: fixed whitespace and closed objects.
    known = (*_STRUCTURED_OUTPUTS, "json_object", "disable_any_whitespace", "disable_additional_properties")
    refuse_others(fields, known, "structured_outputs")
    for name, kind in _STRUCTURED_OUTPUTS.items():
        if name in fields:
            yield as_constraint(kind, fields[name], f"structured_outputs.{name}")
    if fields.get("json_object"):
        yield as_constraint("json_schema", ANY_OBJECT, "structured_outputs.json_object")
    elif fields.keys().isdisjoint(_STRUCTURED_OUTPUTS):
        raise ApiError(
            f"structured_outputs states no constraint: give it {', '.join(_STRUCTURED_OUTPUTS)} or json_object.",
            param="structured_outputs",
            code="missing_required_parameter",
        )


def _missing_schema(param: str) -> ApiError:
    return ApiError(
        f'{param} must hold the schema, as in {{"name": "answer", "schema": {{...}}}}.',
        param=f"{param}.schema",
        code="missing_required_parameter",
    )
