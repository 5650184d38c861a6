"""A calibration: the object that a client keeps and sends back, and how it corrects an answer.

It is a stored format. A change that alters the meaning of a stored one needs a new version.
"""

import hashlib
import json
import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from strictserve.core.errors import ApiError
from strictserve.core.generation import Message, Overruled
from strictserve.core.pointers import field_of, is_within

VERSION = 1
ANY_FIELD = "*"
PROFILE_LENGTH = 256

_SMALLEST_PROBABILITY = 1e-12
# Nearer to 1 than this, float32's rounding decides the odds.
_SMALLEST_DOUBT = 1e-6

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
Probability = Annotated[float, Field(ge=0, le=1)]


def _if_set() -> Any:
    """A field that is left out when it is None. A stored calibration that lacks it is then sent as it was stored."""
    return Field(None, exclude_if=lambda value: value is None)


class _Stored(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False, frozen=True)


class Task(_Stored):
    """What a calibration was made for. All but the model are digests, so it holds none of the caller's prompts."""

    model: str
    json_schema: str
    instructions: str
    examples: str
    prompt_options: str
    nearest_examples: int | None = _if_set()

    @classmethod
    def of(cls, model: str, schema: Any, earlier: Sequence[Message], options: Mapping[str, Any], shown: bool) -> Self:
        """`earlier` is all that comes before the input, and `shown` whether the prompt has the schema."""
        instructions = [each["content"] for each in earlier if each["role"] == "system" and each["content"]]
        return cls(
            model=model,
            json_schema=_digest(_with_property_order(schema)),
            instructions=_digest(instructions),
            examples=examples_digest(earlier),
            prompt_options=_digest([options, shown]),
        )

    def with_examples(self, digest: str, nearest: int | None) -> Self:
        """For an extraction, whose examples are no fixed part of its conversation."""
        return self.model_copy(update={"examples": digest, "nearest_examples": nearest})

    def differences(self, other: "Task") -> list[str]:
        names = {
            "model": f"another model ({self.model}, and not {other.model})",
            "json_schema": "another schema",
            "instructions": "other instructions",
            "examples": "other examples",
            "prompt_options": "another schema_in_prompt or chat_template_kwargs",
            "nearest_examples": f"another nearest_examples ({self.nearest_examples or 'none'})",
        }
        return [name for part, name in names.items() if getattr(self, part) != getattr(other, part)]


class Correction(_Stored):
    """For a closed field: the softmax of `scale * logprob + offset`."""

    scale: Weight = 1
    offsets: dict[str, Weight] = {}
    """By each candidate's JSON text."""

    def apply(self, logprobs: Mapping[str, float]) -> dict[str, float]:
        logits = {text: self.scale * logprob + self.offsets.get(text, 0) for text, logprob in logprobs.items()}
        top = max(logits.values())
        whole = top + math.log(sum(math.exp(logit - top) for logit in logits.values()))
        return {text: logit - whole for text, logit in logits.items()}


class Curve(_Stored):
    """For a generated value: the logistic function of `slope * log odds + intercept`."""

    slope: Weight = 1
    intercepts: dict[str, Weight] = {}
    """By field, with `ANY_FIELD` for the others."""

    def apply(self, pointer: str, confidence: float) -> float:
        intercept = self.intercepts.get(field_of(pointer), self.intercepts.get(ANY_FIELD, 0))
        return (1 + math.tanh((self.slope * log_odds(confidence) + intercept) / 2)) / 2


class InputProfile(_Stored):
    """What the sample's inputs were like, as averages over their hashed words. No input can be read from it."""

    count: Annotated[int, Field(ge=2)]
    mean: Annotated[list[Weight], Field(min_length=PROFILE_LENGTH, max_length=PROFILE_LENGTH)]
    variance: Annotated[Weight, Field(ge=0)]
    """The mean squared distance of an input from the mean."""
    pair_variance: Annotated[Weight, Field(ge=0)]
    """The mean squared product of two inputs' deviations. It says how far chance moves the mean of a sample."""


