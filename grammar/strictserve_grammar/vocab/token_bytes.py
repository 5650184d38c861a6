"""Reads from a tokenizer's JSON description which bytes each token adds to the text."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from strictserve_grammar.base.errors import TokenizerError

_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SENTENCEPIECE_DECODERS = {"Sequence", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


def read_pieces(description: dict[str, Any]) -> dict[int, bytes]:
    """The bytes of every token by id. Special, control and unknown tokens have none."""
    model = description["model"]
    if model["type"] not in ("BPE", "Unigram"):
        raise TokenizerError(f"a {model['type']} tokenizer drops spacing, so its tokens do not determine the text")
    if model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise TokenizerError("the tokenizer marks the ends of words, so its tokens do not determine the text")
    decode = _piece_decoder(list(steps(description.get("decoder"))))
    if model["type"] == "Unigram":
        ids = {text: token for token, (text, _) in enumerate(model["vocab"])}
        unknown = model.get("unk_id")
    else:
        ids = model["vocab"]
        unknown = ids.get(model.get("unk_token"))
    pieces = {token: decode(text) for text, token in ids.items()}
    for added in description.get("added_tokens", []):
        pieces[added["id"]] = added["content"].encode() if is_text(added) else b""
    if unknown is not None:
        pieces[unknown] = b""
    # UTF-8 has no 0xFF, and llguidance would take it for the mark of a special token.
    return {token: b"" if b"\xff" in piece else piece for token, piece in pieces.items()}


def is_text(added_token: dict[str, Any]) -> bool:
    """Added runs of whitespace are ordinary text. Any other added token may steer the model or a parser."""
    return not added_token["special"] and added_token["content"].isspace()


def steps(stage: dict[str, Any] | None) -> Iterator[dict[str, Any]]:
    """A normalizer, pre-tokenizer or decoder, and all that are nested in it."""
    if stage:
        yield stage
        for inner in stage.get("decoders") or stage.get("normalizers") or stage.get("pretokenizers") or []:
            yield from steps(inner)


def _piece_decoder(decoders: list[dict[str, Any]]) -> Callable[[str], bytes]:
    kinds = {decoder["type"] for decoder in decoders}
    if kinds - {"Sequence"} == {"ByteLevel"}:
        alphabet = _byte_level_alphabet()
        return lambda text: bytes(map(alphabet.__getitem__, text)) if alphabet.keys() >= set(text) else b""

    spaces = [decoder["replacement"] for decoder in decoders if decoder["type"] == "Metaspace"]
    spaces += [d["pattern"].get("String") for d in decoders if d["type"] == "Replace" and d["content"] == " "]
    if not spaces or None in spaces or kinds - _SENTENCEPIECE_DECODERS:
        found = ", ".join(sorted(kinds)) or "none"
        raise TokenizerError(f"the tokenizer's decoder ({found}) is neither byte-level nor SentencePiece")

    def decode(text: str) -> bytes:
        byte = _BYTE_TOKEN.fullmatch(text) if "ByteFallback" in kinds else None
        return bytes.fromhex(byte[1]) if byte else text.replace(spaces[0], " ").encode()

    return decode


def _byte_level_alphabet() -> dict[str, int]:
    """Printable bytes stand for themselves, and the others take the code points from 256 on."""
    printable = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
    others = [byte for byte in range(256) if byte not in printable]
    return {chr(byte): byte for byte in printable} | {chr(256 + rank): byte for rank, byte in enumerate(others)}
