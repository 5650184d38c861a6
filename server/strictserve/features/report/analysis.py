"""What a report's worker does. Each step is a call of its own, so that one which overruns does not lose the others."""

import json
import pickle
import sys
import time
from collections.abc import Callable
from itertools import islice
from typing import Any

from strictserve.core import limits
from strictserve.core.constraints import VERBATIM
from strictserve.core.sloppy_schemas import as_meant
from strictserve.features.report.exactness import narrowings
from strictserve.features.report.forcing import forced_share
from strictserve.features.report.graph import to_mermaid
from strictserve.features.report.model import Finding, ScoredField
from strictserve.features.report.shapes import Shapes
from strictserve.features.report.typos import sloppy, typos
from strictserve.features.report.unbounded import unbounded
from strictserve.features.report.walk import Subschemas
from strictserve.features.scoring.fields import closed_fields
from strictserve.workers.compiling import served_grammar, shared_compiler
from strictserve_grammar import ConstraintError, Vocabulary
from strictserve_grammar.analysis import Program, SchemaIR

_MANY_SHAPES = 1000
_SPLIT = "Split the fields over several requests."

# The report's fields that a step fills, and its findings.
Result = tuple[dict[str, Any], list[Finding]]


class Analyst:
    def __init__(self, vocabulary: Vocabulary) -> None:
        self._compiler = shared_compiler(vocabulary)
        self._compile({"type": "object"})  # Set-up on first use is no part of a schema's time.

    def __call__(self, step: str, text: str, dumped: bytes | None = None) -> Any:
        schema, corrections = as_meant(json.loads(text))
        if step == "compile":
            return self._compile(schema)
        if step == "lint":
            subschemas = Subschemas(schema)
            return {}, [*sloppy(corrections), *typos(subschemas), *unbounded(subschemas)]
        assert dumped
        program: Program = pickle.loads(dumped)
        steps: dict[str, Callable[[], Result]] = {
            "exactness": lambda: _exactness(schema),
            "structure": lambda: _structure(schema, program.ir),
            "shortest": lambda: ({"min_tokens": self._compiler.load(dumped).min_tokens}, []),
            "forcing": lambda: (
                {"forced_share": forced_share(self._compiler.load(dumped), self._compiler.vocabulary)},
                [],
            ),
            "graph": lambda: ({"graph": to_mermaid(program.ir)}, []),
        }
        limit = sys.getrecursionlimit()  # Compiling keeps the usual one, so that it refuses what the server refuses.
        sys.setrecursionlimit(200_000 if step == "structure" else limit)
        try:
            return steps[step]()
        except ConstraintError as error:
            return {}, [Finding("warning", "not_measured", error.pointer, f"{error.cause}.", error.hint)]
        finally:
            sys.setrecursionlimit(limit)

    def _compile(self, schema: Any) -> tuple[bytes, float, int]:
        started = time.perf_counter()
        grammar = served_grammar(self._compiler, self._compiler.schema_ir(schema, spelling="any"))
        grammar.opening  # noqa: B018  The server works this out too, and it can refuse.
        milliseconds = round(1000 * (time.perf_counter() - started), 1)
        size = grammar.size
        if grammar.needs_sources:
            # A report has no source to quote from, so it measures verbatim strings as ordinary ones.
            ordinary = json.loads(json.dumps(schema), object_hook=_not_verbatim)
            grammar = served_grammar(self._compiler, self._compiler.schema_ir(ordinary, spelling="any"))
        # Both engines give the same masks, and xgrammar takes seconds to import.
        program = pickle.loads(grammar.dump())._replace(ebnf=None)
        return pickle.dumps(program), milliseconds, size


def _not_verbatim(subschema: dict[str, Any]) -> dict[str, Any]:
    return subschema | {VERBATIM: False} if subschema.get(VERBATIM) is True else subschema


def _exactness(schema: Any) -> Result:
    findings = list(dict.fromkeys(narrowings(schema)))
    is_narrowed = any(finding.code == "narrowed" for finding in findings)
    return {"enforcement": "narrowed" if is_narrowed else "exact"}, findings


def _structure(schema: Any, form: SchemaIR) -> Result:
    shapes, findings = Shapes(form), []
    if shapes.count > _MANY_SHAPES:
        message = f"Its optional fields and alternatives allow over {_MANY_SHAPES:,} shapes, so few keys can be forced."
        fix = "List the fields in `required`, and allow null for those that may have no value."
        findings.append(Finding("note", "many_shapes", "", message, fix))
    fields = list(islice(closed_fields(schema, form), limits.MAX_FIELDS + 1))
    scored = [ScoredField(field.pointer, len(field.candidates)) for field in fields[: limits.MAX_FIELDS]]
    sizes = [field.candidates for field in scored]
    for is_over, what in (
        (len(fields) > limits.MAX_FIELDS, f"{limits.MAX_FIELDS:,} closed fields"),
        (max(sizes, default=0) > limits.MAX_CANDIDATES, f"{limits.MAX_CANDIDATES:,} candidates in one field"),
        (sum(sizes) > limits.MAX_TOTAL_CANDIDATES, f"{limits.MAX_TOTAL_CANDIDATES:,} candidates in all"),
        (sum(field.characters for field in fields) > limits.MAX_CHARACTERS, f"{limits.MAX_CHARACTERS:,} characters"),
    ):
        if is_over:
            findings.append(Finding("note", "too_many_to_score", "", f"`score_fields` takes at most {what}.", _SPLIT))
    return {"shapes": shapes.count, "optional_fields": list(shapes.optional), "scored_fields": scored}, findings
