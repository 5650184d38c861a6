"""Compiles constraints for one vocabulary."""

import json
import pickle
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Literal, Self

from strictserve_grammar.backends.ebnf import to_ebnf
from strictserve_grammar.backends.lark import to_lark
from strictserve_grammar.base.errors import ConstraintError, TextError
from strictserve_grammar.cache import GrammarCache
from strictserve_grammar.frontends.rules.reader import ConstraintReader
from strictserve_grammar.frontends.schema import limits
from strictserve_grammar.frontends.schema.normalise import normalise
from strictserve_grammar.frontends.schema.parse import parse
from strictserve_grammar.frontends.schema.readers import Abilities
from strictserve_grammar.frontends.schema.references import declared_version
from strictserve_grammar.frontends.schema.shapes import ObjectOptions
from strictserve_grammar.grammar import Engines, Grammar, Program, RuleGrammar, RuleProgram, SchemaGrammar, embed
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.schema import ROOT, SchemaIR
from strictserve_grammar.matchers.matcher import Matcher
from strictserve_grammar.vocab.vocabulary import Vocabulary

Spelling = Literal["fixed", "any"]

_DEFAULT_CACHE_BYTES = 256 * 2**20
_ENCODER = json.JSONEncoder(separators=(",", ":"))


class Compiler:
    """Any number of threads may share it. `cache_bytes=0` keeps no grammar."""

    def __init__(self, vocabulary: Vocabulary, cache_bytes: int = _DEFAULT_CACHE_BYTES) -> None:
        if cache_bytes < 0:
            raise ValueError(f"cache_bytes must be 0 or more, not {cache_bytes}")
        self.vocabulary = vocabulary
        self._engines = Engines(vocabulary)
        self._abilities = Abilities(vocabulary.can_write, self._engines.llguidance.can_follow)
        self._cache = GrammarCache(cache_bytes)

    @classmethod
    def from_pretrained(cls, name: str, cache_bytes: int = _DEFAULT_CACHE_BYTES) -> Self:
        """For a model on the Hugging Face Hub or in a directory. Only its tokenizer and configuration are loaded."""
        return cls(Vocabulary.from_pretrained(name), cache_bytes)

    def json_schema(
        self,
        schema: dict[str, Any] | bool,
        open_objects: bool = False,
        spelling: Spelling = "fixed",
        *,
        fence: bool = False,
    ) -> Grammar:
        """Raises ConstraintError if the schema is invalid, unsatisfiable or cannot be enforced.

        `spelling="any"` allows every layout of `json.dumps`, escapes, exponents, and optional keys at any place.
        With it, `fence` lets the answer open with a code fence.
        """
        text, objects = _serialise(schema), ObjectOptions(bool(open_objects), _is_any(spelling, fence))
        source = f"json_schema {objects} {bool(fence)} {text}".encode()
        # Reading the text back leaves only JSON's own types, in a copy that the caller cannot change.
        return self._cache.get(source, lambda: self._link(self._compile(json.loads(text), objects, fence)))

    def regex(self, pattern: str) -> Grammar:
        """The whole answer matches the pattern."""
        return self.constraint("regex", pattern)

    def choice(self, values: list[str]) -> Grammar:
        """The answer is one of the values."""
        return self.constraint("choice", values)

    def cfg(self, text: str, dialect: Literal["gbnf", "lark"] | None = None) -> Grammar:
        """A context-free grammar. By default its dialect is told from its text."""
        if dialect not in ("gbnf", "lark", None):
            raise TextError(f"There is no dialect named {dialect!r}", hint="Use gbnf or lark.")
        return self.constraint(dialect or "grammar", text)

    def template(self, text: str, slots: dict[str, dict[str, Any]], spelling: Spelling = "fixed") -> Grammar:
        """Fixed text in which each `{name}` is filled as its slot says: `regex`, `choice` or `json`."""
        return self.constraint("template", {"text": text, "slots": slots}, spelling)

    def shell(self, policy: dict[str, Any]) -> Grammar:
        """A command line that the policy allows."""
        return self.constraint("shell", policy)

    def structural_tag(self, spec: dict[str, Any], spelling: Spelling = "fixed") -> Grammar:
        """`{"type": "structural_tag", "format": ...}`, or the older `{"structures": ..., "triggers": ...}`."""
        return self.constraint("structural_tag", spec, spelling)

    def constraint(self, kind: str, value: Any, spelling: Spelling = "fixed", *, fence: bool = False) -> Grammar:
        """Any of the above by its name, with its arguments as one JSON value. `cfg` is `gbnf`, `lark` or `grammar`."""
        if kind == "json_schema":
            return self.json_schema(value, spelling=spelling, fence=fence)
        text, objects = _serialise(value, "constraint"), ObjectOptions(any_spelling=_is_any(spelling))
        source = f"constraint {kind!r} {objects} {text}".encode()
        return self._cache.get(source, lambda: self._read(kind, json.loads(text), objects))

    def load(self, data: bytes, warm_up: bool = True) -> Grammar:
        """Takes what `Grammar.dump` gave. It is a pickle, so it must come from a process that you trust."""
        grammar = self._cache.get(b"load " + data, lambda: self._link(pickle.loads(data)))
        if warm_up:
            grammar.warm_up()
        return grammar

    def admits(
        self, data: bytes, tokens: list[int], max_tokens: int | None = None, sources: tuple[str, ...] = ()
    ) -> bool:
        """Whether an answer under a dumped grammar can start with these tokens."""
        return self.matcher_after(data, tokens, max_tokens, sources) is not None

    def matcher_after(
        self, data: bytes, tokens: list[int], max_tokens: int | None = None, sources: tuple[str, ...] = ()
    ) -> Matcher | None:
        """A matcher that has taken the tokens, or None if it refuses one. Unlike `load`, it needs no xgrammar."""
        grammar = self.load(data, warm_up=False)
        grammar = grammar.with_sources(sources, max_tokens is not None) if grammar.needs_sources else grammar
        matcher = grammar.lone_matcher(max_tokens)
        return matcher if all(map(matcher.advance, tokens)) else None

    def schema_ir(
        self, schema: dict[str, Any] | bool, open_objects: bool = False, spelling: Spelling = "fixed"
    ) -> SchemaIR:
        """For the server's field scoring, which narrows the IR before it compiles it."""
        return self._ir(json.loads(_serialise(schema)), ObjectOptions(open_objects, _is_any(spelling)))

    def from_schema_ir(self, ir: SchemaIR, spelling: Spelling = "fixed", *, fence: bool = False) -> Grammar:
        with _refusing_hard_schemas():
            return self._link(_program(ir, _is_any(spelling, fence), fence))

    def _link(self, program: Program | RuleProgram) -> Grammar:
        if isinstance(program, RuleProgram):
            return RuleGrammar(program, self._engines)
        return SchemaGrammar(program, self._engines)

    def _read(self, kind: str, value: Any, objects: ObjectOptions) -> Grammar:
        programs: list[Program] = []
        schemas = []

        def add_schema(schema: Any) -> None:
            programs.append(self._compile(schema, objects))
            schemas.append(embed(len(programs) - 1, programs[-1], self._engines))

        reader = ConstraintReader(self.vocabulary, add_schema, lambda schema: self._ir(schema, objects))
        try:
            rules = reader.builder.finish(reader.read(kind, value))
            grammar = RuleGrammar(RuleProgram(rules, tuple(programs)), self._engines, schemas)
        except (RecursionError, OverflowError):
            raise TextError("The constraint is nested too deeply", hint="Flatten it.") from None
        except ScalarError as error:
            raise TextError(f"A pattern is too complex to follow: {error}", hint="Simplify it.") from None
        grammar.lone_matcher().mask()  # A grammar that is too costly from its first token is refused now.
        return grammar

    def _compile(self, schema: Any, objects: ObjectOptions, fence: bool = False) -> Program:
        """Takes a schema or its IR."""
        ir = schema if isinstance(schema, tuple) else self._ir(schema, objects)
        with _refusing_hard_schemas():
            return _program(ir, objects.any_spelling, fence)

    def _ir(self, schema: Any, objects: ObjectOptions) -> SchemaIR:
        with _refusing_hard_schemas():
            return normalise(parse(schema, self._abilities), objects, declared_version(schema))


