"""Reads a constraint of any kind into rules, and the JSON schemas that they embed."""

import json
from collections.abc import Callable
from typing import Any

from strictserve_grammar.base.errors import ConstraintError, TextError
from strictserve_grammar.frontends.rules import limits
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.rules.gbnf import grammar_dialect, read_gbnf
from strictserve_grammar.frontends.rules.simple import read_choice, read_regex
from strictserve_grammar.frontends.rules.tags import TagReader
from strictserve_grammar.frontends.rules.templates import read_template
from strictserve_grammar.frontends.shell import policy_to_gbnf
from strictserve_grammar.ir.symbols import Document, Symbols
from strictserve_grammar.vocab.vocabulary import Vocabulary


class ConstraintReader:
    """`add_schema` is called once for each distinct schema, in the order of their indexes."""

    def __init__(self, vocabulary: Vocabulary, add_schema: Callable[[Any], None]) -> None:
        self.builder = Builder(vocabulary)
        self._add_schema = add_schema
        self._documents: dict[str, Document] = {}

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
                return TagReader(self.builder, self.read).read(value)
        raise TextError(f"There is no kind of constraint named {kind!r}")

    def _grammar(self, kind: str, text: Any) -> Symbols:
        if not isinstance(text, str):
            raise TextError("A grammar must be a string")
        text = text.removeprefix("\ufeff")
        if (grammar_dialect(text) if kind == "grammar" else kind) == "gbnf":
            return read_gbnf(self.builder, text)
        from strictserve_grammar.frontends.rules.lark_grammar import (
            read_lark,  # Only a process that compiles Lark needs its parser.
        )

        return read_lark(self.builder, text)

    def _shell(self, policy: Any) -> Symbols:
        try:
            return read_gbnf(self.builder, policy_to_gbnf(policy))
        except ConstraintError as error:  # A line of the grammar would mean nothing to the policy's author.
            raise TextError(error.cause, error.pointer, error.keyword, error.hint) from None

    def _document(self, schema: Any) -> Document:
        key = json.dumps(schema)
        if key not in self._documents:
            if len(self._documents) == limits.SCHEMAS:
                raise TextError(f"The constraint holds more than {limits.SCHEMAS:,} JSON schemas")
            self._add_schema(schema)
            self._documents[key] = Document(len(self._documents))
        return self._documents[key]
