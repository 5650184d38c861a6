"""Drives matchers as a decoder would."""

import json
from functools import cache

import numpy as np

from loadtests.conformance.walks import Cursor, Walker
from strictserve_grammar import Compiler

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def default_compiler():
    return Compiler.from_pretrained(MODEL)


def allowed(matcher):
    return set(np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")).tolist())


def text_of(value):
    return json.dumps(value, ensure_ascii=False).encode()


def accepts_text(grammar, text, compiler=None):
    """Whether the text gets through the masks, which must agree with `advance` at every step."""
    vocabulary = (compiler or default_compiler()).vocabulary
    matcher = grammar.matcher()
    for token in [*vocabulary.encode(text), vocabulary.end_tokens[0]]:
        in_mask = bool(matcher.mask()[token // 32] >> token % 32 & 1)
        assert matcher.advance(token) == in_mask
        if not in_mask:
            return False
    return True


def accepts(grammar, value, compiler=None):
    return accepts_text(grammar, text_of(value), compiler)


@cache
def _walker(compiler):
    row = np.zeros((compiler.vocabulary.size + 31) // 32, np.int32)
    return Walker(compiler.vocabulary, row), row


def random_document(grammar, seed, budget, compiler=None):
    walker, row = _walker(compiler or default_compiler())
    matcher = grammar.matcher(budget)
    text = walker.walk(Cursor(lambda: matcher.fill(row), matcher.advance), seed, budget)
    assert text is not None, "the walk overran its budget"
    return text


def decode_with_jumps(grammar, value, compiler=None):
    """The bytes of each token that writes the value, and those of the ones that a model had to sample."""
    vocabulary = (compiler or default_compiler()).vocabulary
    matcher, rest, written, sampled = grammar.matcher(), text_of(value), [], []
    while not matcher.finished:
        tokens = matcher.forced_tokens()
        if not tokens:
            tokens = vocabulary.encode(rest)[:1] or [vocabulary.end_tokens[0]]
            sampled.append(vocabulary.token_bytes(tokens[0]))
        for token in tokens:
            piece = vocabulary.token_bytes(token)
            assert matcher.advance(token) and rest.startswith(piece)
            written.append(piece)
            rest = rest[len(piece) :]
    assert not rest
    return written, sampled


def record(**properties):
    return {"type": "object", "properties": properties, "required": list(properties)}
