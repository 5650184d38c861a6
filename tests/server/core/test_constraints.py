"""Every spelling gives the same constraint, and nothing that looks like one is passed over."""

import json

import pytest

from strictserve.core.constraints import read_constraint
from strictserve.core.errors import ApiError
from tests.support.calls import PET


@pytest.mark.parametrize(
    "fields",
    [
        {"response_format": {"type": "json_schema", "json_schema": {"name": "a", "strict": False, "schema": PET}}},
        {"response_format": {"type": "json_schema", "schema": PET}},
        {"response_format": {"type": "json_object", "schema": PET}},
        {"response_format": {"type": "json", "value": PET}},
        {"response_format": {"type": "json_object", "value": json.dumps(PET)}},
        {"response_format": {"type": "json_schema", "value": PET}},
        {"response_format": {"type": "json_schema", "value": {"name": "a", "schema": PET}}},
        {"structured_outputs": {"json": PET, "regex": None, "json_object": False}},
        {"structured_outputs": {"json": json.dumps(PET, indent=2)}},
        {"guided_json": PET, "guided_regex": None},
        {"json_schema": PET, "response_format": {"type": "text"}},
    ],
)
def test_spellings_of_a_schema(fields):
    assert read_constraint(fields).schema == json.dumps(PET)


@pytest.mark.parametrize(
    "fields", [{"response_format": {"type": "json_object"}}, {"structured_outputs": {"json_object": True}}]
)
def test_spellings_of_any_object(fields):
    assert json.loads(read_constraint(fields).schema) == {"type": "object"}


TAG = {"type": "structural_tag", "format": {"type": "const_string", "value": "a"}}
POLICY = {"commands": {"ls": {}}}


@pytest.mark.parametrize(
    ("fields", "kind", "source"),
    [
        *(({name: "[1]"}, "regex", "[1]") for name in ("regex", "guided_regex")),
        ({"structured_outputs": {"regex": ""}}, "regex", ""),
        ({"response_format": {"type": "regex", "value": "a"}}, "regex", "a"),
        ({"guided_choice": ["a"]}, "choice", ["a"]),
        ({"structured_outputs": {"choice": ["a"]}}, "choice", ["a"]),
        *(({name: "\ufeffg"}, "grammar", "g") for name in ("ebnf", "grammar", "guided_grammar")),
        ({"structured_outputs": {"grammar": "g"}}, "grammar", "g"),
        ({"response_format": TAG}, "structural_tag", TAG),
        ({"structured_outputs": {"structural_tag": json.dumps(TAG)}}, "structural_tag", TAG),
        ({"structured_outputs": {"template": {"text": "a"}}}, "template", {"text": "a", "slots": {}}),
        ({"structured_outputs": {"shell": POLICY}}, "shell", POLICY),
        ({"text.format": {"type": "json_schema", "name": "a", "description": "b", "schema": PET}}, "json_schema", PET),
    ],
)
def test_spellings_of_the_other_kinds(fields, kind, source):
    constraint = read_constraint(fields)
    assert (constraint.kind, json.loads(constraint.schema)) == (kind, source)


@pytest.mark.parametrize("schema", [{}, True, False])
def test_a_falsy_schema_is_still_a_constraint(schema):
    wrapped = {"response_format": {"type": "json_schema", "json_schema": {"schema": schema}}}
    assert read_constraint({"guided_json": schema}).schema == read_constraint(wrapped).schema == json.dumps(schema)


@pytest.mark.parametrize("fields", [{}, {"response_format": {"type": "text"}}, {"response_format": None}])
def test_no_constraint(fields):
    assert read_constraint(fields) is None


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        *(({name: ["a"]}, "invalid_constraint") for name in ("regex", "ebnf", "grammar", "guided_grammar")),
        ({"guided_choice": {"a": 1}}, "invalid_constraint"),
        ({"structured_outputs": {"template": {"slots": {}}}}, "invalid_constraint"),
        ({"structured_outputs": {"structural_tag": "{"}}, "invalid_constraint"),
        ({"structured_outputs": {"shell": ["ls"]}}, "invalid_constraint"),
        ({"response_format": {"type": "regex"}}, "invalid_constraint"),
        ({"response_format": {"type": "regex", "value": "a", "schema": PET}}, "unknown_parameter"),
        ({"structured_outputs": {"template": {"text": "a", "blanks": {}}}}, "unknown_parameter"),
        ({"structured_outputs": {"json": PET, "choice": ["a"]}}, "conflicting_constraints"),
        ({"regex": "a", "ebnf": 'root ::= "a"'}, "conflicting_constraints"),
        ({"response_format": {"type": "xml"}}, "invalid_value"),
        ({"response_format": PET}, "invalid_value"),
        ({"response_format": {"type": "json_schema"}}, "missing_required_parameter"),
        ({"response_format": {"type": "json_schema", "json_schema": PET}}, "missing_required_parameter"),
        ({"structured_outputs": {}}, "missing_required_parameter"),
        ({"response_format": {"type": "text", "schema": PET}}, "unknown_parameter"),
        ({"response_format": {"type": "json_object", "properties": {}}}, "unknown_parameter"),
        (
            {"response_format": {"type": "json_schema", "json_schema": {"schema": {}, "required": []}}},
            "unknown_parameter",
        ),
        ({"structured_outputs": {"json": PET, "whitespace_pattern": " *"}}, "unknown_parameter"),
        ({"response_format": {"type": "json_object"}, "guided_json": PET}, "conflicting_constraints"),
        ({"response_format": {"type": "json", "schema": PET, "value": PET}}, "conflicting_constraints"),
        ({"guided_json": "{"}, "invalid_schema"),
        ({"guided_json": [PET]}, "invalid_schema"),
        ({"guided_json": '{"const": "\\ud800"}'}, "invalid_schema"),
        ({"guided_json": {"maximum": float("inf")}}, "invalid_schema"),
    ],
)
def test_refusals(fields, code):
    with pytest.raises(ApiError) as caught:
        read_constraint(fields)
    assert (caught.value.status, caught.value.code) == (400, code)
    assert caught.value.param.split(".")[0] in fields
