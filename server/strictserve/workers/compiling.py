"""What a compile worker does."""

import json
from dataclasses import dataclass, replace

from strictserve.core.constraint_sources import Kind
from strictserve_grammar import Compiler, Grammar, Vocabulary
from strictserve_grammar.analysis import dump_outline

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


class SchemaCompiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        # The front end caches the results, so a worker holds nothing.
        self._compiler = Compiler(vocabulary, cache_bytes=0)
        # Set-up that happens on first use must not count against a caller's time.
        self('{"type": "object"}', closing=True)
        self('"a+"', closing=True, kind="regex")

    def __call__(self, source: str, closing: bool, kind: Kind = "json_schema") -> Compiled:
        value = json.loads(source)
        compiled = Compiled.of(self._compiler.constraint(kind, value), closing)
        if kind in EMBEDDING_KINDS:
            return replace(compiled, outline=dump_outline(self._compiler.vocabulary, kind, value))
        return compiled
