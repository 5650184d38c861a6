"""A tokenizer, reduced to what masking needs."""

import json
import re
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import Any, Self

from tokenizers import Tokenizer

from strictserve_grammar.base.errors import TokenizerError
from strictserve_grammar.vocab.conversion import as_backend, byte_level_alphabet
from strictserve_grammar.vocab.token_index import TokenIndex

# Printable ASCII, and UTF-8 up to plane 3. JSON escapes the control bytes, and the higher planes hold no script.
_NEEDED_BYTES = (*range(0x20, 0x7F), *range(0x80, 0xC0), *range(0xC2, 0xF1))
_BYTE_TOKEN = re.compile(r"<0x([0-9A-Fa-f]{2})>")
_SENTENCEPIECE_DECODERS = {"Sequence", "Metaspace", "Replace", "ByteFallback", "Fuse", "Strip"}


class Vocabulary:
    """The bytes of each token, and the tokens that end a document. Prepare it once; it can be pickled."""

    def __init__(self, tokenizer_json: str, size: int | None, end_tokens: Iterable[int]) -> None:
        description = json.loads(tokenizer_json)
        pieces = read_pieces(description)
        self.size = max(pieces) + 1 if size is None else size
        self.end_tokens = tuple(dict.fromkeys(end_tokens))
        self.pieces = [b"" if token in self.end_tokens else pieces.get(token, b"") for token in range(self.size)]
        self.lone_bytes = frozenset(piece[0] for piece in self.pieces if len(piece) == 1)
        self.markers: dict[str, int] = {
            added["content"]: added["id"]
            for added in description.get("added_tokens", [])
            if added["content"] and not is_text(added) and added["id"] < self.size
            if added["id"] not in self.end_tokens
        }
        """The added and special tokens that a structural tag can ask for, by name."""
        self._marker_names = {token: name.encode() for name, token in self.markers.items()}
        self._encoder_json = _plain_text_encoder(description)
        self._check()

    @classmethod
    def from_tokenizer(
        cls, hf_tokenizer: Any, size: int | None = None, end_tokens: Iterable[int] | None = None
    ) -> Self:
        """`size` is the width of the model's logits. `end_tokens` defaults to the tokenizer's own end token."""
        backend = as_backend(hf_tokenizer)
        if end_tokens is None:
            own = getattr(hf_tokenizer, "eos_token_id", None)
            end_tokens = [] if own is None else [own]
        return cls(backend.to_str(), size, end_tokens)

    @classmethod
    def from_pretrained(cls, name: str) -> Self:
        """For a model on the Hugging Face Hub or in a directory. Only its tokenizer and configuration are loaded."""
        from strictserve_grammar.vocab.pretrained import read_model  # Compile workers do without the Hub's client.

        return cls(*read_model(name))

    def token_bytes(self, token: int) -> bytes:
        """What the token adds to the text: nothing, if it is special or padding."""
        return self.pieces[token] if 0 <= token < self.size else b""

    def text_bytes(self, token: int) -> bytes:
        """As `token_bytes`, but a marker adds its name."""
        return self.token_bytes(token) or self._marker_names.get(token, b"")

    def split_at_markers(self, text: str) -> list[str]:
        """Ordinary text at the even indexes, and the names of markers at the odd ones."""
        names = sorted((name for name in self.markers if name in text), key=len, reverse=True)
        return re.split(f"({'|'.join(map(re.escape, names))})", text) if names else [text]

    def can_write(self, text: str) -> bool:
        """Whether some run of tokens writes this text, once JSON has escaped its control characters."""
        try:
            return all(byte < 0x20 or byte in self.lone_bytes for byte in text.encode())
        except UnicodeEncodeError:
            return False

    def encode(self, text: bytes) -> list[int]:
        """Ordinary tokens that write exactly these bytes: the tokenizer's own choice, wherever that does."""
        try:
            whole = text.decode()
        except UnicodeDecodeError as error:
            if error.start:
                return self.encode(text[: error.start]) + self.encode(text[error.start :])
            return self._longest_first(text[: error.end]) + self.encode(text[error.end :])
        tokens = self._encoder.encode(whole, add_special_tokens=False).ids
        pieces = [self.token_bytes(token) for token in tokens]
        return tokens if all(pieces) and b"".join(pieces) == text else self._longest_first(text)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("_encoder", "index")}

    @cached_property
    def _encoder(self) -> Tokenizer:
        return Tokenizer.from_str(self._encoder_json)

    @cached_property
    def index(self) -> TokenIndex:
        return TokenIndex(self.pieces, self.end_tokens)

    def _longest_first(self, text: bytes) -> list[int]:
        """Stops at a byte that no token writes."""
        tokens, start = [], 0
        while start < len(text):
            candidates = (text[start : start + length] for length in range(32, 0, -1))
            piece = next((piece for piece in candidates if piece in self.index.by_piece), None)
            if piece is None:
                break
            tokens.append(self.index.by_piece[piece][-1])
            start += len(piece)
        return tokens

    def _check(self) -> None:
        missing = [byte for byte in _NEEDED_BYTES if byte not in self.lone_bytes]
        if missing:
            shown = ", ".join(repr(bytes([byte]))[1:] for byte in missing[:8])
            raise TokenizerError(f"the tokenizer cannot write {len(missing)} bytes that JSON needs, such as {shown}")
        if not self.end_tokens:
            raise TokenizerError("the tokenizer has no end token, so no document could end")
        for token in self.end_tokens:
            if not 0 <= token < self.size:
                raise TokenizerError(f"the end token {token} is outside the vocabulary of {self.size}")


def _plain_text_encoder(description: dict[str, Any]) -> str:
    """The tokenizer for text in the middle of an answer: no control tokens, and no space put in front."""
    for step in steps(description.get("pre_tokenizer")):
        if step["type"] == "Metaspace":
            step.pop("add_prefix_space", None)
            step["prepend_scheme"] = "never"
        elif step["type"] == "ByteLevel":
            step["add_prefix_space"] = False
    replacements = [step for step in steps(description.get("normalizer")) if step["type"] == "Replace"]
    overrides = {
        "normalizer": {"type": "Sequence", "normalizers": replacements},
        "added_tokens": [added for added in description.get("added_tokens", []) if is_text(added)],
        "post_processor": None,
        "padding": None,
        "truncation": None,
    }
    return json.dumps(description | overrides)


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
        alphabet = byte_level_alphabet()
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
