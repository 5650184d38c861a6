"""What a last-check worker does. It shares no code with the compiler, so it cannot share a bug."""

import json
import sys

from strictserve.validation.formats import language, read_template
from strictserve.validation.nodes import Sequence
from strictserve.validation.positions import Positions
from strictserve.validation.schemas import schema_problem
from strictserve.validation.shell import command_problem

__all__ = ["AnswerValidator", "template_slots"]

_MISMATCHES = {
    "regex": "it does not match the regex",
    "choice": "it is none of the choices",
    "template": "it does not fit the template",
    "structural_tag": "it does not follow the structural tag",
}


class AnswerValidator:
    def __init__(self) -> None:
        sys.setrecursionlimit(10_000)  # Several frames for each level of a recursive document.

    def __call__(self, source: str, answer: str, kind: str = "json_schema") -> str | None:
        """What is wrong with the answer, or None. `source` is the constraint as JSON text."""
        if kind == "json_schema":
            return schema_problem(source, answer)
        if kind == "shell":
            return command_problem(json.loads(source), answer)
        if Positions(answer).matches(language(kind, json.loads(source), is_whole=True)):
            return None
        return _MISMATCHES.get(kind, "the grammar does not derive it")


def template_slots(source: str, answer: str) -> dict[str, str] | None:
    """The text of each blank, or None if the answer does not fit. Where it fits in several ways, later blanks are
    as short as they can be."""
    names, parts = read_template(json.loads(source))
    texts = Positions(answer).split(Sequence(parts))
    return None if texts is None else {name: text for name, text in zip(names, texts, strict=True) if name is not None}
