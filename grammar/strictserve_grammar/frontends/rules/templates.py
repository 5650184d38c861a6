"""Fixed text with typed blanks."""

import re
from collections.abc import Callable
from typing import Any

from strictserve_grammar.base.errors import TextError, escape_pointer, inside
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.ir.symbols import Symbols

_PIECE = re.compile(r"(?P<fixed>(?:[^{}]+|\{\{|\}\})+)|\{(?P<blank>[^{}]+)\}|[{}]")
_KINDS = {"regex": "regex", "choice": "choice", "json": "json_schema"}


def read_template(builder: Builder, template: Any, read: Callable[[str, Any], Symbols]) -> Symbols:
    """`read` takes a slot's kind of constraint and its value."""
    if not isinstance(template, dict) or template.keys() - {"text", "slots"}:
        raise TextError("A template must be an object with `text` and `slots`, and no other fields")
    text, slots = template.get("text"), template.get("slots", {})
    if not isinstance(text, str) or not isinstance(slots, dict):
        raise TextError("A template's `text` must be a string, and its `slots` an object")
    symbols: Symbols = ()
    unused = dict(slots)
    for piece in _PIECE.finditer(text):
        name = piece["blank"]
        if piece["fixed"]:
            symbols += builder.literal(piece["fixed"].replace("{{", "{").replace("}}", "}"))
        elif name in unused:
            symbols += _slot(name, unused.pop(name), read)
        else:
            raise TextError.at(text, piece.start(), *_error(piece[0], name, slots))
    for name in unused:
        raise TextError(f"The slot {name!r} has no blank in the text", hint=f"Add {{{name}}}, or drop the slot.")
    return symbols


def _error(piece: str, name: str | None, slots: dict[str, Any]) -> tuple[str, str]:
    if name is None:
        return f"The template has a lone `{piece}`", f"Write `{piece * 2}` for the brace itself."
    if name in slots:
        return f"The blank {piece} occurs twice", "Give each blank a name of its own."
    return f"The blank {piece} has no slot", "Add it to `slots`, or write `{{` and `}}` for braces."


def _slot(name: str, slot: Any, read: Callable[[str, Any], Symbols]) -> Symbols:
    pointer = f"/slots/{escape_pointer(name)}"
    if not isinstance(slot, dict) or len(slot) != 1 or slot.keys() - _KINDS.keys():
        raise TextError(f"The slot {name!r} must have exactly one of `regex`, `choice` and `json`", pointer)
    [(key, value)] = slot.items()
    with inside(f"{pointer}/{key}"):
        return read(_KINDS[key], value)
