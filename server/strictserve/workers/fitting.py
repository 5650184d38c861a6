"""What a source worker does: finds out, before the model is asked, whether a request's sources leave any answer."""

from strictserve_grammar import Compiler, Vocabulary

_GRAMMAR_CACHE_BYTES = 64 << 20


class SourceFitter:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = Compiler(vocabulary, _GRAMMAR_CACHE_BYTES)

    def __call__(self, grammar: bytes, sources: tuple[str, ...], closing: bool) -> tuple[tuple[int, ...], int] | None:
        """For closing, the opening and the shortest answer's length with these sources. Raises SourceError."""
        fitted = self._compiler.load(grammar, warm_up=False).with_sources(sources, has_budget=closing)
        return (tuple(fitted.tightest_opening), fitted.min_tokens) if closing else None