class Calibration(_Stored):
    object: Literal["calibration"] = "calibration"
    version: Literal[1] = 1
    task: Task
    score_fields: bool
    corrections: dict[str, Correction] = {}
    """By closed field."""
    curves: dict[Literal["null", "value"], Curve] = {}
    """Nulls have a curve of their own: a model is sure of them for other reasons."""
    precision: Probability | None = None
    risk: Probability | None = None
    threshold: Probability | None = None
    """None where none reached the precision, so that every value is to be reviewed."""
    unlabelled_fields: list[str] = []
    """The labels said nothing of these, so the precision does not cover them."""
    inputs: InputProfile | None = _if_set()

    @classmethod
    def read(cls, stored: Any) -> "Calibration":
        """Raises ApiError."""
        if not isinstance(stored, dict) or "version" not in stored:
            raise invalid_calibration("It must be the `calibration` in a reply of /v1/calibrations, as it came.")
        if stored["version"] != VERSION:
            raise invalid_calibration(f"It has version {stored['version']!r}, and this release reads {VERSION}.")
        try:
            return cls.model_validate(stored)
        except ValidationError as error:
            first = error.errors()[0]
            raise invalid_calibration(f"{'.'.join(map(str, first['loc']))}: {first['msg']}.") from None

    def require_made_for(self, task: Task) -> None:
        if differences := self.task.differences(task):
            raise mismatch(" and ".join(differences))

    def logprobs(self, pointer: str, raw: Mapping[str, float]) -> dict[str, float]:
        return self.corrections[pointer].apply(raw) if pointer in self.corrections else dict(raw)

    def confidence(self, pointer: str, value: Any, raw: float) -> float:
        curve = self.curves.get("null" if value is None else "value")
        return curve.apply(pointer, raw) if curve else raw

    def covers(self, pointer: str) -> bool:
        return not any(is_within(field_of(pointer), field) for field in self.unlabelled_fields)

    def review(
        self, confidence: Mapping[str, float], overruled: Mapping[str, Overruled] | None = None
    ) -> list[str] | None:
        if self.precision is None:
            return None
        # An answer with no value to judge it by, such as {}, is reviewed whole.
        covered = {pointer: each for pointer, each in confidence.items() if self.covers(pointer)} or {"": 0}
        if self.threshold is None:
            doubtful = list(confidence or covered)
        else:
            doubtful = [pointer for pointer, each in covered.items() if each < self.threshold]
        uncertain = [pointer for pointer, each in (overruled or {}).items() if not each.is_certain]
        return list(dict.fromkeys(doubtful + uncertain))


def examples_digest(turns: Sequence[Message]) -> str:
    return _digest([[each["role"], _in_any_layout(each["content"])] for each in turns if each["role"] != "system"])


def log_odds(probability: float) -> float:
    return math.log(max(probability, _SMALLEST_PROBABILITY) / max(1 - probability, _SMALLEST_DOUBT))


def invalid_calibration(cause: str) -> ApiError:
    return ApiError(f"The calibration cannot be read. {cause}", param="calibration", code="invalid_calibration")


def mismatch(difference: str) -> ApiError:
    message = f"The calibration was made for {difference}. Make a new one for this request."
    return ApiError(message, param="calibration", code="calibration_mismatch")


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def _with_property_order(schema: Any, is_ordered: bool = False) -> Any:
    """Clients reorder keywords freely, but the order of properties is the order of the answer."""
    if isinstance(schema, list):
        return [_with_property_order(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    members = {key: _with_property_order(each, key == "properties" and not is_ordered) for key, each in schema.items()}
    return list(members.items()) if is_ordered else members


def _in_any_layout(content: Any) -> Any:
    with suppress(ValueError, TypeError, RecursionError):
        return json.loads(content)
    return content
