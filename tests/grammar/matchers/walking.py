"""A small vocabulary whose tokens cross every boundary of JSON, and ways to drive a matcher over it."""

import json
from functools import cache

import numpy as np
from jsonschema import Draft202012Validator
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

from strictserve_grammar import Compiler
from strictserve_grammar.vocab.vocabulary import Vocabulary

WORDS = [
    *("ab", "ba", "aa", "abc", "red", "green", "name", "true", "false", "null", "é", "晴", "10", "00", "1.0", ".0"),
    *('{"', '":', '",', '"}', '"]', '["', ' "', '""', ' ""', "[]", "{}", "]}", "},", "],", "[[", "]]", "}}", '"},'),
    *('a"', '"a', '"a"', 'a":', ' "a', 'b",', '\\"', "\\\\", "\\n", '\\""', " 1", " 0,", "1]", " true", " {", " ["),
    *(", ", ": ", '", "', '": "', ', "a"', ', "a": 1', '"a", "a"', "1, 1", '}, {"', '{"a": 1, "a"', "[0, 0.0]"),
    *("\n ", "\n  ", "\n\t", "{\n", "[\n ", ",\n", '",\n  "', '"\n', "\n}", "}\n", "\n ]", '","', '":"', '":[', ",1"),
    *("\\u", "\\u00", "\\ud83d", "\\ude00", "e9", "E9", "e9a", '9"', '61",', "\\/", "/a", '"\\', "\\u0061", "```"),
]


@cache
def compiler():
    spell = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    pieces = sorted(pre_tokenizers.ByteLevel.alphabet()) + [spell.pre_tokenize_str(word)[0][0] for word in WORDS]
    tokenizer = Tokenizer(models.BPE({piece: token for token, piece in enumerate(pieces)}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = spell, decoders.ByteLevel()
    tokenizer.add_special_tokens(["<end>"])
    return Compiler(Vocabulary.from_tokenizer(tokenizer, end_tokens=[len(pieces)]))


def pieces():
    return compiler().vocabulary.pieces


def allowed(matcher):
    return np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")).tolist()


def allowed_texts(matcher):
    return {pieces()[token].decode(errors="replace") for token in allowed(matcher)}


def after(schema, text, max_tokens=None, open_objects=True):
    """The matcher after this text, given a byte at a time; None if it is refused."""
    matcher = compiler().json_schema(schema, open_objects).matcher(max_tokens)
    return matcher if all(matcher.advance(pieces().index(bytes([byte]))) for byte in text.encode()) else None


def takes(schema, text):
    matcher = after(schema, text)
    return matcher is not None and "" in allowed_texts(matcher)


def walk(matcher, random, longest, jump=False):
    """Random tokens, mostly those that invite repeats. Returns them without the end token; None if they run on."""
    tokens = []
    while len(tokens) <= longest:
        options = allowed(matcher)
        assert options, text_of(tokens)
        refused = random.randrange(len(pieces()))
        assert refused in options or not matcher.advance(refused), (text_of(tokens), pieces()[refused])
        favoured = [token for token in options if token >= 256 or pieces()[token] in b'ab01",]}']
        chosen = random.choice(favoured if favoured and random.random() < 0.9 else options)
        for token in (jump and matcher.forced_tokens()) or [chosen]:
            assert matcher.advance(token), (text_of(tokens), pieces()[token])
            if matcher.finished:
                return tokens
            tokens.append(token)
    return None


def text_of(tokens):
    return b"".join(pieces()[token] for token in tokens)


def check(schema, tokens):
    def without_repeats(pairs):
        assert len(dict(pairs)) == len(pairs), text_of(tokens)
        return dict(pairs)

    document = json.loads(text_of(tokens), object_pairs_hook=without_repeats)
    Draft202012Validator(schema, format_checker=Draft202012Validator.FORMAT_CHECKER).validate(document)
