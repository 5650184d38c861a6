"""Times a batch of warm masks at a GPU's batch size and vocabulary, beside llguidance's own batch fill.

Every request writes other text, and stands at another place in it. All times are processor time.
"""

import argparse
import json
import random
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from llguidance import LLExecutor, LLMatcher, LLTokenizer, TokenizerWrapper
from llguidance.numpy import fill_next_token_bitmask_par

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import read_tool_config
from strictserve.chat.tools.formats import HERMES
from strictserve.core.generation import GrammarEnding
from strictserve.engine.environment import prepare_environment
from strictserve.workers.compiling import SchemaCompiler
from strictserve_grammar import Compiler, Vocabulary
from strictserve_grammar.analysis import mask_words
from strictserve_grammar.backends.llguidance import Tokens
from tests.support.calls import closed, tool
from tests.support.large_vocabulary import write_model

_STRING = {"type": "string"}
_ITEM = closed(name={"type": "string", "maxLength": 60}, quantity={"type": "integer"}, gift={"type": "boolean"})
_ORDER = closed(
    customer=_STRING, speed={"enum": ["standard", "express"]}, items={"type": "array", "items": _ITEM}, note=_STRING
)
_DRAFT_TOKENS = 6


class Writer:
    """Random words of the vocabulary, so that no two answers are alike."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary, self._dice = vocabulary, random.Random(0)
        self._words = [piece[1:].decode() for piece in vocabulary.pieces if piece[:1] == b" " and piece[1:].isalpha()]

    def prose(self, words: int) -> str:
        return " ".join(self._dice.choices(self._words, k=words))

    def order(self) -> str:
        dice = self._dice
        items = [
            {"name": self.prose(3)[:60], "quantity": dice.randint(1, 500), "gift": dice.random() < 0.5}
            for _ in range(dice.randint(1, 3))
        ]
        speed = dice.choice(["standard", "express"])
        return json.dumps({"customer": self.prose(2), "speed": speed, "items": items, "note": self.prose(20)})

    def thought_and_call(self) -> str:
        call = HERMES.opening + HERMES.head_of("order") + self.order() + HERMES.tail
        return f"{self.prose(50)}.{THINK.end}{THINK.gap}{self.prose(8)}.\n{call}"

    def tokens(self, text: str) -> list[int]:
        tokens = []
        for number, part in enumerate(self._vocabulary.split_at_markers(text)):
            tokens += [self._vocabulary.markers[part]] if number % 2 else self._vocabulary.encode(part.encode())
        return tokens


class Ours:
    """Through the class that the scheduler drives, with the grammar that the server compiles."""

    def __init__(self, compiler: Compiler, grammar: bytes, budget: int | None = None) -> None:
        self._compiler, self._ending = compiler, GrammarEnding(grammar, budget=budget)

    def start(self) -> Any:
        from strictserve.engine.scheduler.grammar import VllmGrammar

        return VllmGrammar.start(self._compiler, self._ending, _DRAFT_TOKENS)

    def fill(self, grammars: list[Any], masks: Any) -> None:
        for grammar, row in zip(grammars, masks, strict=True):
            grammar.fill(row)

    def validate(self, grammar: Any, tokens: list[int]) -> int:
        return len(grammar.validate_tokens(tokens))

    def advance(self, grammar: Any, token: int) -> bool:
        return bool(grammar.accept_tokens("", [token]))


class Llguidance:
    """With its own schema compiler, slices and threads. Its matchers share one warm lexer."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        tokenizer = LLTokenizer(TokenizerWrapper(Tokens(vocabulary)), eos_token=list(vocabulary.end_tokens))
        self.start = LLMatcher(tokenizer, LLMatcher.grammar_from_json_schema(_ORDER)).deep_copy
        self.validate, self.advance = LLMatcher.validate_tokens, LLMatcher.consume_token
        self._executor = LLExecutor()

    def fill(self, matchers: list[Any], masks: Any) -> None:
        fill_next_token_bitmask_par(self._executor, [(each, row) for row, each in enumerate(matchers)], masks)


