"""Repairs an original under a JSON Schema."""

import json
import pickle
from functools import lru_cache

from strictserve.core.generation import GrammarEnding
from strictserve.features.upstream.repair import prose
from strictserve.features.upstream.repair.changes import Change
from strictserve.features.upstream.repair.documents import (
    Found,
    best_document,
    containers,
    has_answer,
    inner_containers,
)
from strictserve.features.upstream.repair.fits import Fit
from strictserve.features.upstream.repair.fitting import Fitter
from strictserve.features.upstream.repair.gaps import Gap, gaps_in
from strictserve.features.upstream.repair.outcomes import NoRoom, Repair, Room, Task
from strictserve.features.upstream.repair.values import Numeral, readable, spell
from strictserve.validation.schemas import rejected_strings, schema_problem
from strictserve_grammar import Compiler, ConstraintError
from strictserve_grammar.analysis import SchemaIR

_MAX_CANDIDATES_CHECKED = 32


class JsonRepairer:
    def __init__(self, compiler: Compiler) -> None:
        self._compiler = compiler
        self._form = lru_cache(maxsize=8)(self._open_form)

    def repair(self, schema: str, text: str, is_cut: bool, room: Room, may_refuse: bool, wary: bool) -> Repair:
        """A wary repair gives up the few values that the form cannot vouch for."""
        form = self._form(schema)
        fitter = Fitter(form, None if wary else _rejected(schema, text, is_cut))
        found, fit = best_document(text, is_cut, fitter)
        is_answered = has_answer(found, fit)
        around = f"{text[: found.start]}\n{text[found.end :]}" if found and is_answered else text
        if may_refuse and prose.is_refusal(around[prose.after_thinking(around) :], is_answered):
            raise prose.Refusal(text)

        # The validator has the last word: under `not` and `oneOf`, it takes documents that the form does not.
        unfitted = [] if found or is_answered else containers(text, is_cut)[:_MAX_CANDIDATES_CHECKED]
        for candidate in [found] if found else [each for each in unfitted if isinstance(each.value, dict)]:
            if (answer := _as_it_is(schema, text, candidate)) is not None:
                return Repair(candidate.changes(text) or [Change("reformatted")], answer)

        changes = [*(found.changes(text) if found else ()), *fit.all_changes()] or [Change("reformatted")]
        if fit.is_whole:
            return Repair(changes, spell(fit.value()))
        gaps = list(gaps_in(fit))
        return Repair(changes, None, [self._task(gap, form, room) for gap in gaps], pickle.dumps((fit, gaps)))

    def _task(self, gap: Gap, form: SchemaIR, room: Room) -> Task:
        if (narrowed := gap.form(form)) is None:
            raise ConstraintError("No document keeps the upstream's values")
        grammar = self._compiler.from_schema_ir(narrowed)
        if grammar.min_tokens > room.most:
            raise NoRoom(grammar.min_tokens)
        budget = min(grammar.min_tokens + room.free, room.most)
        return Task(GrammarEnding(grammar.dump(), tuple(grammar.tightest_opening), budget), gap.wrong_values())

    def _open_form(self, schema: str) -> SchemaIR:
        """Open, since an unlisted key that the schema allows is a valid value too."""
        try:
            return self._compiler.schema_ir(json.loads(schema), open_objects=True)
        except ConstraintError:
            return self._compiler.schema_ir(json.loads(schema))


def assemble(sketch: bytes, texts: list[str]) -> str:
    fit: Fit
    fit, gaps = pickle.loads(sketch)
    for gap, text in zip(gaps, texts, strict=True):
        gap.fill(json.loads(text, parse_float=Numeral))
    return spell(fit.value())


def _as_it_is(schema: str, text: str, found: Found) -> str | None:
    if schema_problem(schema, part := text[found.start : found.end]) is None:
        return part
    spelled = spell(found.value)
    is_sound = spelled == spell(readable(found.value)) and spelled == spelled.encode(errors="replace").decode()
    return spelled if is_sound and schema_problem(schema, spelled) is None else None


def _rejected(schema: str, text: str, is_cut: bool) -> set[str] | None:
    if '"pattern"' not in schema and '"format"' not in schema:
        return set()
    try:
        found = containers(text, is_cut)[:_MAX_CANDIDATES_CHECKED] + inner_containers(text, is_cut)[1:4]
        return set().union(*(rejected_strings(schema, readable(each.value)) for each in found))
    except UnicodeEncodeError:  # Half of a surrogate pair.
        return None