def _program(ir: SchemaIR, any_spelling: bool, fence: bool) -> Program:
    # A number in a fence would need a newline to end it.
    return Program(ir, to_lark(ir), None if any_spelling else to_ebnf(ir), any_spelling, fence and not ir[ROOT].numbers)


def _is_any(spelling: Spelling, fence: bool = False) -> bool:
    if spelling not in ("fixed", "any"):
        raise ValueError(f'spelling must be "fixed" or "any", not {spelling!r}')
    if fence and spelling == "fixed":
        raise ValueError('fence needs spelling="any"')
    return spelling == "any"


@contextmanager
def _refusing_hard_schemas() -> Iterator[None]:
    try:
        yield
    except RecursionError:
        raise _too_deep() from None
    except ScalarError as error:
        raise ConstraintError(f"A value cannot be enforced: {error}", hint="Simplify its keywords.") from None


def _serialise(value: Any, noun: str = "schema") -> str:
    refusal = ConstraintError if noun == "schema" else TextError
    try:
        text = _ENCODER.encode(value)
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        raise refusal(f"The {noun} is not JSON: {error}", hint="Pass what json.loads would give.") from None
    if len(text) > limits.SCHEMA_BYTES:
        raise refusal(f"The {noun} is larger than {limits.SCHEMA_BYTES:,} bytes", hint="Split the request.")
    return text


def _too_deep() -> ConstraintError:
    return ConstraintError("The schema's values or references are nested too deeply", hint="Flatten it.")
