"""An invalid schema with one clear meaning is read as meant, and no other is changed."""

import copy
import json

import pytest

from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import read_constraint
from strictserve.core.errors import ApiError
from strictserve.core.sloppy_schemas import as_meant
from tests.support.calls import tool

TEXT = {"type": "string"}


def record(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("sloppy", "meant", "pointers"),
    [
        (record(a=TEXT) | {"required": None}, record(a=TEXT), ["/required"]),
        (record() | {"required": {}}, record(), ["/required"]),
        ({"type": "object", "properties": []}, record(), ["/properties"]),
        ({"type": "object", "properties": None}, {"type": "object"}, ["/properties"]),
        (record(**{"a/b": []}), record(**{"a/b": {}}), ["/properties/a~1b"]),
        ({"type": "string", "enum": None, "items": None}, TEXT, ["/enum", "/items"]),
        ({"type": "", "const": None}, {"const": None}, ["/type"]),
        ({"type": ["String", None]}, {"type": ["string", "null"]}, ["/type"]),
        ({"anyOf": [{"items": {"type": "STRING"}}]}, {"anyOf": [{"items": TEXT}]}, ["/anyOf/0/items/type"]),
        ({"$defs": {"a": {"minItems": "2"}}}, {"$defs": {"a": {"minItems": 2}}}, ["/$defs/a/minItems"]),
        (
            record(a=TEXT | {"required": True}, b=TEXT | {"required": False}, c=TEXT) | {"required": ["c"]},
            record(a=TEXT, b=TEXT, c=TEXT) | {"required": ["c", "a"]},
            ["/properties/a/required", "/properties/b/required"],
        ),
        (
            record(a=record(b=TEXT | {"required": True}) | {"required": True}),
            record(a=record(b=TEXT) | {"required": ["b"]}) | {"required": ["a"]},
            ["/properties/a/required", "/properties/a/properties/b/required"],
        ),
    ],
)
def test_one_clear_meaning(sloppy, meant, pointers):
    before = copy.deepcopy(sloppy)
    assert json.loads(read_constraint({"guided_json": sloppy}).schema) == meant
    assert [correction.pointer for correction in as_meant(sloppy)[1]] == pointers
    assert sloppy == before


@pytest.mark.parametrize(
    "schema",
    [
        # Valid: these only look like slips.
        record(required={"type": "boolean"}, type={"enum": ["STRING"]}, properties={"const": []}),
        {"const": {"type": "STRING", "required": None}, "default": {"properties": []}, "items": []},
        {"dependencies": {"a": []}, "enum": [None, []]},
        # Ambiguous.
        {"type": None},
        {"type": "Text"},
        record(a=TEXT) | {"required": True},
        record(a=TEXT | {"required": False}) | {"required": ["a"]},
        record(a=TEXT, required=[]),
        {"properties": [{"name": "a"}]},
    ],
)
def test_all_else_stays(schema):
    assert as_meant(schema) == (schema, [])


def test_required_beside_parameters():
    def arguments(parameters, **beside):
        return json.loads(read_tool_config([tool("f", parameters, **beside)], "auto", None).tools[0].input.schema)

    two = record(a=TEXT, b=TEXT)
    assert arguments(two, required=["b"]) == two | {"required": ["b"]}
    assert arguments([], required=[]) == arguments(None)
    for parameters, required in ((two, ["c"]), (two, True), (two | {"required": ["a"]}, ["b"])):
        with pytest.raises(ApiError, match="beside `parameters`"):
            arguments(parameters, required=required)
