"""What Pydantic writes, as it is and as the OpenAI SDK rewrites it, gives documents that Pydantic takes back."""

import datetime
import enum
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Literal

import pytest
from openai.lib._pydantic import to_strict_json_schema
from pydantic import UUID4, BaseModel, Field, create_model

from tests.grammar.support import accepts, default_compiler, random_document


class Colour(enum.Enum):
    RED = "red"
    BLUE = "blue"


class Cat(BaseModel):
    kind: Literal["cat"]
    lives: int = Field(ge=1, le=9)


class Dog(BaseModel):
    kind: Literal["dog"]
    friends: list["Dog"] = Field(max_length=2)


# Some versions of Pydantic write this pattern, and others allow any string.
DECIMAL = r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"
FIELDS = {
    "enum": (Colour | None, "red"),
    "discriminated union": (Annotated[Cat | Dog, Field(discriminator="kind")], {"kind": "dog", "friends": []}),
    "dict": (dict[str, list[float]], {"a": [1.5]}),
    "dict with enum keys": (dict[Colour, int], {"blue": 1}),
    "tuple": (tuple[int, str], [1, "a"]),
    "set": (Annotated[set[Colour], Field(min_length=2)], ["blue", "red"]),
    "bounded string": (Annotated[str, Field(pattern=r"^[A-Z]+-\d+$", max_length=6)], "AB-12"),
    "bounded number": (Annotated[float, Field(gt=0, lt=1)], 0.25),
    "path": (Path, "a/b.txt"),
    "bytes": (bytes, "abc"),
    "uuid4": (UUID4, "16fd2706-8baf-433b-82eb-8c7fada847da"),
    "decimal": (Annotated[Decimal, Field(json_schema_extra={"pattern": DECIMAL})], "12.50"),
    "datetime": (datetime.datetime, "2024-02-29T12:00:00Z"),
    "date": (datetime.date, "2024-02-29"),
}


@pytest.mark.parametrize(("annotation", "example"), FIELDS.values(), ids=FIELDS)
def test_pydantic_takes_back_what_its_schema_allows(annotation, example):
    model = create_model("Answer", value=annotation)
    for schema in (model.model_json_schema(), to_strict_json_schema(model)):
        grammar = default_compiler().json_schema(schema)
        assert accepts(grammar, {"value": example})
        for seed in range(3):
            model.model_validate_json(random_document(grammar, seed, grammar.min_tokens + 25))
