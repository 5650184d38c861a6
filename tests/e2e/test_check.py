"""`strictserve check` and its route."""

import asyncio
import json
import re
import subprocess
import sys

import pytest

from strictserve.cli.schema_files import load_schema
from strictserve.core.errors import StartError
from strictserve.features.report.checker import Checker
from strictserve.workers.pool import Caps
from tests.grammar.support import default_compiler
from tests.support.calls import PET, answer, closed, refusal, response_format
from tests.support.models import MODEL

CHECK = "/v1/schemas/check"
FLAG, TEXT = {"type": "boolean"}, {"type": "string"}
TYPO = {"type": "object", "properties": {"näme": TEXT}, "requierd": ["näme"]}
IMPOSSIBLE = {"type": "integer", "minimum": 2, "maximum": 1}


def optional(**properties):
    return {"type": "object", "properties": properties}


@pytest.fixture(scope="module")
def check():
    with asyncio.Runner() as runner:
        checker = Checker(default_compiler().vocabulary)
        yield lambda schema, graph=False: runner.run(checker.check(json.dumps(schema), graph))
        runner.run(checker.close())


def test_the_figures_of_a_closed_record(check):
    report = check(PET)
    assert (report.enforcement, report.shapes, report.findings) == ("exact", 1, [])
    assert report.min_tokens == default_compiler().json_schema(PET).min_tokens
    assert [(f.pointer, f.candidates) for f in report.scored_fields] == [("/kind", 3), ("/age", 31), ("/indoors", 2)]
    assert report.compile_ms > 0 and report.memory_bytes > 0
    assert check({"const": {"a": "b"}}).forced_share == 1 > report.forced_share > check(closed(a=TEXT)).forced_share > 0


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
        checker = Checker(default_compiler().vocabulary, Caps(seconds=0.05, memory_bytes=1 << 30))
        report = await checker.check(json.dumps(closed(**{f"k{n}": {"maximum": n} for n in range(3000)})))
        await checker.close()
        return report

    report = asyncio.run(run())
    assert (report.enforcement, report.findings[0].code, report.min_tokens) == ("refused", "too_costly", None)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be"])
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, encoding):
    wrapper = response_format(TYPO)
    texts = {"a.yml": "type: object\nproperties:\n  näme: {type: string}\nrequierd: [näme]\n"}
    for name, value in {
        "a.json": TYPO,
        "b": wrapper,
        "c": wrapper["json_schema"],
        "d": {"response_format": wrapper},
    }.items():
        texts[name] = json.dumps(value, indent=1, ensure_ascii=False)
    for name, text in texts.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
        assert load_schema(str(tmp_path / name)) == TYPO


def test_yaml_keeps_what_looks_like_text(tmp_path):
    (tmp_path / "a.yaml").write_text("a: &a {200: [no, 12:30, 007, 2024-01-01, 1e3, -2, true, ~]}\nb: {<<: *a}")
    values = {"200": ["no", "12:30", "007", "2024-01-01", 1000, -2, True, None]}
    assert load_schema(str(tmp_path / "a.yaml")) == {"a": values, "b": values}


@pytest.mark.parametrize(
    ("name", "data", "cause"),
    [
        ("a.json", b'{\r\n"a": 1\r\n"b": 2}', "line 3, column 1"),
        ("a.yaml", b"a: 1\n b: 2", "line 2, column 3"),
        ("a.yaml", b"a: 1\na: 2", "line 2.*repeats"),
        ("a.yaml", b"a: !!python/name:os.getcwd", "line 1"),
        ("a.yaml", b"&a [*a]", "Circular"),
        ("a.json", b'{\n"a": "\xe9"}', "line 2 is not valid UTF-8"),
        ("a.json", b'{"a": {"b": "}"}, "b": 1,\n"a": 2}', "line 2.*repeats"),
        ("a.json", b'{"NaN": "NaN",\n"a": NaN}', "line 2.*no number"),
        ("a.json", b"[]", "must be an object"),
        ("a.json", b'{"type": "json_schema", "json_schema": {"name": "a"}}', "holds no schema"),
        ("a.json", b"", "empty"),
    ],
)
def test_a_broken_file_gives_the_cause(tmp_path, name, data, cause):
    (tmp_path / name).write_bytes(data)
    with pytest.raises(StartError, match=cause):
        load_schema(str(tmp_path / name))


def test_the_command_and_its_exit_status(tmp_path):
    (tmp_path / "typo.json").write_text(json.dumps(TYPO))
    (tmp_path / "pets.py").write_text("import pydantic\nprint('hi')\nclass Pet(pydantic.BaseModel):\n    tame: bool")
    main = "import sys; from strictserve.cli import main; main(); assert 'torch' not in sys.modules"

    def run(*arguments):
        command = [sys.executable, "-P", "-c", main, "check", "--model", MODEL, *arguments]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        return done.returncode, done.stdout, done.stderr

    status, out, _ = run("pets:Pet", "--json")
    assert (status, json.loads(out)["scored_fields"]) == (0, [{"pointer": "/tame", "candidates": 2}])
    status, out, _ = run("typo.json", "--strict")
    assert status == 1 and re.search(r"Shapes +2\n.*warning at /requierd", out, re.S)
    assert run("missing.json") == (2, "", "strictserve: missing.json: No such file or directory\n")


def test_the_route(http):
    report = answer(http.post(CHECK, json={"schema": response_format(PET), "graph": True}))
    assert (report["enforcement"], len(report["scored_fields"])) == ("exact", 3)
    assert report["graph"].startswith("stateDiagram-v2")
    refused = answer(http.post(CHECK, json={"schema": json.dumps({"$ref": "other.json"})}))
    assert (refused["enforcement"], refused["findings"][0]["pointer"]) == ("refused", "/$ref")
    for body in ({}, {"schema": None}, {"schema": "json:JSONDecoder"}, {"schema": "pyproject.toml"}):
        assert refusal(http.post(CHECK, json=body))["param"] == "schema"
