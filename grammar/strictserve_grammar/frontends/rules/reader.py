"""Reads a constraint of any kind into rules, and the JSON schemas that they embed."""

import json
import re
from collections.abc import Callable, Iterator
from itertools import groupby
from typing import Any

from strictserve_grammar.base.errors import ConstraintError, TextError, escape_pointer, inside
from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.rules.gbnf import grammar_dialect, read_gbnf
from strictserve_grammar.frontends.rules.tags import TagReader
from strictserve_grammar.frontends.shell.lowering import policy_to_gbnf
from strictserve_grammar.ir.scalars import ScalarError, terms
from strictserve_grammar.ir.scalars.derivatives import is_empty
from strictserve_grammar.ir.scalars.patterns import whole_term
from strictserve_grammar.ir.scalars.terms import Kind, Term
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.ir.symbols import Document, Symbols
from strictserve_grammar.vocab.vocabulary import Vocabulary

_LONG_LITERAL = 16
_PIECE = re.compile(r"(?P<fixed>(?:[^{}]+|\{\{|\}\})+)|\{(?P<blank>[^{}]+)\}|[{}]")
_KINDS = {"regex": "regex", "choice": "choice", "json": "json_schema"}


class ConstraintReader:
    """`add_schema` is called once for each distinct schema, in the order of their indexes.

    With `to_ir`, that may be a part of what `to_ir` gave.
    """

    def __init__(
        self, vocabulary: Vocabulary, add_schema: Callable[[Any], None], to_ir: Callable[[Any], SchemaIR] | None = None
    ) -> None:
        self._to_ir = to_ir
        self.builder = Builder(vocabulary)
        self._add_schema = add_schema
        self._documents: dict[str | SchemaIR, Document] = {}

    def read(self, kind: str, value: Any) -> Symbols:
        match kind:
            case "json_schema":
                return (self._document(value),)
            case "regex":
                return read_regex(value)
            case "choice":
                return read_choice(self.builder, value)
            case "grammar" | "gbnf" | "lark":
                return self._grammar(kind, value)
            case "template":
                return read_template(self.builder, value, self.read)
            case "shell":
                return self._shell(value)
            case "structural_tag":
                return TagReader(self.builder, self.read, self._to_ir).read(value)
        raise TextError(f"There is no kind of constraint named {kind!r}")

    def _grammar(self, kind: str, text: Any) -> Symbols:
        if not isinstance(text, str):
            raise TextError("A grammar must be a string")
        text = text.removeprefix("\ufeff")
        if (grammar_dialect(text) if kind == "grammar" else kind) == "gbnf":
            return read_gbnf(self.builder, text)
        # Only a process that compiles Lark needs its parser.
        from strictserve_grammar.frontends.rules.lark_grammar import read_lark

        return read_lark(self.builder, text)

    def _shell(self, policy: Any) -> Symbols:
        try:
            return read_gbnf(self.builder, policy_to_gbnf(policy))
        except ConstraintError as error:  # A line of the grammar would mean nothing to the policy's author.
            raise TextError(error.cause, error.pointer, error.keyword, error.hint) from None

    def _document(self, schema: Any) -> Document:
        key = schema if isinstance(schema, tuple) else json.dumps(schema)
        if key not in self._documents:
            if len(self._documents) == limits.SCHEMAS:
                raise TextError(f"The constraint holds more than {limits.SCHEMAS:,} JSON schemas")
            self._add_schema(schema)
            self._documents[key] = Document(len(self._documents))
        return self._documents[key]


def read_regex(pattern: Any) -> Symbols:
    if not isinstance(pattern, str):
        raise TextError("A regex must be a string")
    try:
        term = whole_term(pattern, is_exact=True)
        if is_empty(term):
            raise TextError("The regex matches nothing", hint="Check its anchors, lookarounds and classes.")
    except ScalarError as error:
        cause = error.cause[0].upper() + error.cause[1:]
        raise TextError.at(pattern, error.position, cause) from None
    return tuple(_with_long_literals(term)) if term.kind is Kind.CONCAT else (term,)


def _with_long_literals(term: Term) -> Iterator[Term]:
    """Stepping through one long term would take time in the square of its length."""
    before: list[Term] = []
    for is_literal, group in groupby(
        term.parts, lambda part: part.kind is Kind.CHARS and part.data[0][0] == part.data[-1][1]
    ):
        run = list(group)
        if is_literal and len(run) >= _LONG_LITERAL:
            yield from (terms.concat(*before), terms.literal("".join(chr(part.data[0][0]) for part in run)))
            before = []
        else:
            before += run
    yield terms.concat(*before)


def read_choice(builder: Builder, values: Any) -> Symbols:
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise TextError("The choices must be a list of strings")
    if not values:
        raise TextError("The list of choices is empty, so it matches nothing", hint="Give at least one.")
    builder.check_writable("".join(values))
    return (terms.words(values),)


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
            raise TextError.at(text, piece.start(), *_blank_error(piece[0], name, slots))
    for name in unused:
        raise TextError(f"The slot {name!r} has no blank in the text", hint=f"Add {{{name}}}, or drop the slot.")
    return symbols


def _blank_error(piece: str, name: str | None, slots: dict[str, Any]) -> tuple[str, str]:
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
