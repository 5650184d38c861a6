"""`strictserve check`, and the schema files that it reads."""

import json
import re
import subprocess
import sys

import pytest

from strictserve.cli.schema_files import load_schema
from strictserve.core.errors import StartError
from tests.support.calls import response_format
from tests.support.models import MODEL

TYPO = {"type": "object", "properties": {"näme": {"type": "string"}}, "requierd": ["näme"]}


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
