"""Our compiler and the two plain engines, set up alike: one tokenizer, one layout, open objects."""

import json
from collections.abc import Callable
from typing import Any

import xgrammar as xgr
from huggingface_hub import hf_hub_download
from llguidance import LLMatcher, LLTokenizer
from llguidance.numpy import fill_next_token_bitmask

from strictserve_grammar import Compiler, ConstraintError, Vocabulary
from tests.support.walks import Cursor, Row


class RefusedError(Exception):
    pass


# Takes a token budget, which the plain engines have no means to keep.
Start = Callable[[int | None], Cursor]
Compile = Callable[[Any], Start]


def strictserve(vocabulary: Vocabulary, row: Row, served: bool = False) -> Compile:
    """`served` compiles as the server does: objects are closed, and any spelling is taken."""
    compiler = Compiler(vocabulary, cache_bytes=0)

    def compile_schema(schema: Any) -> Start:
        try:
            grammar = compiler.json_schema(schema, not served, "any" if served else "fixed", fence=served)
        except ConstraintError as error:
            raise RefusedError(str(error)) from None
        grammar.matcher()  # Whatever is put off until the first matcher counts as compiling.

        def start(budget: int | None) -> Cursor:
            matcher = grammar.matcher(budget)
            return Cursor(lambda: matcher.fill(row), matcher.advance)

        return start

    compile_schema({"const": True})  # Loads xgrammar, or the tables of spellings.
    return compile_schema


def llguidance(model: str, vocabulary: Vocabulary, row: Row) -> Compile:
    path = hf_hub_download(model, "tokenizer.json")
    tokenizer = LLTokenizer(path, n_vocab=vocabulary.size, eos_token=list(vocabulary.end_tokens))
    layout: Any = {"item_separator": ", ", "key_separator": ": ", "whitespace_flexible": False}
    rows = row[None]

    def compile_schema(schema: Any) -> Start:
        source = LLMatcher.grammar_from_json_schema(json.dumps(_as_object(schema)), overrides=layout)
        first = LLMatcher(tokenizer, source, log_level=0)
        if first.is_error():
            raise RefusedError(first.get_error())

        def start(_budget: int | None) -> Cursor:
            matcher = first.deep_copy()
            return Cursor(lambda: fill_next_token_bitmask(matcher, rows), matcher.consume_token)

        return start

    return compile_schema


def xgrammar(vocabulary: Vocabulary, row: Row) -> Compile:
    info = xgr.TokenizerInfo(vocabulary.pieces, stop_token_ids=list(vocabulary.end_tokens))
    compiler = xgr.GrammarCompiler(info, max_threads=1, cache_limit_bytes=2**28)  # Its cache also shares rules.

    def compile_schema(schema: Any) -> Start:
        try:
            compiled = compiler.compile_json_schema(json.dumps(schema), any_whitespace=False, strict_mode=False)
        except RuntimeError as error:
            raise RefusedError(str(error)) from None

        def start(_budget: int | None) -> Cursor:
            matcher = xgr.GrammarMatcher(compiled)
            return Cursor(lambda: matcher.fill_next_token_bitmask(row), matcher.accept_token)

        return start

    return compile_schema


def _as_object(schema: Any) -> Any:
    return {"allOf": [schema]} if isinstance(schema, bool) else schema
