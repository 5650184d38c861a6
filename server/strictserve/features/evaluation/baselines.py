"""Answers that need no model. A model is worth its cost only if it beats them."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import Any

from strictserve.core.pointers import stripped
from strictserve.features.evaluation.scores import Values, field_name, values_of
from strictserve.features.examples.known_values import KnownValues


def commonest_answer(labels: Sequence[Values]) -> Values:
    """Each field's commonest label. A field gets no value if more rows have none than have that label."""
    rows_with_field, rows_with_value = Counter[str](), defaultdict[str, Counter[str]](Counter)
    for label in labels:
        rows_with_field.update({field for field, _ in label})
        for field, value in label:
            rows_with_value[field][value] += 1
    tops = {field: counts.most_common(1)[0] for field, counts in rows_with_value.items()}
    return Counter(
        (field, value) for field, (value, rows) in tops.items() if rows + rows_with_field[field] >= len(labels)
    )


def dictionary_answers(known_rows: Sequence[tuple[str, Any]], texts: Sequence[str]) -> list[Values] | None:
    """For each text, the longest labelled values that stand in it. A text learns nothing from its own row.

    A field that is not copied from the text gets its commonest label. The result is None if no field is copied.
    """
    dictionary = KnownValues([(text, stripped(label)) for text, label in known_rows], plain=True)
    if not (copied := set(map(field_name, dictionary.fields))):
        return None
    commonest = commonest_answer([values_of(label) for _, label in known_rows])
    others = Counter(pair for pair in commonest if pair[0] not in copied)
    answers = []
    for text in texts:
        answer = others.copy()
        for start, end, field in dictionary.find(text, without=[text]):
            answer.update((field_name(field), value) for _, value in values_of(text[start:end]))
        answers.append(answer)
    return answers
