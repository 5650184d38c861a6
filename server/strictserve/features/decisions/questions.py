"""The three kinds of question: how each is put to the model, and how its probabilities are reported."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictStr, model_validator

from strictserve.api.evidence import Content
from strictserve.api.protocol import ApiModel
from strictserve.features.scoring.values import as_text

_MAX_OPTIONS = 255

Option = tuple[str | bool, str | None]
"""A value that the model may answer with, and its description."""


class Asking(ApiModel):
    instructions: Content
    name: str | None = None

    def options(self) -> list[Option]:
        raise NotImplementedError

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        raise NotImplementedError

    def candidates(self) -> tuple[str, ...]:
        return tuple(as_text(value) for value, _ in self.options())

    def wording(self, instructions: str) -> str:
        meanings = [f"{as_text(value)}: {description}" for value, description in self.options() if description]
        form = f'Answer in JSON of this form: {{"answer": {" or ".join(self.candidates())}}}'
        return "\n".join([instructions, *meanings, form])

    @model_validator(mode="after")
    def _options_differ(self) -> "Asking":
        seen: set[str] = set()
        for candidate in self.candidates():
            if candidate in seen:
                raise ValueError(f"{candidate} is listed twice")
            seen.add(candidate)
        return self


class Predicate(Asking):
    type: Literal["predicate"]

    def options(self) -> list[Option]:
        return [(True, None), (False, None)]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        return {"probability": probabilities[0]}


class Choosable(ApiModel):
    value: StrictStr | StrictBool
    description: str | None = None


class Choice(Asking):
    type: Literal["choice"]
    choices: list[Choosable] = Field(min_length=2, max_length=_MAX_OPTIONS)

    def options(self) -> list[Option]:
        return [(choice.value, choice.description) for choice in self.choices]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        top = max(probabilities)
        rows = [{"value": each.value, "probability": p} for each, p in zip(self.choices, probabilities, strict=True)]
        return {"choice": self.choices[probabilities.index(top)].value, "confidence": top, "probabilities": rows}


class Level(ApiModel):
    label: str
    description: str | None = None


class Score(Asking):
    type: Literal["score"]
    levels: list[Level] = Field(min_length=2, max_length=_MAX_OPTIONS)

    def options(self) -> list[Option]:
        return [(level.label, level.description) for level in self.levels]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        rows = [{"label": self.levels[at].label, "value": at, "probability": p} for at, p in enumerate(probabilities)]
        score = sum(at * p for at, p in enumerate(probabilities))
        return {"score": score, "confidence": max(probabilities), "probabilities": rows}


AnyQuestion = Annotated[Predicate | Choice | Score, Field(discriminator="type")]
