"""Runs a Lark grammar on llguidance."""

import re
from typing import Self

from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.ir.scalars import SLICES, StringSet
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.protocol import Mask
from strictserve_grammar.vocab.vocabulary import Vocabulary

_LIMITS = LLParserLimits(
    max_items_in_row=50_000,
    initial_lexer_fuel=20_000_000,
    step_lexer_fuel=5_000_000,
    step_max_items=2_000_000,
    max_grammar_size=2_000_000,
    verbose_errors=False,
)


# Without no_forcing, a mask inside forced text would hold one token instead of all that fit.
_OPTIONS = '%llguidance {"no_forcing": true}\n'
_MASKS_BEFORE_RENEWAL = 100_000
_UPPER_BOUND = re.compile(r",(\d+)}")


class LlguidanceEngine:
    def __init__(self, vocabulary: Vocabulary, forcing: Forcing) -> None:
        self.forcing = forcing
        self.end_tokens = vocabulary.end_tokens
        wrapper = TokenizerWrapper(_Tokens(vocabulary))
        self.tokenizer = LLTokenizer(wrapper, eos_token=list(vocabulary.end_tokens), slices=SLICES)
        self._quote = vocabulary.encode(b'"')

    def can_follow(self, strings: StringSet) -> bool:
        """Whether the first mask inside such a string, which is commonly the hardest, stays within the limits."""
        if strings.is_empty():
            return True
        parser = LLMatcher(self.tokenizer, f"{_OPTIONS}start: S\n{strings.lark('S')}", log_level=0, limits=_LIMITS)
        if parser.try_consume_tokens(self._quote):
            parser.compute_bitmask()
        return not parser.is_error()


class LlguidanceGrammar:
    """Its matchers share one lexer, which grows as they use it and stays broken once it hits a limit.

    So it is replaced after a while, and at once after a failure.
    """

    def __init__(self, engine: LlguidanceEngine, lark: str) -> None:
        self.engine = engine
        self._source = _OPTIONS + lark
        self._renew()

    def matcher(self) -> "LlguidanceMatcher":
        if self.masks_left <= 0:
            self._renew()
        return LlguidanceMatcher(self._first.deep_copy(), self)

    def _renew(self) -> None:
        first = LLMatcher(self.engine.tokenizer, self._source, log_level=0, limits=_LIMITS)
        if first.is_error():
            raise _failure(first)
        self._first = first
        self.masks_left = _MASKS_BEFORE_RENEWAL


def estimate_bytes(lark: str) -> int:
    """Fitted to the heap that real schemas hold after use. Each step of a bounded repeat may add lexer states."""
    steps = sum(int(bound) for bound in _UPPER_BOUND.findall(lark) if int(bound) > 20)
    return 150_000 + 200 * len(lark) + min(4000 * steps, 16_000_000)


class LlguidanceMatcher:
    def __init__(self, parser: LLMatcher, grammar: LlguidanceGrammar) -> None:
        self._parser = parser
        self._grammar = grammar
        self._end_tokens = grammar.engine.end_tokens

    def fill(self, out: Mask) -> None:
        self._grammar.masks_left -= 1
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
        return self._grammar.engine.forcing.forced_tokens(self)

    def copy(self) -> Self:
        return type(self)(self._parser.deep_copy(), self._grammar)

    def allows(self, tokens: list[int]) -> bool:
        return self._parser.validate_tokens(tokens) == len(tokens)

    def can_end(self) -> bool:
        return self._parser.is_accepting()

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
            self._grammar.masks_left = 0
            raise _failure(self._parser)


def _failure(parser: LLMatcher) -> ConstraintError:
    reason = parser.get_error().partition("\n")[0][:200]
    hint = "Use fewer alternatives, simpler patterns or smaller bounds."
    return ConstraintError(f"The grammar engine gave up on this constraint: {reason}", hint=hint)


class _Tokens:
    """The vocabulary as llguidance wants it: it never allows an empty token, save for ending."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.pieces
        self.eos_token_id = vocabulary.end_tokens[0]
        self.bos_token_id = None
        self._vocabulary = vocabulary

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text)
