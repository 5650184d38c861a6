"""Compiles constraints for one vocabulary."""

import json
import pickle
from typing import Any, Self

from strictserve_grammar.cache import GrammarCache
from strictserve_grammar.engines.ebnf import to_ebnf
from strictserve_grammar.engines.lark import to_lark
from strictserve_grammar.errors import ConstraintError
from strictserve_grammar.grammar import Engines, Grammar, Program
from strictserve_grammar.scalars import ScalarError
from strictserve_grammar.schema import limits
from strictserve_grammar.schema.abilities import Abilities
from strictserve_grammar.schema.normalise import normalise
from strictserve_grammar.schema.parse import parse
from strictserve_grammar.vocabulary import Vocabulary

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
        from strictserve_grammar.pretrained import load_vocabulary  # Compile workers do without the Hub's client.

        return cls(load_vocabulary(name), cache_bytes)

    def json_schema(self, schema: dict[str, Any] | bool, open_objects: bool = False) -> Grammar:
        """Raises ConstraintError if the schema is invalid, unsatisfiable or cannot be enforced."""
        text = _serialise(schema)
        source = f"json_schema {bool(open_objects)} {text}".encode()
        # Reading the text back leaves only JSON's own types, in a copy that the caller cannot change.
        return self._cache.get(source, lambda: Grammar(self._compile(json.loads(text), open_objects), self._engines))

    def load(self, data: bytes) -> Grammar:
        """Takes what `Grammar.dump` gave. It is a pickle, so it must come from a process that you trust."""
        grammar = self._cache.get(b"load " + data, lambda: Grammar(pickle.loads(data), self._engines))
        grammar.matcher()  # Starts the engine here, not in the thread that decodes.
        return grammar

    def _compile(self, schema: Any, open_objects: bool) -> Program:
        try:
            form = normalise(parse(schema, self._abilities), open_objects)
            return Program(form, to_lark(form), to_ebnf(form))
        except RecursionError:
            raise _too_deep() from None
        except ScalarError as error:
            raise ConstraintError(f"A value cannot be enforced: {error}", way_out="Simplify its keywords.") from None


def _serialise(schema: Any) -> str:
    try:
        text = _ENCODER.encode(schema)
    except RecursionError:
        raise _too_deep() from None
    except (TypeError, ValueError) as error:
        raise ConstraintError(f"The schema is not JSON: {error}", way_out="Pass what json.loads would give.") from None
    if len(text) > limits.SCHEMA_BYTES:
        raise ConstraintError(f"The schema is larger than {limits.SCHEMA_BYTES:,} bytes", way_out="Split the request.")
    return text


def _too_deep() -> ConstraintError:
    return ConstraintError("The schema's values or references are nested too deeply", way_out="Flatten it.")
