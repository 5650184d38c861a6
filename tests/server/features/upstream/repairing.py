"""Runs a repair worker in this process. Where the model would write, a seeded walk through the masks does."""

import json
import random
from functools import cache

import numpy as np

from strictserve.features.upstream.repair.outcomes import Room
from strictserve.features.upstream.repair.worker import RepairWorker
from tests.grammar.support import default_compiler

ROOM = Room(most=400, free=12)


@cache
def worker():
    return RepairWorker(default_compiler().vocabulary)


def plan(constraint, draft, kind="json_schema", is_cut=False, wary=False):
    source = json.dumps(constraint)
    assert worker().check(source, draft, kind)[0] is not None, "the draft is valid"
    return worker().repair(kind, source, draft, is_cut, ROOM, True, wary)


def repaired(constraint, draft, kind="json_schema", seed=0, **options):
    """The answer, which is valid, and the plan that led to it."""
    repair = plan(constraint, draft, kind, **options)
    texts = [walk(task.ending, random.Random(seed)) for task in repair.tasks]
    answer = worker().assemble(repair.sketch, texts) if repair.sketch else texts[0] if texts else repair.answer
    assert worker().check(json.dumps(constraint), answer, kind)[0] is None, answer
    assert repair.changes
    return answer, repair


def walk(ending, chance):
    compiler = default_compiler()
    vocabulary, tokens = compiler.vocabulary, list(ending.opening)
    matcher = compiler.matcher_after(ending.grammar, tokens, ending.budget)
    while not matcher.finished:
        allowed = np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little"))
        for token in matcher.forced_tokens() or [int(chance.choice(allowed))]:
            assert matcher.advance(token)
            tokens.append(token)
    return b"".join(map(vocabulary.text_bytes, tokens)).decode()


def actions(repair):
    return [(change.action, change.pointer) for change in repair.changes]
