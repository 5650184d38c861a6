"""The report on a schema: its figures, findings and graph."""

import asyncio
import json

import pytest

from strictserve.features.report.checker import Checker
from strictserve.workers.pool import Caps
from strictserve.workers.pools import grammar_pool
from tests.grammar.support import default_compiler
from tests.support.calls import PET, closed

FLAG, TEXT = {"type": "boolean"}, {"type": "string"}
TYPO = {"type": "object", "properties": {"näme": TEXT}, "requierd": ["näme"]}
IMPOSSIBLE = {"type": "integer", "minimum": 2, "maximum": 1}


def optional(**properties):
    return {"type": "object", "properties": properties}


@pytest.fixture(scope="module")
def check():
    with asyncio.Runner() as runner:
        pool = grammar_pool(default_compiler().vocabulary)
        yield lambda schema, graph=False: runner.run(Checker(pool).check(json.dumps(schema), graph))
        runner.run(pool.close())


def test_the_figures_of_a_closed_record(check):
    report = check(PET)
    assert (report.enforcement, report.shapes, report.findings) == ("exact", 1, [])
    assert report.min_tokens == default_compiler().json_schema(PET).min_tokens
    assert [(f.pointer, f.candidates) for f in report.scored_fields] == [("/kind", 3), ("/age", 31), ("/indoors", 2)]
    assert report.compile_ms > 0 and report.memory_bytes > 0
    assert check({"const": {"a": "b"}}).forced_share == 1 > report.forced_share > check(closed(a=TEXT)).forced_share > 0


def test_a_required_verbatim_string_is_measured_with_no_source(check):
    report = check(closed(city={"type": "string", "maxLength": 40, "x-verbatim": True}))
    assert (report.enforcement, report.findings) == ("exact", [])
    assert report.min_tokens > 0 and report.forced_share > 0


def test_a_sloppy_schema_is_pointed_out_and_judged_as_meant(check):
    report = check(optional(a={"type": "BOOLEAN", "required": True}))
    assert (report.enforcement, report.shapes) == ("exact", 1)
    found = [(finding.code, finding.pointer) for finding in report.findings]
    assert found == [("sloppy", "/properties/a/required"), ("sloppy", "/properties/a/type")]


def test_shapes_multiply(check):
    report = check({**optional(a=TEXT, b=optional(c=TEXT, d=FLAG), e={"type": "array", "items": optional(f=FLAG)})})
    assert report.shapes == 2 * (1 + 4) * (1 + 2)
    assert report.optional_fields == ["/a", "/b", "/b/c", "/b/d", "/e", "/e/*/f"]
    assert check(optional(**{f"k{n}": FLAG for n in range(70)})).shapes == 2**70
    assert check(optional(next={"$ref": "#"})).shapes == 2


@pytest.mark.parametrize(
    ("schema", "enforcement", "found"),
    [
        (TYPO, "exact", [("typo", "/requierd", "`required`"), ("unbounded_string", "/properties/näme", "maxLength")]),
        ({**closed(name=FLAG), "required": ["nmae"]}, "refused",
         [("refused", "", ""), ("typo", "/required/0", "`name`")]),
        (optional(), "exact", [("unbounded_object", "", "maxProperties")]),
        (closed(requierd={"type": "integer", "max": 3, "x-a": 1}), "exact",
         [("typo", "/properties/requierd/max", "maximum")]),
        ({"type": "array", "items": FLAG, "maxLength": 3}, "exact",
         [("ignored", "/maxLength", "maxItems"), ("unbounded_array", "", "maxItems")]),
        ({"type": "string", "format": "datetime", "maxLength": 30}, "exact", [("ignored", "/format", "`date-time`")]),
        ({"$ref": "#/$defs/a", "maxLength": 3, "$defs": {"a": TEXT, "unused": TEXT}}, "exact", []),
        (closed(a={**TEXT, "pattern": r"^\d{5}$"}, b={**TEXT, "format": "date"}, c={**TEXT, "enum": ["x"]}),
         "exact", []),
        ({**TEXT, "pattern": "^a{5}"}, "exact", [("unbounded_string", "", "maxLength")]),
        ({"type": "object", "additionalProperties": {}}, "exact",
         [("unbounded_object", "", "maxProperties"), ("unbounded_value", "/additionalProperties", "type")]),
        ({"oneOf": [closed(kind={"const": "a"}), closed(kind={"const": "b"})]}, "exact", []),
        (optional(a=IMPOSSIBLE), "exact", [("never_written", "/properties/a", "Loosen")]),
        (closed(a=IMPOSSIBLE), "refused", [("refused", "/properties/a/minimum", "loosen")]),
        ({**TEXT, "format": "time"}, "narrowed", [("narrowed", "/format", "pattern")]),
        ({**TEXT, "pattern": r"^\W$"}, "narrowed", [("narrowed", "/pattern", "Spell")]),
        ({"type": "integer", "multipleOf": 257}, "narrowed", [("narrowed", "/multipleOf", "steps")]),
        ({"not": {"uniqueItems": True, "maxItems": 3}}, "narrowed", [("narrowed", "/not/uniqueItems", "directly")]),
        ({"properties": 3, "allOf": {"type": [{}]}, "$ref": 1, "required": [[]]}, "refused",
         [("refused", "/properties", "")]),
    ],
)  # fmt: skip
def test_findings_point_to_their_place_and_say_what_to_do(check, schema, enforcement, found):
    report = check(schema)
    assert report.enforcement == enforcement
    assert [finding.code for finding in report.findings] == [code for code, _, _ in found]
    for finding, (code, pointer, words) in zip(report.findings, found, strict=True):
        assert words in finding.fix and finding.fix
        assert finding.pointer == pointer or (code, pointer) == ("refused", "")


def test_the_graph_has_each_transition_and_names_stay_text(check):
    schema = {
        **optional(**{"a;\n<b>": {"enum": ["x", 1]}, "more": {"items": {"$ref": "#"}, "type": "array"}}),
        "required": ["more"],
    }
    assert check(schema, graph=True).graph.split("\n    ") == [
        *["stateDiagram-v2", "direction LR", "[*] --> s1: {", 's1 --> s2: "a#59;#10;#60;b#62;"', "s1 --> s3: left out"],
        *['s3 --> s4: "more"', "s5 --> [*]: }", 's2 --> s3: 1 | "x"', "s4 --> s6: [", "s6 --> s5: ]"],
        "s6 --> s6: again from the start",
    ]
    wide = check(closed(**{f"k{n}": closed(a=FLAG) for n in range(500)}), graph=True).graph
    assert wide.count("-->") < 500 and "not drawn" in wide


def test_a_schema_past_the_caps_is_refused():
    async def run():
        pool = grammar_pool(default_compiler().vocabulary, Caps(seconds=0.05, memory_bytes=1 << 30))
        report = await Checker(pool).check(json.dumps(closed(**{f"k{n}": {"maximum": n} for n in range(3000)})))
        await pool.close()
        return report

    report = asyncio.run(run())
    assert (report.enforcement, report.findings[0].code, report.min_tokens) == ("refused", "too_costly", None)