def measure(engine: Any, answer: Callable[[], list[int]], masks: Any, steps: int) -> list[float]:
    """Seconds for one step's masks, for validating a draft of each, and for accepting a token of each."""
    dice = random.Random(0)

    def request(is_under_way: bool) -> tuple[Any, list[int]]:
        matcher, tokens = engine.start(), answer()
        done = dice.randrange(len(tokens)) * is_under_way
        assert all(engine.advance(matcher, token) for token in tokens[:done])
        return matcher, tokens[done:]

    batch, seconds = [request(True) for _ in masks], np.zeros((2 * steps, 3))
    for step in range(2 * steps):
        matchers, clock = [matcher for matcher, _ in batch], [time.process_time()]
        engine.fill(matchers, masks)
        clock.append(time.process_time())
        valid = [engine.validate(matcher, tokens[:_DRAFT_TOKENS]) for matcher, tokens in batch]
        clock.append(time.process_time())
        accepted = [engine.advance(matcher, tokens[0]) for matcher, tokens in batch]
        seconds[step] = np.diff([*clock, time.process_time()])
        assert all(accepted) and valid == [min(len(tokens), _DRAFT_TOKENS) for _, tokens in batch]
        assert all(row[tokens[0] >> 5] >> (tokens[0] & 31) & 1 for row, (_, tokens) in zip(masks, batch, strict=True))
        batch = [(matcher, tokens[1:]) if tokens[1:] else request(False) for matcher, tokens in batch]
    return list(seconds[steps:].mean(axis=0))  # The first half warms up.


def first_use_seconds(compiler: Compiler, tokens: list[int]) -> float:
    """For each mask under a regex whose every state is new."""
    matcher, started = compiler.regex(r"[^\n]{1,200}").matcher(), time.process_time()
    for token in tokens:
        matcher.mask()
        assert matcher.advance(token)
    return (time.process_time() - started) / len(tokens)


def report(model: str, options: argparse.Namespace) -> None:
    compiler = Compiler.from_pretrained(model)
    vocabulary, served = compiler.vocabulary, SchemaCompiler(compiler.vocabulary)
    tools = [tool("order", _ORDER), tool("search", closed(query=_STRING)), tool("cancel", closed(id=_STRING))]
    tool_config = read_tool_config(tools, "auto", True)
    assert tool_config
    calling = Calling(tool_config, HERMES)
    tag = OutputFormat(None, calling, Thinking(THINK, is_open=True)).constraint
    assert tag
    schema, thinking = served(json.dumps(_ORDER), False).grammar, served(tag.schema, False, tag.kind).grammar
    writer, masks = Writer(vocabulary), np.zeros((options.batch, mask_words(vocabulary.size)), np.int32)
    rows: dict[str, tuple[Any, Callable[[], str]]] = {
        "llguidance, a schema": (Llguidance(vocabulary), writer.order),
        "A schema": (Ours(compiler, schema), writer.order),
        "Thinking with tools": (Ours(compiler, thinking), writer.thought_and_call),
    }
    if options.closing:
        rows["A schema, `close_on_limit`"] = Ours(compiler, schema, 100_000), writer.order
        rows["Thinking with tools, `close_on_limit`"] = Ours(compiler, thinking, 100_000), writer.thought_and_call
    heads = f"{options.batch} masks, ms | Validating {_DRAFT_TOKENS} tokens, µs | Accepting one, µs"
    print(f"\n| {vocabulary.size:,} tokens | {heads} |")
    print("|---|---|---|---|")
    fills = []
    for name, (engine, write) in rows.items():
        fill, *each = measure(engine, lambda: writer.tokens(write()), masks, options.steps)  # noqa: B023
        fills.append(fill)
        print(
            f"| {name} | {fill * 1e3:.1f} |",
            *(f"{seconds / options.batch * 1e6:.1f} |" for seconds in each),
            flush=True,
        )
    print(f"A schema over llguidance: {fills[1] / fills[0]:.2f}x. Thinking over a schema: {fills[2] / fills[1]:.2f}x.")
    first_use = first_use_seconds(compiler, writer.tokens(writer.prose(40)[:200]))
    print(f"A mask for `[^\\n]{{1,200}}` at first use: {first_use * 1e3:.1f} ms.")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="*", help="folders or names with a tokenizer (default: two generated ones)")
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--closing", action="store_true", help="also time requests with a token budget")
    options = parser.parse_args()
    prepare_environment()
    for model in options.models:
        report(model, options)
    for size in () if options.models else (151_936, 202_048):
        with tempfile.TemporaryDirectory() as folder:
            write_model(Path(folder), size)
            report(folder, options)


if __name__ == "__main__":
    main()
