"""A last-check worker's one call."""

from strictserve.validation import AnswerValidator, template_slots


class Checker:
    def __init__(self) -> None:
        self._validate = AnswerValidator()

    def __call__(self, source: str, answer: str, kind: str) -> tuple[str | None, dict[str, str] | None]:
        """What is wrong with the answer, if anything, and a template's slots."""
        if kind == "template" and (slots := template_slots(source, answer)) is not None:
            return None, slots
        return self._validate(source, answer, kind), None
