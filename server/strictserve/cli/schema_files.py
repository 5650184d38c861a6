"""Reads a schema from where a command's user keeps it. No route may use this."""

import contextlib
import importlib
import json
import re
import sys
from functools import reduce
from pathlib import Path
from typing import Any, ClassVar

import yaml
from pydantic import TypeAdapter

from strictserve.cli.text_files import decode
from strictserve.core.errors import StartError
from strictserve.core.sloppy_schemas import Correction
from strictserve.features.report.wrappers import parse_json, schema_text
from strictserve_grammar.analysis import SCHEMA_BYTES

_MODEL = re.compile(r"(.+):([A-Za-z_][\w.]*)")

_PLAIN_SCALARS = {
    "null": r"~|null|Null|NULL|",
    "bool": r"true|True|TRUE|false|False|FALSE",
    "int": r"[-+]?(?:0|[1-9][0-9]*)|0x[0-9a-fA-F]+",
    "float": r"[-+]?(?:(?:[0-9]+\.[0-9]*|\.[0-9]+)(?:[eE][-+]?[0-9]+)?|[0-9]+[eE][-+]?[0-9]+)",
    "merge": "<<",
}


class _JsonLikeLoader(yaml.SafeLoader):
    """YAML as JSON's superset: `no`, `12:30`, `007` and dates are strings, and so is every key."""

    yaml_implicit_resolvers: ClassVar[dict[Any, Any]] = {  # type: ignore[misc]
        None: [(f"tag:yaml.org,2002:{tag}", re.compile(rf"(?:{text})\Z")) for tag, text in _PLAIN_SCALARS.items()]
    }

    def compose_mapping_node(self, anchor: Any) -> Any:
        node, seen = super().compose_mapping_node(anchor), set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and not key.tag.endswith(":merge"):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(problem=f"the key {key.value!r} repeats", problem_mark=key.start_mark)
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return node


def load_schema(source: str) -> Any:
    """Takes a file, `-` for standard input, or `module:Model`. Raises StartError with the cause."""
    return json.loads(load_schema_text(source)[0])


def load_schema_text(source: str) -> tuple[str, list[Correction]]:
    try:
        return schema_text(_read(source))
    except ValueError as error:
        raise StartError(f"{source}: {error}") from None


def _read(source: str) -> Any:
    if (model := _MODEL.fullmatch(source)) and not Path(source).exists():
        return _model_schema(*model.groups())
    try:
        text = decode(sys.stdin.buffer.read() if source == "-" else Path(source).read_bytes())
    except OSError as error:
        raise ValueError(error.strerror) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line} is not valid {error.encoding.upper()}. Save the file as UTF-8") from None
    if not text.strip():
        raise ValueError("it is empty")
    try:
        return _parse(text, Path(source).suffix.lower())
    except RecursionError:
        raise ValueError("it is nested too deeply") from None


def _parse(text: str, suffix: str) -> Any:
    try:
        return parse_json(text, unique_keys=True)
    except json.JSONDecodeError as error:
        # YAML would forgive much broken JSON, which the server then would not.
        if suffix not in (".yaml", ".yml") and (suffix == ".json" or text.lstrip().startswith("{")):
            raise ValueError(f"line {error.lineno}, column {error.colno}: not valid JSON: {error.msg}") from None
    try:
        return _as_json(yaml.load(text, _JsonLikeLoader))
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        assert mark
        opened = f" ({error.context} from line {error.context_mark.line + 1})" if error.context_mark else ""
        raise ValueError(
            f"line {mark.line + 1}, column {mark.column + 1}: not valid YAML: {error.problem}{opened}"
        ) from None
    except yaml.reader.ReaderError as error:
        line = text.count("\n", 0, error.position) + 1
        raise ValueError(f"line {line}: not valid YAML: {error.reason}") from None


def _as_json(value: Any) -> Any:
    """Aliases can repeat a part without end, and tags can make what JSON lacks."""
    size = 0
    try:
        for piece in json.JSONEncoder(separators=(",", ":")).iterencode(value):
            if (size := size + len(piece)) > SCHEMA_BYTES:
                raise ValueError(f"it is larger than {SCHEMA_BYTES:,} bytes as JSON")
    except TypeError as error:
        raise ValueError(f"it holds what JSON cannot: {error}") from None
    return value


def _model_schema(module: str, name: str) -> Any:
    path = Path(module)
    folder, module = (path.parent, path.stem) if path.suffix == ".py" else (Path(), module)
    sys.path.insert(0, str(folder.resolve()))
    try:
        with contextlib.redirect_stdout(sys.stderr):  # What the module prints is no part of the report.
            model: Any = reduce(getattr, name.split("."), importlib.import_module(module))
            return model if isinstance(model, dict) else TypeAdapter(model).json_schema()
    except (Exception, SystemExit) as error:
        raise ValueError(f"{type(error).__name__}: {error}") from None
    finally:
        sys.path.pop(0)
