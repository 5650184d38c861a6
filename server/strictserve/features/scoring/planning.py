"""What a scoring worker does: the steps whose cost a caller's schema decides."""

import json
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice
from typing import Any

from strictserve.core.limits import MAX_CANDIDATES, MAX_CHARACTERS, MAX_FIELDS, MAX_RANGE, MAX_TOTAL_CANDIDATES
from strictserve.features.scoring.combination import Logprobs, narrowed
from strictserve.features.scoring.fields import Field, closed_fields
from strictserve.features.scoring.values import as_text, constants_of
from strictserve.workers.compiling import Compiled, served_grammar, shared_compiler
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import ROOT


class Unscorable(Exception):
    """The arguments are a message and an error code."""


@dataclass(frozen=True)
class Rest:
    """What is left to do once the scored values are fixed."""

    answer: str | None = None
    """The whole document, if they leave nothing open."""
    compiled: Compiled | None = None


class Planner:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary)
        self._form = lru_cache(maxsize=4)(lambda schema: self._compiler.schema_ir(json.loads(schema), spelling="any"))

    def __call__(self, step: str, *arguments: Any) -> Any:
        return getattr(self, step)(*arguments)

    def fields(self, schema: str) -> list[Field]:
        fields = list(islice(closed_fields(json.loads(schema), self._form(schema)), MAX_FIELDS + 1))
        if not fields:
            raise Unscorable(
                "The schema has nothing to score: no field is an enum, a boolean, a constant or a range of at most "
                f"{MAX_RANGE} integers. Fields inside arrays are not scored.",
                "nothing_to_score",
            )
        if len(fields) > MAX_FIELDS:
            raise Unscorable(f"The schema has more than {MAX_FIELDS} fields to score.", "too_many_fields")
        for field in fields:
            if len(field.candidates) > MAX_CANDIDATES:
                count = f"{len(field.candidates)} candidates, and at most {MAX_CANDIDATES}"
                raise Unscorable(f"The field {field.pointer} has {count} can be scored.", "too_many_candidates")
        if (total := sum(len(field.candidates) for field in fields)) > MAX_TOTAL_CANDIDATES:
            count = f"{total} candidates in all, and at most {MAX_TOTAL_CANDIDATES}"
            raise Unscorable(f"The fields have {count} can be scored.", "too_many_candidates")
        if (total := sum(field.characters for field in fields)) > MAX_CHARACTERS:
            count = f"{total} characters with their fields' names, and at most {MAX_CHARACTERS}"
            raise Unscorable(f"The candidates have {count} can be scored.", "too_many_candidates")
        return fields

    def rest(self, schema: str, logprobs: Logprobs, closing: bool, wants_grammar: bool) -> Rest:
        form = narrowed(self._form(schema), logprobs)
        documents = constants_of(form, ROOT)
        if documents and len(documents) == 1 and not wants_grammar:
            return Rest(answer=as_text(documents[0]))
        return Rest(compiled=Compiled.of(served_grammar(self._compiler, form), closing))
