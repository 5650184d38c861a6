"""The three kinds of question in a decision: how each is put to the model, and how its probabilities are reported."""

from typing import Annotated, Any, Literal

from pydantic import Field, StrictBool, StrictStr, model_validator

from strictserve.api.fields import ApiModel, AtMost
from strictserve.api.messages import Content, text_of
from strictserve.features.decisions import DecisionQuestion
from strictserve.features.scoring.values import as_text

MAX_OPTIONS = 255

Option = tuple[str | bool, str | None]
"""A value that the model may answer with, and its description."""


def decision_question(instructions: str, options: list[Option]) -> DecisionQuestion:
    candidates = tuple(as_text(value) for value, _ in options)
    meanings = [f"{as_text(value)}: {description}" for value, description in options if description]
    form = f'Answer in JSON of this form: {{"answer": {" or ".join(candidates)}}}'
    return DecisionQuestion("\n".join([instructions, *meanings, form]), candidates)


class Question(ApiModel):
    instructions: Content
    name: str | None = None

    def options(self) -> list[Option]:
        raise NotImplementedError

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        raise NotImplementedError

    def asked(self, param: str) -> DecisionQuestion:
        return decision_question(text_of(self.instructions, f"{param}.instructions"), self.options())

    @model_validator(mode="after")
    def _options_differ(self) -> "Question":
        seen: set[str] = set()
        for candidate in (as_text(value) for value, _ in self.options()):
            if candidate in seen:
                raise ValueError(f"{candidate} is listed twice")
            seen.add(candidate)
        return self


class Predicate(Question):
    type: Literal["predicate"]

    def options(self) -> list[Option]:
        return [(True, None), (False, None)]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        return {"probability": probabilities[0]}


class ChoiceOption(ApiModel):
    value: StrictStr | StrictBool
    description: str | None = None


class Choice(Question):
    type: Literal["choice"]
    choices: Annotated[list[ChoiceOption], AtMost(MAX_OPTIONS)] = Field(min_length=2)

    def options(self) -> list[Option]:
        return [(choice.value, choice.description) for choice in self.choices]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        top = max(probabilities)
        rows = [{"value": each.value, "probability": p} for each, p in zip(self.choices, probabilities, strict=True)]
        return {"choice": self.choices[probabilities.index(top)].value, "confidence": top, "probabilities": rows}


class Level(ApiModel):
    label: str
    description: str | None = None


class Score(Question):
    type: Literal["score"]
    levels: Annotated[list[Level], AtMost(MAX_OPTIONS)] = Field(min_length=2)

    def options(self) -> list[Option]:
        return [(level.label, level.description) for level in self.levels]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        rows = [{"label": self.levels[at].label, "value": at, "probability": p} for at, p in enumerate(probabilities)]
        score = sum(at * p for at, p in enumerate(probabilities))
        return {"score": score, "confidence": max(probabilities), "probabilities": rows}


AnyQuestion = Annotated[Predicate | Choice | Score, Field(discriminator="type")]
