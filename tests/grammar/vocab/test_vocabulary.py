import json
import pickle

import pytest
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from strictserve_grammar import Compiler, ConstraintError, TokenizerError, Vocabulary
from tests.grammar.support import (
    MODEL,
    accepts,
    allowed,
    decode_with_jumps,
    default_compiler,
    random_document,
    record,
    sentencepiece_tokenizer,
)
from tests.support.judge import fault

SCHEMA = record(name={"type": "string"}, city={"enum": ["Zürich", "晴れ", "晩"]}, age={"type": "integer"})
DOCUMENT = {"name": 'a "b"\n\x04 😀', "city": "晴れ", "age": -12}


def hub_tokenizer(name):
    return Tokenizer.from_file(hf_hub_download(name, "tokenizer.json"))


def check_masks_correctly(compiler):
    grammar = compiler.json_schema(SCHEMA)
    assert accepts(grammar, DOCUMENT, compiler)
    assert not accepts(grammar, DOCUMENT | {"city": "晴"}, compiler)
    decode_with_jumps(grammar, DOCUMENT, compiler)
    for seed in range(3):
        assert fault(SCHEMA, random_document(grammar, seed, 80, compiler)) is None
    fixed = compiler.json_schema(record(ok={"type": "boolean"}))
    assert decode_with_jumps(fixed, {"ok": True}, compiler)[0][0].startswith(b"{")
    assert random_document(fixed, 0, 30, compiler) in (b'{"ok": true}', b'{"ok": false}')


@pytest.mark.parametrize("name", [MODEL, "openai-community/gpt2"])
def test_byte_level(name):
    compiler = default_compiler() if name == MODEL else Compiler.from_pretrained(name)
    check_masks_correctly(compiler)
    text = json.dumps(DOCUMENT, ensure_ascii=False)
    assert compiler.vocabulary.encode(text.encode()) == hub_tokenizer(name).encode(text).ids


@pytest.mark.parametrize("layout", ["normalizer", "pre-tokenizer"])
def test_sentencepiece_with_byte_fallback_and_dummy_prefix(layout):
    tokenizer = sentencepiece_tokenizer(layout)
    vocabulary = Vocabulary.from_tokenizer(tokenizer, end_tokens=[2])
    assert vocabulary.token_bytes(tokenizer.token_to_id("<0xE6>")) == b"\xe6"
    assert vocabulary.encode(b" the cat") == tokenizer.encode("the cat").ids
    check_masks_correctly(Compiler(vocabulary))


def test_takes_a_transformers_tokenizer():
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast(tokenizer_object=hub_tokenizer(MODEL), eos_token="<|im_end|>")
    vocabulary = Vocabulary.from_tokenizer(tokenizer)
    assert vocabulary.end_tokens == (2,)
    assert vocabulary.pieces == default_compiler().vocabulary.pieces


def test_a_directory_gives_the_width_and_the_end_tokens(tmp_path):
    with pytest.raises(TokenizerError, match="no tokenizer"):
        Compiler.from_pretrained(str(tmp_path))
    sentencepiece_tokenizer("normalizer").save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text('{"text_config": {"vocab_size": 512}, "eos_token_id": 0}')
    (tmp_path / "generation_config.json").write_text('{"eos_token_id": [2, 1]}')
    vocabulary = Compiler.from_pretrained(str(tmp_path)).vocabulary
    assert (vocabulary.size, vocabulary.end_tokens) == (512, (2, 1))


@pytest.mark.parametrize(
    ("name", "cause"), [("google-t5/t5-small", "cannot write"), ("google-bert/bert-base-uncased", "WordPiece")]
)
def test_refuses_a_model_that_cannot_write_json(name, cause):
    with pytest.raises(TokenizerError, match=cause):
        Compiler.from_pretrained(name)


def test_refuses_what_cannot_be_masked():
    with pytest.raises(TokenizerError, match="cannot write"):
        Vocabulary.from_tokenizer(sentencepiece_tokenizer("normalizer", byte_fallback=False), end_tokens=[2])
    tokenizer = sentencepiece_tokenizer("normalizer")
    with pytest.raises(TokenizerError, match="no end token"):
        Vocabulary.from_tokenizer(tokenizer)
    with pytest.raises(TokenizerError, match="outside the vocabulary"):
        Vocabulary.from_tokenizer(tokenizer, end_tokens=[9999])
    with pytest.raises(TokenizerError, match="not backed"):
        Vocabulary.from_tokenizer(object())


@pytest.mark.parametrize("schema", [{"type": "string"}, {"enum": ["", "a"]}], ids=["llguidance", "xgrammar"])
def test_padding_and_control_tokens_are_never_allowed_and_any_end_token_ends(schema):
    tokenizer = sentencepiece_tokenizer("normalizer")
    tokenizer.add_tokens(["<tool_call>"])
    real = tokenizer.get_vocab_size()
    vocabulary = pickle.loads(pickle.dumps(Vocabulary.from_tokenizer(tokenizer, real + 45, [2, 1])))
    matcher = Compiler(vocabulary).json_schema(schema).matcher()
    (quote,) = vocabulary.encode(b'"')
    assert matcher.mask().shape == ((real + 45 + 31) // 32,)
    assert matcher.advance(quote)
    forbidden = {0, 1, 2, *range(real - 1, real + 45)}
    assert not allowed(matcher) & forbidden
    assert not any(matcher.advance(token) for token in [*forbidden, -1, 10**6])
    assert matcher.advance(quote)
    assert allowed(matcher) == {1, 2}
    for end in (1, 2):
        twin = matcher.copy()
        assert twin.advance(end) and twin.finished and allowed(twin) == {1, 2}


def test_control_text_in_a_schema_is_written_with_ordinary_tokens():
    for other in ({"type": "boolean"}, {"type": ["boolean", "integer"]}):
        schema = record(**{"<|im_end|>": {"const": "<|im_start|>"}, "b": other})
        written, _ = decode_with_jumps(
            default_compiler().json_schema(schema), {"<|im_end|>": "<|im_start|>", "b": True}
        )
        assert all(written[:-1])


@pytest.mark.parametrize("text", ["\U00040000", "\ud800"], ids=["no token for its first byte", "lone surrogate"])
def test_refuses_text_that_the_vocabulary_cannot_write(text):
    for schema in ({"const": text}, {"required": [text]}, {"properties": {text: True}}):
        with pytest.raises(ConstraintError, match="cannot write"):
            default_compiler().json_schema(schema)
