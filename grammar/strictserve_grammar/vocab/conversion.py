"""Rebuilds tiktoken and SentencePiece tokenizers in the tokenizers library, with the same ids."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any, AnyStr

from tokenizers import AddedToken, Regex, Tokenizer, decoders, models, pre_tokenizers

from strictserve_grammar.base.errors import TokenizerError

# Where the classes of vLLM, transformers, mistral-common and the models' makers keep the tokenizer that they wrap.
_HOLDERS = ("backend_tokenizer", "instruct_tokenizer", "tokenizer", "_tokenizer", "model", "_model", "sp_model")
_MAX_WRAPPERS = 4
_SPACE = "\u2581"


def as_backend(tokenizer: Any) -> Tokenizer:
    """The `tokenizers.Tokenizer` behind any tokenizer whose tokens' bytes can be had, or one that encodes alike."""
    for holder, held in _wrapped(None, tokenizer, _MAX_WRAPPERS):
        if isinstance(held, Tokenizer):
            return held
        if hasattr(held, "_mergeable_ranks"):
            return _from_tiktoken(held, holder)
        if hasattr(held, "serialized_model_proto"):
            return _from_sentencepiece(held, holder)
    raise TokenizerError(f"{type(tokenizer).__name__} is not backed by tokenizers, tiktoken or SentencePiece")


def byte_level_alphabet() -> dict[str, int]:
    """Printable bytes stand for themselves, and the others take the code points from 256 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + rank): byte for rank, byte in enumerate(others)}


def _wrapped(holder: Any, held: Any, depth: int) -> Iterator[tuple[Any, Any]]:
    yield holder, held
    for name in _HOLDERS if depth else ():
        if (inner := getattr(held, name, None)) is not None:
            yield from _wrapped(held, inner, depth - 1)


def _from_tiktoken(encoding: Any, holder: Any) -> Tokenizer:
    # Mistral's Tekken puts its special tokens before the others, and keeps them from tiktoken.
    leading = {token["token_str"]: token["rank"] for token in getattr(holder, "_all_special_tokens", ())}
    specials = {
        str(getattr(name, "value", name)): token for name, token in (leading or encoding._special_tokens).items()
    }
    letters = {byte: letter for letter, byte in byte_level_alphabet().items()}

    def printable(piece: bytes) -> str:
        return piece.decode("latin-1").translate(letters)

    ranks: dict[bytes, int] = encoding._mergeable_ranks
    vocab = {printable(piece): rank + len(leading) for piece, rank in ranks.items()} | specials
    merges = [(printable(left), printable(right)) for left, right in _merges(ranks)]
    backend = Tokenizer(models.BPE(vocab, merges, ignore_merges=True))
    split = pre_tokenizers.Split(Regex(encoding._pat_str), "isolated")
    backend.pre_tokenizer = pre_tokenizers.Sequence([split, pre_tokenizers.ByteLevel(False, use_regex=False)])
    backend.decoder = decoders.ByteLevel()
    backend.add_special_tokens([AddedToken(name, normalized=False) for name in specials])
    return backend


def _from_sentencepiece(processor: Any, holder: Any) -> Tokenizer:
    model_proto = import_module("sentencepiece.sentencepiece_model_pb2").ModelProto  # The processor's own package.
    proto = model_proto.FromString(processor.serialized_model_proto())
    added = {token.content: index for index, token in getattr(holder, "added_tokens_decoder", {}).items()}
    vocab = {entry.piece: token for token, entry in enumerate(proto.pieces)}
    if any(
        vocab.get(name, token) != token or (name not in vocab and token < len(vocab)) for name, token in added.items()
    ):
        raise TokenizerError(f"{type(holder).__name__} numbers its tokens otherwise than its SentencePiece model")
    has_bytes, kinds = proto.trainer_spec.byte_fallback, model_proto.SentencePiece
    if proto.trainer_spec.model_type == proto.trainer_spec.UNIGRAM:
        scored = [(entry.piece, entry.score) for entry in proto.pieces]
        backend = Tokenizer(models.Unigram(scored, processor.unk_id(), has_bytes))
    else:
        merges = _merges({entry.piece: -entry.score for entry in proto.pieces if entry.type == kinds.NORMAL})
        unknown = processor.id_to_piece(processor.unk_id())
        backend = Tokenizer(models.BPE(vocab, merges, unk_token=unknown, byte_fallback=has_bytes))
    scheme = "first" if proto.normalizer_spec.add_dummy_prefix else "never"
    backend.pre_tokenizer = pre_tokenizers.Metaspace(_SPACE, scheme, split=False)
    steps = [decoders.Replace(_SPACE, " "), decoders.ByteFallback(), decoders.Fuse()]
    backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", int(scheme == "first"), 0)])
    own = [entry.piece for entry in proto.pieces if entry.type == kinds.USER_DEFINED and entry.piece[0] in "<["]
    backend.add_tokens([AddedToken(name, normalized=False) for name in own])
    specials = [entry.piece for entry in proto.pieces if entry.type in (kinds.CONTROL, kinds.UNKNOWN)]
    specials += sorted(added, key=added.__getitem__)
    backend.add_special_tokens([AddedToken(name, normalized=False) for name in specials])
    return backend


def _merges(ranks: Mapping[AnyStr, float]) -> list[tuple[AnyStr, AnyStr]]:
    """Each way to make a token of two others, the lowest rank first."""
    return [
        (piece[:cut], piece[cut:])
        for piece in sorted(ranks, key=ranks.__getitem__)
        for cut in range(1, len(piece))
        if piece[:cut] in ranks and piece[cut:] in ranks
    ]
