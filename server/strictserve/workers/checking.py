"""The validation workers' call: the last check of an answer."""

from collections.abc import Sequence

from strictserve.validation import AnswerValidator, template_slots
from strictserve.validation.verbatim import Place, searching


class Checker:
    def __init__(self) -> None:
        self._validate = AnswerValidator()

    def __call__(self, source: str, answer: str, kind: str) -> tuple[str | None, dict[str, str] | None]:
        """What is wrong with the answer, if anything, and a template's slots."""
        if kind == "template" and (slots := template_slots(source, answer)) is not None:
            return None, slots
        return self._validate(source, answer, kind), None


class SourceChecker:
    def __init__(self) -> None:
        self._check = Checker()

    def __call__(
        self, source: str, answer: str, kind: str, texts: Sequence[str]
    ) -> tuple[str | None, dict[str, str] | None, dict[str, Place]]:
        """As `Checker`, and where each verbatim string stands in the texts. Only a lone document has pointers."""
        with searching(texts) as places:
            return *self._check(source, answer, kind), places if kind == "json_schema" else {}
