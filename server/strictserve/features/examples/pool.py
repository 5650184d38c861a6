"""A request's examples, and the turns of a conversation that show them to the model before an input."""

import json
import logging
from collections.abc import Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from jsonpointer import JsonPointer

from strictserve.core.generation import Message
from strictserve.core.pointers import field_of, scalars
from strictserve.features.examples.known_values import Found, KnownValues
from strictserve.features.examples.words import identity, words

# Of a longer input, only so many characters choose its examples and are searched for known values.
_MAX_READ_CHARACTERS = 20_000


class Example(NamedTuple):
    input: str
    value: Any


class Lesson(NamedTuple):
    """What the model is shown of the examples for one input."""

    turns: list[Message]
    """These come before the input."""
    hint: str = ""
    """This follows the input, in the same turn."""


def as_turns(examples: Sequence[Example]) -> list[Message]:
    turns = []
    for text, value in examples:
        answer = json.dumps(value, ensure_ascii=False)
        turns += [{"role": "user", "content": text}, {"role": "assistant", "content": answer}]
    return turns


class FixedExamples:
    """Every input is shown all the examples."""

    def __init__(self, examples: Sequence[Example]) -> None:
        self.examples = examples
        self._rows_by_text: dict[str, list[int]] = {}
        for row, example in enumerate(examples):
            self._rows_by_text.setdefault(identity(example.input), []).append(row)

    def has(self, text: str) -> bool:
        """Whether the text is that of an example."""
        return bool(self._own_rows(text))

    def shared_turns(self) -> list[Message]:
        """The turns that all inputs are shown."""
        return as_turns(self.examples)

    def lesson(self, text: str, leave_one_out: bool = False, with_hints: bool = True) -> Lesson:
        """With `leave_one_out`, the examples that have this very text teach nothing."""
        hidden = set(self._own_rows(text)) if leave_one_out else set()
        return Lesson(as_turns([example for row, example in enumerate(self.examples) if row not in hidden]))

    def _own_rows(self, text: str) -> list[int]:
        return self._rows_by_text.get(identity(text), []) if self.examples else []


class NearestExamples(FixedExamples):
    """An input is shown the `count` examples whose words are most like its own, and the known values in it."""

    def __init__(self, examples: Sequence[Example], count: int) -> None:
        import bm25s  # It imports numba, which takes a second that the commands need not wait.

        logging.getLogger("bm25s").setLevel(logging.WARNING)  # The library turns its own debug messages on.
        super().__init__(examples)
        self._count = count
        # Without numba: compiling takes seconds, and NumPy scores 10,000 examples in a fraction of a millisecond.
        self._index = bm25s.BM25(auto_compile=False)
        # The library needs a word in each text. No input has the word "-".
        self._index.index([words(example.input) or ["-"] for example in examples], show_progress=False)
        # Of two examples that score the same, the earlier one is chosen.
        self._tie_breaks = np.arange(len(examples)) * -1e-12
        self._known = KnownValues(examples)
        self._field_order = _field_order(examples)
        self._hints_of_examples: dict[int, str] = {}

    def shared_turns(self) -> list[Message]:
        return []

    def nearest(self, text: str, leave_one_out: bool = False) -> list[Example]:
        """The most similar example comes last, so that it stands next to the input."""
        word_ids = self._index.get_tokens_ids(list(dict.fromkeys(words(text[:_MAX_READ_CHARACTERS]))))
        scores = self._index.get_scores_from_ids(word_ids) + self._tie_breaks
        own_rows = self._own_rows(text)
        scores[own_rows] = -np.inf if leave_one_out else scores.max() + 1 + self._tie_breaks[own_rows]
        if not (count := min(self._count, len(scores) - leave_one_out * len(own_rows))):
            return []
        best = np.argpartition(scores, -count)[-count:]
        return [self.examples[row] for row in best[np.argsort(scores[best])]]

    def lesson(self, text: str, leave_one_out: bool = False, with_hints: bool = True) -> Lesson:
        examples, hidden = self.nearest(text, leave_one_out), [text] if leave_one_out else []
        if not (with_hints and (found := self._known_values(text, hidden))):
            return Lesson(as_turns(examples))
        hinted = [Example(each.input + self._hint_of_example(each, hidden), each.value) for each in examples]
        return Lesson(as_turns(hinted), _hint(text, found))

    def _hint_of_example(self, example: Example, hidden: list[str]) -> str:
        """It is made without the example's own label, so the example's answer shows the model how to add to one.

        Wrong values are left out, because a small model that is shown corrections changes the right values too.
        """
        # The pool keeps its examples alive, and two of them may have one text and different labels.
        if not hidden and (hint := self._hints_of_examples.get(id(example))):
            return hint
        text = example.input
        found = self._known_values(text, [text, *hidden])
        labels = {(field_of(pointer), value) for pointer, value in scalars(example.value)}
        hint = _hint(text, [each for each in found if (each.field, text[each.start : each.end]) in labels])
        if not hidden:
            self._hints_of_examples[id(example)] = hint
        return hint

    def _known_values(self, text: str, without: list[str]) -> list[Found]:
        found = self._known.find(text[:_MAX_READ_CHARACTERS], without)
        if order := self._field_order:
            found.sort(key=lambda each: order[each.field])
        return found


def _hint(text: str, found: Sequence[Found]) -> str:
    values: dict[str, Any] = {}
    for start, end, field in found:
        parts = JsonPointer(field).parts
        name = ".".join(part for part in parts if part != "*") or "value"
        earlier = values[name] if isinstance(values.get(name), list) else []
        values[name] = [*earlier, text[start:end]] if "*" in parts else text[start:end]
    return f"\nKnown values: {json.dumps(values, ensure_ascii=False)}"


def _field_order(examples: Sequence[Example]) -> dict[str, int] | None:
    """Each field's place, if all answers keep one order. Otherwise answers are taken to follow their texts."""
    sorter = TopologicalSorter[str]()
    for fields in dict.fromkeys(_fields(example.value) for example in examples):
        for field in fields[:1]:
            sorter.add(field)
        for earlier, later in pairwise(fields):
            sorter.add(later, earlier)
    try:
        return {field: place for place, field in enumerate(sorter.static_order())}
    except CycleError:
        return None


def _fields(value: Any) -> tuple[str, ...]:
    return tuple(dict.fromkeys(field_of(pointer) for pointer, _ in scalars(value)))
