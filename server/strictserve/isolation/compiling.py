"""What a compile worker does."""

import json
from dataclasses import dataclass

from strictserve_grammar import Compiler, Vocabulary


@dataclass(frozen=True)
class Compiled:
    grammar: bytes
    opening: tuple[int, ...]
    min_tokens: int | None
    """The shortest document's length, if the grammar was compiled for closing."""


class SchemaCompiler:
    def __init__(self, vocabulary: Vocabulary) -> None:
        # The front end caches the results, so a worker holds nothing.
        self._compiler = Compiler(vocabulary, cache_bytes=0)
        # Set-up that happens on first use must not count against a caller's time.
        self('{"type": "object"}', closing=True)

    def __call__(self, schema: str, closing: bool) -> Compiled:
        grammar = self._compiler.json_schema(json.loads(schema))
        if not closing:
            return Compiled(grammar.dump(), tuple(grammar.opening), None)
        return Compiled(grammar.dump(), tuple(grammar.tightest_opening), grammar.min_tokens)
