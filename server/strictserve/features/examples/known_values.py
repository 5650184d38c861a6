"""Finds in a text the values that labelled rows give to each field."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from strictserve.core.pointers import field_of, scalars
from strictserve.features.examples.words import identity, pieces

Phrase = tuple[str, ...]

# A longer value is prose, which does not come again.
_MAX_PHRASE_WORDS = 16
# This bounds a search's work where answers are maps with very many keys.
_MAX_FIELDS_OF_PHRASE = 8
# A field is copied from the text, and is no class or summary, if at least this share of its values stand there.
_LEAST_COPIED_SHARE = 0.5
# A phrase is a field's value if it was labelled so in at least this share of the rows that have it.
_LEAST_LABELLED_SHARE = 0.15


class Found(NamedTuple):
    start: int
    end: int
    field: str
    """A pointer, with `*` for each index."""


class KnownValues:
    """`rows` are texts with their right answers.

    With `plain`, this is a simple dictionary, which takes the longest labelled value in a text. Otherwise a number
    stands for any number, and a phrase counts for as much as the share of its rows in which it was the label.
    """

    def __init__(self, rows: Sequence[tuple[str, Any]], plain: bool = False) -> None:
        self._is_plain = plain
        strings = [
            [(field_of(pointer), value) for pointer, value in scalars(answer) if isinstance(value, str) and value]
            for _, answer in rows
        ]
        self.fields = _copied_fields([text for text, _ in rows], strings)
        self._most_values = Counter[str]()
        self._times_labelled: defaultdict[Phrase, Counter[str]] = defaultdict(Counter)
        self._labels_by_row: defaultdict[str, list[set[tuple[Phrase, str]]]] = defaultdict(list)
        for (text, _), values in zip(rows, strings, strict=True):
            copied = [(field, value) for field, value in values if field in self.fields]
            for field, count in Counter(field for field, _ in copied).items():
                self._most_values[field] = max(self._most_values[field], count)
            labels = {(self._words(value), field) for field, value in copied if value.casefold() in text.casefold()}
            labels = {(phrase, field) for phrase, field in labels if 0 < len(phrase) <= _MAX_PHRASE_WORDS}
            self._labels_by_row[identity(text)].append(labels)
            for phrase, field in labels:
                self._times_labelled[phrase][field] += 1
        for phrase, fields in self._times_labelled.items():
            if len(fields) > _MAX_FIELDS_OF_PHRASE:
                self._times_labelled[phrase] = Counter(dict(fields.most_common(_MAX_FIELDS_OF_PHRASE)))
        self._beginnings = {phrase[:end] for phrase in self._times_labelled for end in range(1, len(phrase) + 1)}
        self._times_seen = Counter(phrase for text, _ in rows if self.fields for phrase in self._phrases_in(text))

    def find(self, text: str, without: Collection[str] = ()) -> list[Found]:
        """In the text's order, and none overlaps another. The rows that have a text of `without` teach nothing."""
        if not self.fields:
            return []
        words, spans = pieces(text, merge_numbers=not self._is_plain)
        occurrences = list(self._occurrences(words))
        own_labels: dict[tuple[Phrase, str], int] = defaultdict(int)
        own_sightings: dict[Phrase, int] = defaultdict(int)
        for row, row_text in {identity(each): each for each in without}.items():
            if labels_of_rows := self._labels_by_row.get(row):
                for label in chain.from_iterable(labels_of_rows):
                    own_labels[label] += 1
                for phrase in {each[2] for each in occurrences} if row_text == text else self._phrases_in(row_text):
                    own_sightings[phrase] += len(labels_of_rows)

        weighed = []
        for first, last, phrase in occurrences:
            start, end = spans[first][0], spans[last][1]
            for field, times in self._times_labelled[phrase].items():
                if not (times := times - own_labels[phrase, field]):
                    continue
                # The added half makes one sighting count for less than many.
                share = times / (max(self._times_seen[phrase] - own_sightings[phrase], times) + 0.5)
                if self._is_plain:
                    weighed.append((end - start + share, Found(start, end, field)))
                elif share >= _LEAST_LABELLED_SHARE:
                    weighed.append(((end - start) * share, Found(start, end, field)))
        return self._best(text, weighed)

    def _best(self, text: str, weighed: list[tuple[float, Found]]) -> list[Found]:
        chosen: list[Found] = []
        values: defaultdict[str, set[str]] = defaultdict(set)
        is_taken = bytearray(len(text))
        for _, found in sorted(weighed, key=lambda pair: (-pair[0], pair[1])):
            start, end, field = found
            has_room = len(values[field]) < self._most_values[field] and text[start:end] not in values[field]
            if has_room and not any(is_taken[start:end]):
                chosen.append(found)
                values[field].add(text[start:end])
                is_taken[start:end] = b"\1" * (end - start)
        return sorted(chosen)

    def _words(self, text: str) -> Phrase:
        return pieces(text, merge_numbers=not self._is_plain).words

    def _phrases_in(self, text: str) -> set[Phrase]:
        return {phrase for _, _, phrase in self._occurrences(self._words(text))}

    def _occurrences(self, words: Phrase) -> Iterator[tuple[int, int, Phrase]]:
        """Each labelled phrase among the words, with the places of its first and last word."""
        for first in range(len(words)):
            for last in range(first, len(words)):
                if (phrase := words[first : last + 1]) not in self._beginnings:
                    break
                if phrase in self._times_labelled:
                    yield first, last, phrase


def _copied_fields(texts: Sequence[str], strings: Sequence[Sequence[tuple[str, str]]]) -> set[str]:
    labelled, copied = Counter[str](), Counter[str]()
    for text, values in zip(texts, strings, strict=True):
        for field, value in values:
            labelled[field] += 1
            copied[field] += value in text
    return {field for field, count in labelled.items() if copied[field] >= _LEAST_COPIED_SHARE * count}
