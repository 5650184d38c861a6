"""Reads each kind of constraint into a tree, and the two kinds that hold others: templates and structural tags."""

import re
from typing import Any

from strictserve.validation.gbnf import is_gbnf, read_gbnf
from strictserve.validation.lark import read_lark
from strictserve.validation.nodes import EMPTY, Choice, Literal, Node, Repeat, Sequence, Span
from strictserve.validation.regexes import read_regex
from strictserve.validation.schemas import json_value
from strictserve.validation.shell import command_line

_COUNTS = {"optional": (0, 1), "star": (0, None), "plus": (1, None)}


def language(kind: str, value: Any, is_whole: bool = False) -> Node:
    """`is_whole` says that it describes all of the answer."""
    match kind:
        case "json" | "json_schema":
            return json_value(value)
        case "regex":
            return read_regex(value)
        case "choice":
            return Span(lambda text, start: sum({1 << start + len(c) for c in value if text.startswith(c, start)}))
        case "grammar":
            return read_gbnf(value) if is_gbnf(value) else read_lark(value, is_whole)
        case "gbnf":
            return read_gbnf(value)
        case "lark":
            return read_lark(value, is_whole)
        case "template":
            return Sequence(read_template(value)[1])
        case "shell":
            return command_line(value)
        case "structural_tag":
            return _format(_legacy(value) if "structures" in value else value.get("format", value), [])
    raise ValueError(f"{kind!r} is no kind of constraint")


def read_template(template: dict[str, Any]) -> tuple[list[str | None], list[Node]]:
    """The parts in order, and beside them their names. Fixed text has none."""
    names, parts = list[str | None](), list[Node]()
    for name, brace, text in re.findall(r"\{([^{}]+)\}|(\{\{|\}\})|([^{}]+|[{}])", template["text"]):
        names.append(name or None)
        parts.append(language(*next(iter(template["slots"][name].items()))) if name else Literal(brace[:1] or text))
    return names, parts


def _legacy(spec: dict[str, Any]) -> dict[str, Any]:
    tags = [{**tag, "content": {"type": "json_schema", "json_schema": tag["schema"]}} for tag in spec["structures"]]
    return {"type": "triggered_tags", "triggers": spec["triggers"], "tags": tags}


def _format(spec: dict[str, Any], closers: list[str]) -> Node:
    """`closers` end the tag around it, so its free text cannot hold them."""
    excluded = [*spec.get("excludes", []), *closers]
    match kind := spec.get("type", "tag"):
        case "const_string":
            return Literal(spec["value"])
        case "json_schema":
            fences = ("```\n", "```json\n") if spec.get("fence") else ()
            return Sequence([Choice([EMPTY, *map(Literal, fences)]), json_value(spec["json_schema"])])
        case "regex":
            return read_regex(spec["pattern"])
        case "grammar":
            return language("grammar", spec["grammar"])
        case "constraint":
            return language(spec["kind"], spec["value"])
        case "any_text":
            return _free_text(excluded, spec.get("not_starting_with", []), spec.get("max_chars"))
        case "sequence" | "or":
            return (Choice if kind == "or" else Sequence)([_format(part, closers) for part in spec["elements"]])
        case "optional" | "star" | "plus":
            return Repeat(_format(spec["content"], closers), *_COUNTS[kind])
        case "repeat":
            return Repeat(_format(spec["content"], closers), spec["min"], None if spec["max"] < 0 else spec["max"])
        case "tag":
            ends = spec["end"] if isinstance(spec["end"], list) else [spec["end"]]
            content = _format(spec["content"], [end for end in ends if isinstance(end, str)])
            return Sequence([_mark(spec["begin"]), content, Choice([_mark(end) for end in ends])])
        case "token" if isinstance(spec["token"], str):
            return Literal(spec["token"])
        case "tags_with_separator":
            tag = Choice([_format(tag, []) for tag in spec["tags"]])
            more = EMPTY if spec.get("stop_after_first") else Repeat(Sequence([Literal(spec["separator"]), tag]))
            return Repeat(Sequence([tag, more]), int(bool(spec.get("at_least_one"))), 1)
        case "triggered_tags":
            tag = Choice([_format(tag, []) for tag in spec["tags"]])
            text, loop = _free_text([*excluded, *spec["triggers"]]), not spec.get("stop_after_first")
            if spec.get("at_least_one"):
                return Sequence([tag, _dispatch(text, tag, loop)]) if loop else tag
            return _dispatch(text, tag, loop)
        case "dispatch":
            rules: list[Node] = [Sequence([Literal(mark), _format(then, closers)]) for mark, then in spec["rules"]]
            text = _free_text([*excluded, *(mark for mark, _ in spec["rules"])])
            return _dispatch(text, Choice(rules), spec.get("loop", True))
    raise ValueError(f"a format of type {kind!r} cannot be checked")


def _mark(mark: str | dict[str, Any]) -> Node:
    return Literal(mark) if isinstance(mark, str) else _format({"type": "token", **mark}, [])


def _dispatch(text: Node, tag: Node, loop: bool) -> Node:
    return Sequence([text, Repeat(Sequence([tag, text])) if loop else Repeat(tag, 0, 1)])


def _free_text(excluded: list[str], openings: list[str] | None = None, longest: int | None = None) -> Span:
    def ends(text: str, start: int) -> int:
        limits = [len(text)] if longest is None else [len(text), start + longest]
        limits += [found + len(word) - 1 for word in excluded if word and (found := text.find(word, start)) >= 0]
        limits += [start + len(word) - 1 for word in openings or [] if word and text.startswith(word, start)]
        return (2 << min(limits)) - (1 << start)

    return Span(ends)
