"""Checks a user's examples against the schema, and says in their words what is wrong with each."""

import json
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any, NamedTuple

from jsonschema import ValidationError
from jsonschema.exceptions import best_match

from strictserve.core.pointers import child, stripped
from strictserve.validation import verbatim
from strictserve.validation.schemas import schema_errors

_MAX_SHOWN_CHARACTERS = 80
_MAX_REASON_CHARACTERS = 200
_MAX_FAULTS_OF_EXAMPLE = 3


class Checked(NamedTuple):
    value: Any
    """The value to show the model."""
    problem: str | None = None


class ExampleChecker:
    def __call__(self, schema: str, examples: Sequence[tuple[str, Any]]) -> list[Checked]:
        return [check_example(schema, text, value) for text, value in examples]


def check_example(schema: str, text: str, value: Any) -> Checked:
    """A valid value stays as it is. Any other is tried without the spaces around its strings."""
    with verbatim.searching([text]):
        errors = schema_errors(schema, value)
        if errors and stripped(value) != value:
            errors = schema_errors(schema, value := stripped(value))
    faults = dict.fromkeys(_fault(_most_telling(error), text) for error in errors[:_MAX_FAULTS_OF_EXAMPLE])
    return Checked(value, "; ".join(faults) or None)


def _most_telling(error: ValidationError) -> ValidationError:
    """Of a union's errors, that of the branch with the value's own type says most."""
    others = [each for each in error.context or () if each.validator != "type"]
    return _most_telling(best_match(others)) if others else error


def _fault(error: ValidationError, text: str) -> str:
    pointer = ""
    for key in error.absolute_path:
        pointer = child(pointer, key)
    if error.validator in ("required", "additionalProperties"):
        return f"{pointer}: " * bool(pointer) + _shortened(error.message, _MAX_REASON_CHARACTERS)
    return f"{pointer or 'the value'} is {_shown(error.instance)}, {_reason(error, text)}"


def _reason(error: ValidationError, text: str) -> str:
    value: Any = error.instance
    rule: Any = error.validator_value
    if error.validator == verbatim.KEYWORD:
        if not value:
            return "but a value under x-verbatim cannot be empty"
        if value in text:
            return "which the text has only inside a longer word (x-verbatim)"
        if value.casefold() in text.casefold():
            return "which the text has in another letter case (x-verbatim)"
        return "which is not in the text (x-verbatim)"
    if error.validator == "enum":
        close = get_close_matches(str(value), [each for each in rule if isinstance(each, str)], n=1)
        return "which the enum does not list" + "".join(f" (did you mean {_shown(each)}?)" for each in close)
    return f"which breaks `{error.validator}`: {_shown(rule)}"


def _shown(value: Any) -> str:
    return _shortened(json.dumps(value, ensure_ascii=False), _MAX_SHOWN_CHARACTERS)


def _shortened(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}..."
