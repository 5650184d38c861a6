"""The grammar workers' calls that compile a constraint or try one out."""

import json
from bisect import bisect_left
from dataclasses import dataclass, replace
from functools import cache

from strictserve.core.constraint_sources import Kind
from strictserve.core.value_types import TypeTable
from strictserve.workers.value_types import type_table
from strictserve_grammar import Compiler, ConstraintError, Grammar, Vocabulary
from strictserve_grammar.analysis import SchemaIR, dump_outline, is_closed

EMBEDDING_KINDS = ("template", "structural_tag")
_CACHE_BYTES = 32 << 20


@cache
def shared_compiler(vocabulary: Vocabulary, keeps_grammars: bool = False) -> Compiler:
    """The compiler that a process's handlers share, since each compiler prepares its own tables for the vocabulary.

    By default it keeps no grammar, because the front end caches what the workers compile.
    """
    return Compiler(vocabulary, _CACHE_BYTES if keeps_grammars else 0)


@dataclass(frozen=True)
class Compiled:
    grammar: bytes
    opening: tuple[int, ...]
    min_tokens: int | None
    """The shortest document's length, if the grammar was compiled for closing."""
    types: tuple[TypeTable, ...] = ()
    """Those of the schema, or of each one that the constraint embeds."""
    outline: bytes | None = None
    """Where its JSON documents may stand, if it is a template or a tag that has any."""

    @classmethod
    def of(cls, grammar: Grammar, closing: bool) -> "Compiled":
        types = tuple(map(type_table, grammar.schemas))
        if not closing:
            return cls(grammar.dump(), tuple(grammar.opening), None, types)
        return cls(grammar.dump(), tuple(grammar.tightest_opening), grammar.min_tokens, types)


def served_grammar(compiler: Compiler, ir: SchemaIR) -> Grammar:
    """The grammar for a lone schema. Where the model only picks scalars, a choice of layout would just cost passes."""
    return compiler.from_schema_ir(ir) if is_closed(ir) else compiler.from_schema_ir(ir, "any", fence=True)


class SchemaCompiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary)
        # Set-up that happens on first use must not count against a caller's time.
        self('{"type": "object"}', closing=True)
        self('"a+"', closing=True, kind="regex")

    def __call__(self, source: str, closing: bool, kind: Kind = "json_schema") -> Compiled:
        compiler, value = self._compiler, json.loads(source)
        if kind == "json_schema":
            return Compiled.of(served_grammar(compiler, compiler.schema_ir(value, spelling="any")), closing)
        compiled = Compiled.of(compiler.constraint(kind, value, "any"), closing)
        if kind in EMBEDDING_KINDS:
            return replace(compiled, outline=dump_outline(compiler.vocabulary, kind, value))
        return compiled


class OpeningChecker:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary)

    def __call__(self, grammar: bytes, tokens: tuple[int, ...], budget: int | None, sources: tuple[str, ...]) -> bool:
        return self._compiler.admits(grammar, list(tokens), budget, sources)


class TightestBudget:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary)

    def __call__(self, grammar: bytes, tokens: tuple[int, ...], budget: int, sources: tuple[str, ...]) -> int:
        """The least budget under which an answer can start with these tokens. They were written under `budget`."""

        def fits(smaller: int) -> bool:
            try:
                return self._compiler.admits(grammar, list(tokens), smaller, sources)
            except ConstraintError:  # No document at all is so short.
                return False

        return bisect_left(range(budget), True, lo=min(len(tokens), budget), key=fits)
