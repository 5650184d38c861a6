"""Drives matchers as a decoder would."""

import io
import json
from functools import cache

import numpy as np
import sentencepiece
from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers

from strictserve_grammar import Compiler, Vocabulary
from tests.support.walks import Cursor, Walker

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


@cache
def default_compiler():
    return Compiler.from_pretrained(MODEL)


def sentencepiece_tokenizer(layout, byte_fallback=True):
    """Trained as Llama's is, in either of the two layouts that its tokenizer.json has had."""
    lines = [json.dumps({"name": f"the cat {n}", "city": "big town", "age": n, "ok": n % 2 == 0}) for n in range(200)]
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter(lines), model_writer=model, vocab_size=300, hard_vocab_limit=False,
        byte_fallback=byte_fallback, minloglevel=2, num_threads=1,
    )  # fmt: skip
    trained = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
    pieces = [(trained.id_to_piece(token), trained.get_score(token)) for token in range(trained.get_piece_size())]
    tokenizer = Tokenizer(models.Unigram(pieces, unk_id=0, byte_fallback=byte_fallback))
    if layout == "normalizer":
        tokenizer.normalizer = normalizers.Sequence([normalizers.Prepend("▁"), normalizers.Replace(" ", "▁")])
    else:
        tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first", split=False)
    steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse(), decoders.Strip(" ", 1, 0)]
    tokenizer.decoder = decoders.Sequence(steps)
    tokenizer.add_special_tokens(["<unk>", "<s>", "</s>"])
    return tokenizer


def small_vocabulary():
    """Quick to prepare, for tests that need a compiler of their own."""
    return Vocabulary.from_tokenizer(sentencepiece_tokenizer("normalizer"), end_tokens=[2])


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
