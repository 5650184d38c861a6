"""Runs a Lark grammar on llguidance."""

import re
from ctypes import addressof, c_char
from functools import partial
from typing import Self

import numpy as np
from llguidance import LLMatcher, LLParserLimits, LLTokenizer, TokenizerWrapper

from strictserve_grammar.backends.native_stack import with_stack_for
from strictserve_grammar.base.bitmasks import Mask, mask_words
from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.ir.scalars import SLICES, StringSet
from strictserve_grammar.vocab.vocabulary import Vocabulary

LIMITS = LLParserLimits(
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
# A run of digits is left out: it may be long, but hardly ever is.
_UPPER_BOUND = re.compile(r"(?<!\[0-9\])\{\d+,(\d+)}")


class LlguidanceEngine:
    def __init__(self, vocabulary: Vocabulary) -> None:
        wrapper = TokenizerWrapper(Tokens(vocabulary))
        self.tokenizer = LLTokenizer(wrapper, eos_token=list(vocabulary.end_tokens), slices=SLICES)
        self.words = mask_words(vocabulary.size)
        self._quote = vocabulary.encode(b'"')

    def can_follow(self, strings: StringSet) -> bool:
        """Whether the first mask inside such a string, which is commonly the hardest, stays within the limits."""
        if strings.is_empty():
            return True
        parser = LLMatcher(self.tokenizer, f"{_OPTIONS}start: S\n{strings.lark('S')}", log_level=0, limits=LIMITS)
        if parser.try_consume_tokens(self._quote):
            parser.compute_bitmask()
        return not parser.is_error()


class LlguidanceGrammar:
    """Its parsers share one lexer, which grows as they use it and stays broken once it hits a limit.

    So it is replaced after a while, and at once after a failure.
    """

    def __init__(self, engine: LlguidanceEngine, lark: str) -> None:
        self.engine = engine
        self._source = _OPTIONS + lark
        self._renew()

    def parser(self) -> "LlguidanceParser":
        self.renew_if_worn()
        return LlguidanceParser(self._first.deep_copy(), self)

    def renew_if_worn(self) -> None:
        if self.masks_left <= 0:
            self._renew()

    def _renew(self) -> None:
        start = partial(LLMatcher, self.engine.tokenizer, self._source, log_level=0, limits=LIMITS)
        first = with_stack_for(self._source, start)
        if first.is_error():
            raise _failure(first)
        self._first = first
        self.masks_left = _MASKS_BEFORE_RENEWAL


def estimate_bytes(lark: str) -> int:
    """Fitted to the heap that real schemas hold after use. Each step of a bounded repeat may add lexer states."""
    steps = sum(int(bound) for bound in _UPPER_BOUND.findall(lark) if int(bound) > 20)
    return 150_000 + 200 * len(lark) + min(4000 * steps, 16_000_000)


class LlguidanceParser:
    """A `NativeParser`."""

    def __init__(self, native: LLMatcher, grammar: LlguidanceGrammar) -> None:
        self._native = native
        self._grammar = grammar
        self.length = self._masked_at = 0  # In tokens

    def mask(self) -> Mask:
        self._masked_at = max(self._masked_at, self.length)
        self._grammar.masks_left -= 1
        mask = np.empty(self._grammar.engine.words, np.int32)
        # `mask.ctypes.data` gives the same address, but takes as long as many a mask does.
        self._native.unsafe_compute_mask_ptr(addressof(c_char.from_buffer(mask.data)), mask.nbytes)
        self._check()
        return mask

    def advance(self, token: int, is_allowed: bool = False) -> bool:
        if self._native.consume_token(token) if is_allowed else self._native.try_consume_tokens([token]):
            self.length += 1
            return True
        self._check()
        return False

    def advance_over(self, tokens: list[int]) -> bool:
        count = self._native.try_consume_tokens(tokens)
        self._check()
        self.length += count
        if 0 < count < len(tokens):
            self.rollback(count)
        return count == len(tokens)

    def copy(self) -> Self:
        twin = type(self)(self._native.deep_copy(), self._grammar)
        twin.length, twin._masked_at = self.length, self._masked_at
        return twin

    def allows(self, tokens: list[int]) -> bool:
        return self._native.validate_tokens(tokens) == len(tokens)

    def can_end(self) -> bool:
        accepting = self._native.is_accepting()
        self._check()
        return accepting

    def forced_bytes(self) -> bytes:
        return self._native.compute_ff_bytes()

    def rollback(self, count: int) -> None:
        self._native.rollback(count)
        self.length -= count
        if self._masked_at > self.length:
            # llguidance 1.7 keeps its last mask across a rollback, and would give it for other text of the same shape.
            self._native.compute_bitmask()
            self._masked_at = self.length
        self._check()

    def must_end(self) -> bool:
        self._check()
        return self._native.is_stopped()

    def _check(self) -> None:
        if self._native.is_error():
            self._grammar.masks_left = 0
            raise _failure(self._native)


def _failure(parser: LLMatcher) -> ConstraintError:
    reason = parser.get_error().partition("\n")[0][:200]
    hint = "Use fewer alternatives, simpler patterns or smaller bounds."
    return ConstraintError(f"The grammar engine gave up on this constraint: {reason}", hint=hint)


class Tokens:
    """The vocabulary as llguidance wants it: it never allows an empty token, save for ending."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self.tokens = vocabulary.pieces
        self.eos_token_id = vocabulary.end_tokens[0]
        self.bos_token_id = None
        self._vocabulary = vocabulary

    def __call__(self, text: bytes) -> list[int]:
        return self._vocabulary.encode(text)
