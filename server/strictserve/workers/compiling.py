"""What a compile worker does."""

import json
from dataclasses import dataclass, replace

from strictserve.core.constraint_sources import Kind
from strictserve_grammar import Compiler, Grammar, Vocabulary
from strictserve_grammar.analysis import SchemaIR, dump_outline, is_closed

EMBEDDING_KINDS = ("template", "structural_tag")


@dataclass(frozen=True)
class Compiled:
    grammar: bytes
    opening: tuple[int, ...]
    min_tokens: int | None
    """The shortest document's length, if the grammar was compiled for closing."""
    outline: bytes | None = None
    """Where its JSON documents may stand, if it is a template or a tag that has any."""

    @classmethod
    def of(cls, grammar: Grammar, closing: bool) -> "Compiled":
        if not closing:
            return cls(grammar.dump(), tuple(grammar.opening), None)
        return cls(grammar.dump(), tuple(grammar.tightest_opening), grammar.min_tokens)


def served_grammar(compiler: Compiler, ir: SchemaIR) -> Grammar:
    """For a lone schema's IR, made with any spelling. If the model only picks scalars, a layout would cost passes."""
    return compiler.from_schema_ir(ir) if is_closed(ir) else compiler.from_schema_ir(ir, "any", fence=True)


class SchemaCompiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        # The front end caches the results, so a worker holds nothing.
        self._compiler = Compiler(vocabulary, cache_bytes=0)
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
        self._compiler = Compiler(vocabulary, cache_bytes=0)

    def __call__(self, grammar: bytes, tokens: tuple[int, ...], budget: int | None, sources: tuple[str, ...]) -> bool:
        return self._compiler.admits(grammar, list(tokens), budget, sources)
