"""Runs a Lark grammar on llguidance."""

import copy
from typing import Self

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from strictserve_grammar.engines.forcing import Forcing
from strictserve_grammar.engines.protocol import Mask
from strictserve_grammar.errors import ConstraintError
from strictserve_grammar.scalars import SLICES
from strictserve_grammar.vocabulary import Vocabulary

_LIMITS = LLParserLimits(
    max_items_in_row=50_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=5_000_000,
    step_max_items=2_000_000,
    max_grammar_size=2_000_000,
    verbose_errors=False,
)


class LlguidanceEngine:
    def __init__(self, vocabulary: Vocabulary, forcing: Forcing) -> None:
        self._forcing = forcing
        self._end_tokens = vocabulary.end_tokens
        wrapper = TokenizerWrapper(_Tokens(vocabulary))
        self._tokenizer = LLTokenizer(wrapper, eos_token=list(vocabulary.end_tokens), slices=SLICES)

    def start(self, lark: str) -> "LlguidanceMatcher":
        # Without no_forcing, a mask inside forced text would hold one token instead of all that fit.
        source = '%llguidance {"no_forcing": true}\n' + lark
        parser = LLMatcher(self._tokenizer, source, log_level=0, limits=_LIMITS)
        return LlguidanceMatcher(parser, self._end_tokens, self._forcing)


class LlguidanceMatcher:
    def __init__(self, parser: LLMatcher, end_tokens: tuple[int, ...], forcing: Forcing) -> None:
        self._end_tokens = end_tokens
        self._parser = parser
        self._forcing = forcing
        self._check()

    def fill(self, out: Mask) -> None:
        self._parser.unsafe_compute_mask_ptr(out.ctypes.data, out.nbytes)
        self._check()

    def advance(self, token: int) -> bool:
        if token in self._end_tokens:
            accepted = self._parser.is_accepting()
        else:
            accepted = self._parser.try_consume_tokens([token]) == 1
        self._check()
        return accepted

    def forced_tokens(self) -> list[int]:
        return self._forcing.forced_tokens(self)

    def copy(self) -> Self:
        twin = copy.copy(self)
        twin._parser = self._parser.deep_copy()
        return twin

    def forced_bytes(self) -> bytes:
        return self._parser.compute_ff_bytes()

    def rewind(self, count: int) -> None:
        self._parser.rollback(count)
        self._check()

    def must_end(self) -> bool:
        self._check()
        return self._parser.is_stopped()

    def _check(self) -> None:
        if self._parser.is_error():
            reason = self._parser.get_error().partition("\n")[0][:200]
            raise ConstraintError(
                f"The grammar engine gave up on this constraint: {reason}",
                way_out="Use fewer alternatives, simpler patterns or smaller bounds.",
            )


class _Tokens:
    """The vocabulary as llguidance wants it: it never allows an empty token, save for ending."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.pieces
        self.eos_token_id = vocabulary.end_tokens[0]
        self.bos_token_id = None
        self._vocabulary = vocabulary

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text)
