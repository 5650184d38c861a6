"""What all request models share: limits that are checked before any item is, and the handling of unknown fields."""

from collections import Counter
from dataclasses import dataclass
from typing import Annotated, Any, ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict, Field, GetCoreSchemaHandler, ValidationInfo, model_validator
from pydantic_core import CoreSchema, PydanticCustomError, core_schema

from strictserve.core import limits
from strictserve.core.errors import ApiError
from strictserve.core.unknown_fields import pass_over_others

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class AtMost:
    """The limit of a list or a map. Validation also ends at its first bad item, since an error takes a kilobyte."""

    count: int

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> CoreSchema:
        limited: Any = {**handler(source), "max_length": self.count, "fail_fast": True}
        kind = dict if limited["type"] == "dict" else list

        def check(value: Any) -> Any:
            if isinstance(value, kind) and len(value) > self.count:
                raise PydanticCustomError("too_long", f"it takes at most {self.count:,} items, not {len(value):,}")
            return kind() if value == [] else value  # PHP writes an empty object as [].

        return core_schema.no_info_before_validator_function(check, limited)


Name = Annotated[str, Field(max_length=limits.MAX_NAME_CHARACTERS)]
Options = Annotated[dict[str, Any], AtMost(limits.MAX_UNKNOWN_FIELDS)]


class ApiModel(BaseModel):
    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    idle_fields: ClassVar[frozenset[str]] = frozenset()
    """Known to have no bearing on an answer, such as those of a reply that a client sends back whole."""

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, fields: Any, info: ValidationInfo) -> Any:
        if not isinstance(fields, dict):
            return {} if fields == [] else fields
        if len(fields) > limits.MAX_UNKNOWN_FIELDS:
            raise PydanticCustomError("too_long", f"it has more than {limits.MAX_UNKNOWN_FIELDS} fields")
        spend(info, 1, limits.MAX_OBJECTS, "messages, parts, calls and options")
        return {name: value for name, value in fields.items() if value is not None}


def spend(info: ValidationInfo, count: int, limit: int, what: str) -> None:
    """Keeps a limit on a whole request, where limits on nested lists would multiply."""
    if info.context is not None:
        info.context[what] += count
        if info.context[what] > limit:
            raise ApiError(f"The request has more than {limit:,} {what} in all.", code="invalid_value")


def read_request(model: type[Model], fields: dict[str, Any]) -> Model:
    """Raises pydantic's ValidationError, or ApiError. The result has no unknown field left in it."""
    request = model.model_validate(fields, context=Counter())
    _pass_over_unknown(request, "")
    return request


def _pass_over_unknown(model: Any, place: str) -> None:
    if not isinstance(model, ApiModel):
        return
    if unknown := model.model_extra:
        pass_over_others(unknown, model.idle_fields, place)
        unknown.clear()
    for name, value in vars(model).items():
        if isinstance(value, ApiModel):
            _pass_over_unknown(value, f"{place}.{name}".removeprefix("."))
        elif value and isinstance(value, list) and isinstance(value[0], ApiModel):
            for index, item in enumerate(value):
                _pass_over_unknown(item, f"{place}.{name}[{index}]".removeprefix("."))
        elif value and isinstance(value, dict) and isinstance(next(iter(value.values())), ApiModel):
            for key, item in value.items():
                _pass_over_unknown(item, f"{place}.{name}[{key}]".removeprefix("."))
