"""TypeSafe's System One format: named questions about one state, put to the model as a decision's questions are."""

import json
import re
from typing import Annotated, Any, Literal

from pydantic import Field

from strictserve.api.fields import ApiModel, AtMost, Name
from strictserve.api.messages import ContentPart, read_content
from strictserve.api.protocol import unsupported
from strictserve.api.questions import MAX_OPTIONS, Option, decision_question
from strictserve.core.errors import ApiError
from strictserve.core.generation import Message
from strictserve.core.limits import MAX_FIELDS, MAX_PARTS
from strictserve.features.decisions import DecisionQuestion

TextOrJson = str | dict[str, Any] | list[Any]


def _as_text(content: TextOrJson | None) -> str:
    if content is None:
        return ""
    return content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)


class Question(ApiModel):
    instructions: TextOrJson | None = None

    def options(self) -> list[Option]:
        raise NotImplementedError

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        raise NotImplementedError

    def asked(self) -> DecisionQuestion:
        return decision_question(_as_text(self.instructions), self.options())


class Noul(Question):
    """A question whose answer is yes or no."""

    type: Literal["noul"]
    criteria: dict[Literal["true", "false"], TextOrJson | None] = Field(default_factory=dict)

    def options(self) -> list[Option]:
        return [(True, _as_text(self.criteria.get("true"))), (False, _as_text(self.criteria.get("false")))]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        return {"noul": probabilities[0]}


class Choice(Question):
    type: Literal["choice"]
    criteria: Annotated[dict[str, TextOrJson | None], AtMost(MAX_OPTIONS)] = Field(min_length=1)

    def options(self) -> list[Option]:
        return [(name, _as_text(description)) for name, description in self.criteria.items()]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        by_name = dict(zip(self.criteria, probabilities, strict=True))
        likeliest = max(by_name, key=by_name.__getitem__)
        return {"choice": likeliest, "confidence": by_name[likeliest], "probabilities": by_name}


class Score(Question):
    type: Literal["score"]
    criteria: Annotated[list[TextOrJson], AtMost(MAX_OPTIONS)] = Field(min_length=1)

    def options(self) -> list[Option]:
        """The model answers with a level's own words, unless they are JSON or two levels have the same."""
        names = [level for level in self.criteria if isinstance(level, str)]
        if len(set(names)) == len(self.criteria):
            return [(name, None) for name in names]
        return [(str(number), _as_text(level)) for number, level in enumerate(self.criteria)]

    def report(self, probabilities: list[float]) -> dict[str, Any]:
        return {
            "score": sum(number * probability for number, probability in enumerate(probabilities)),
            "confidence": max(probabilities),
            "legend": dict(enumerate(self.criteria)),
            "probabilities": dict(enumerate(probabilities)),
        }


class Asset(ApiModel):
    """An image. In a multipart request, `part` names the part that holds it."""

    idle_fields = frozenset({"format", "part"})

    type: Literal["image"] = "image"
    data_base64: str


AnyQuestion = Annotated[Noul | Choice | Score, Field(discriminator="type")]
Placeholder = Annotated[Name, Field(min_length=1)]
_MAX_IMAGES = 64


class SystemOneRequest(ApiModel):
    idle_fields = frozenset({"request_id"})

    model: Name | None = None
    state: TextOrJson
    questions: Annotated[dict[Name, AnyQuestion], AtMost(MAX_FIELDS)] = Field(min_length=1)
    assets: Annotated[dict[Placeholder, Asset], AtMost(_MAX_IMAGES)] = Field(default_factory=dict)

    # These are vLLM's additions to the format.
    instructions: str | None = None
    images: Annotated[list[str], AtMost(_MAX_IMAGES)] = Field(default_factory=list)
    audio: Any = None
    videos: Any = None
    cache_salt: Name | None = Field(None, min_length=1)

    def messages(self) -> list[Message]:
        for param in ("audio", "videos"):
            if getattr(self, param):
                raise unsupported(param)
        parts = [*map(_image, self.images), *self._state_parts()]
        system = [{"role": "system", "content": self.instructions}] if self.instructions else []
        return [*system, {"role": "user", **read_content(parts, "state")}]

    def _state_parts(self) -> list[ContentPart]:
        """The state's text, with each asset in the place of its placeholder."""
        text = _as_text(self.state)
        if not self.assets:
            return [ContentPart(text=text)]
        for name in self.assets:
            if name not in text:
                message = f"The asset {name!r} is not in the state, and this server takes images only there."
                raise ApiError(message, param="assets", code="unsupported_parameter")
        # The longest placeholder is tried first, since another may be its start.
        placeholders = "|".join(map(re.escape, sorted(self.assets, key=len, reverse=True)))
        pieces = re.split(f"({placeholders})", text, maxsplit=MAX_PARTS)
        urls = {name: f"data:;base64,{asset.data_base64}" for name, asset in self.assets.items()}
        return [_image(urls[piece]) if piece in urls else ContentPart(text=piece) for piece in pieces if piece]


def _image(url: str) -> ContentPart:
    return ContentPart(type="image_url", image_url=url)
