"""Estimates the share of an answer's tokens that jump-forward writes, on seeded random documents."""

import time
from functools import lru_cache
from random import Random

import numpy as np
from numpy.typing import NDArray

from strictserve_grammar import Grammar, Vocabulary
from strictserve_grammar.analysis import unpack

_DOCUMENTS = 16
_MAX_SAMPLED = 2000
_FREE_TOKENS = 4
_MAX_SECONDS = 2


def forced_share(grammar: Grammar, vocabulary: Vocabulary) -> float:
    random, deadline = Random(0), time.monotonic() + _MAX_SECONDS
    printable, closing = _kinds(vocabulary)
    forced = sampled = 0
    for _ in range(_DOCUMENTS):
        matcher, run = grammar.matcher(), 0
        while not matcher.finished and sampled < _MAX_SAMPLED and (not sampled or time.monotonic() < deadline):
            if tokens := matcher.forced_tokens():
                forced, run = forced + len(tokens), 0
            else:
                allowed = unpack(matcher.mask())[: vocabulary.size]
                # A uniform choice would hardly ever leave a string.
                preferred = [allowed & closing] * (run >= _FREE_TOKENS) + [allowed & printable, allowed]
                options = next(found for mask in preferred if (found := np.flatnonzero(mask)).size)
                tokens, sampled = [int(options[random.randrange(options.size)])], sampled + 1
                run = 0 if closing[tokens[0]] and run >= _FREE_TOKENS else run + 1
            for token in tokens:
                matcher.advance(token)
    return round(forced / (forced + sampled), 2)


@lru_cache(maxsize=1)
def _kinds(vocabulary: Vocabulary) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """The tokens of plain text, with no escape, fence or indentation, and those that end a value."""
    pieces = vocabulary.pieces
    printable = np.array([piece.isascii() and set(piece).isdisjoint(b"\\`\n\t") for piece in pieces])
    closing = np.array([piece in (b"", b'"', b'",', b'"}', b'"]', b'":') for piece in pieces])
    return printable, closing
