"""Builds structural tags, in which an answer's parts become one grammar."""

import json
from typing import Any

from strictserve.core.constraints import Constraint

Format = dict[str, Any]


def text(value: str) -> Format:
    return {"type": "const_string", "value": value}


def any_text(**limits: Any) -> Format:
    return {"type": "any_text", **{name: value for name, value in limits.items() if value not in (None, [])}}


def tag(begin: str, content: Format, end: str) -> Format:
    return {"type": "tag", "begin": begin, "content": content, "end": end}


def sequence(*elements: Format) -> Format:
    kept = [element for element in elements if element != text("")]
    return {"type": "sequence", "elements": kept} if len(kept) > 1 else (kept or elements)[0]


def one_of(*elements: Format) -> Format:
    return {"type": "or", "elements": list(elements)} if len(elements) > 1 else elements[0]


def optional(element: Format) -> Format:
    return one_of(text(""), element)


def held_to(constraint: Constraint | None, fence: bool = False) -> Format:
    """With `fence`, JSON may open with a code fence."""
    if constraint is None:
        return any_text()
    source = json.loads(constraint.schema)
    if constraint.kind == "json_schema":
        return {"type": "json_schema", "json_schema": source, **({"fence": True} if fence else {})}
    if constraint.kind == "regex":
        return {"type": "regex", "pattern": source}
    return {"type": "constraint", "kind": constraint.kind, "value": source}
