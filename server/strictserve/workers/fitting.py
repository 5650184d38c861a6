"""Finds out, before the model is asked, whether a request's sources leave any answer."""

from strictserve.workers.compiling import shared_compiler
from strictserve_grammar import Vocabulary


class SourceFitter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary, keeps_grammars=True)

    def __call__(self, grammar: bytes, sources: tuple[str, ...], closing: bool) -> tuple[tuple[int, ...], int] | None:
        """For closing, the opening and the shortest answer's length with these sources. Raises SourceError."""
        fitted = self._compiler.load(grammar, warm_up=False).with_sources(sources, has_budget=closing)
        return (tuple(fitted.tightest_opening), fitted.min_tokens) if closing else None
