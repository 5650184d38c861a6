"""Guesses the text between two values, for drafts: an object's keys mostly come in the schema's order."""

from strictserve_grammar.matchers.json.containers import ObjectState
from strictserve_grammar.matchers.json.document import Document
from strictserve_grammar.matchers.json.enumerator import set_bits
from strictserve_grammar.matchers.json.reader import AFTER_VALUE, BEFORE_KEY, IN_KEY, State

_MAX_GUESSES = 8


def likely_bytes(document: Document, start: bytes = b"") -> bytes:
    """After `start`, up to the first byte that the schema leaves open in a value. It parses, but may repeat a key."""
    text, more, point = b"", start, document
    try:
        for _ in range(_MAX_GUESSES):
            if not (moved := point.read(more)):
                break
            text, point = text + more, moved
            if not (more := point.forced_bytes() or _guess(point.state)):
                break
    finally:
        document.restore()
    return text


def _guess(state: State) -> bytes:
    objects = [container for container in state.frame.containers if isinstance(container, ObjectState)]
    if not objects or state.phase not in (AFTER_VALUE, BEFORE_KEY, IN_KEY):
        return b""
    container = objects[0]
    rules, written = container.rules, state.text if state.phase is IN_KEY else b""
    unused = rules.every & ~container.passed
    if state.phase is not IN_KEY and (state.phase is AFTER_VALUE or state.just_opened):
        # A key that was passed over is seldom taken up again.
        unused = unused >> container.passed.bit_length() << container.passed.bit_length() | container.missing
    keys = (rules.keys[index] for index in set_bits(unused))
    key = next((key for key in keys if key.startswith(written) and container.take(key)), None)
    if key is None:
        return b"}" if state.phase is AFTER_VALUE and rules.keys and container.can_close else b""
    separator = b", " if state.phase is AFTER_VALUE else b"" if written else state.text
    return separator + key[len(written) :]
