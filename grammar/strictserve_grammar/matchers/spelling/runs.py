"""Strings that repeat one class of characters, as most free ones do. In them, few tokens need to be tried."""

import math

from strictserve_grammar.base.caches import MIB, flat_cache
from strictserve_grammar.ir.scalars import ranges
from strictserve_grammar.ir.scalars.terms import Term, is_run
from strictserve_grammar.matchers.json.containers import ObjectState
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.reader import IN_KEY, IN_STRING, free
from strictserve_grammar.matchers.spelling.tables import ORDINARY


def key(document: Document, longest_token: int) -> object:
    """Places in a string that may end and is far from its limit share a mask if their keys are equal. Else None."""
    state = document.state
    if state.phase is not IN_STRING or state.frame.recording or state.is_sourced or document.checks.needs_whole_plans:
        return None
    state = document.state = state.settled()
    cursors = free(state.cursors)
    if all(cursor.can_end and is_run(cursor.term) and cursor.term.longest > longest_token for cursor in cursors):
        return state.frame, [node for node, _ in state.cursors], [cursor.term.parts for cursor in cursors]
    return None


def room(document: Document) -> float:
    """How many ordinary characters may surely follow, whichever they are."""
    state = document.state
    if document.checks.needs_whole_plans or state.is_sourced:
        return 0
    if state.phase is IN_KEY:
        objects = [container for container in state.frame.containers if isinstance(container, ObjectState)]
        return math.inf if all(one.rules.takes_any_key and one.takes_extras for one in objects) else 0
    cursors = free(state.current_cursors()) if state.phase is IN_STRING else []
    rooms = [_ordinary_run(cursor.term) if not cursor.pending else 0 for cursor in cursors]
    least = min(rooms, default=0)
    return least if least == math.inf or not state.frame.recording else 0


@flat_cache(MIB)
def _ordinary_run(term: Term) -> float:
    return term.longest if is_run(term) and not ranges.subtract(ORDINARY, term.parts[0].data) else 0
