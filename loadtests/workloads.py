"""Generated documents with known answers. Every server gets the very same prompts and schemas."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

Json = dict[str, Any]


@dataclass(frozen=True)
class Case:
    instructions: str
    text: str
    schema: Json | None
    max_tokens: int
    truth: Json | None = None


def _record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


_BOOLEAN = {"type": "boolean"}
_NAMES = ("Ana", "Ben", "Chloe", "Dev", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena")
_CITIES = ("Paris", "Tokyo", "Berlin", "Madrid")

_RATINGS = ("good", "fair", "poor")
_TOPICS = (
    *("room", "bed", "view", "breakfast", "dinner", "staff", "parking", "pool", "gym", "wifi"),
    *("price", "location", "noise", "shower", "lobby", "bar", "garden", "lift", "heating", "checkout"),
)

_TICKET = _record(
    department=_one_of("billing", "shipping", "technical", "sales"),
    priority=_one_of("low", "medium", "high"),
    customer_mood=_one_of("happy", "calm", "angry"),
    contact_channel=_one_of("email", "phone", "chat"),
    refund_requested=_BOOLEAN,
    is_new_customer=_BOOLEAN,
)
_ORDER = _record(
    customer=_record(
        membership=_one_of("gold", "silver", "bronze"),
        address=_record(city=_one_of(*_CITIES), is_business=_BOOLEAN),
    ),
    item=_record(
        category=_one_of("books", "toys", "shoes", "tools"),
        quantity={"type": "integer", "minimum": 1, "maximum": 9},
        delivery=_record(speed=_one_of("standard", "express"), gift_wrapped=_BOOLEAN),
    ),
    payment_method=_one_of("card", "cash", "voucher"),
)


def _draw(schema: Json, dice: random.Random) -> Any:
    if "properties" in schema:
        return {name: _draw(field, dice) for name, field in schema["properties"].items()}
    if schema["type"] == "integer":
        return dice.randint(schema["minimum"], schema["maximum"])
    return dice.choice(schema.get("enum", (True, False)))


def _outline(schema: Json) -> str:
    if "properties" in schema:
        return "{" + ", ".join(f'"{name}": {_outline(field)}' for name, field in schema["properties"].items()) + "}"
    return " or ".join(f'"{value}"' for value in schema["enum"]) if "enum" in schema else schema["type"]


def _extraction(schema: Json, text: str, truth: Json) -> Case:
    return Case(f"Read the note and answer in JSON of this form: {_outline(schema)}", text, schema, 200, truth)


def flat(number: int) -> Case:
    dice = random.Random(number)
    truth = _draw(_TICKET, dice)
    text = (
        f"Ticket {number}: {dice.choice(_NAMES)}, a {'new' if truth['is_new_customer'] else 'long-time'} customer, "
        f"reached {truth['department']} by {truth['contact_channel']}, sounded {truth['customer_mood']} and "
        f"{'wants a' if truth['refund_requested'] else 'wants no'} refund. Priority is {truth['priority']}."
    )
    return _extraction(_TICKET, text, truth)


def nested(number: int) -> Case:
    truth = _draw(_ORDER, random.Random(number))
    customer, item = truth["customer"], truth["item"]
    text = (
        f"Order {number}: a {customer['membership']} member paid by {truth['payment_method']} for {item['quantity']} "
        f"{item['category']}, {'gift wrapped' if item['delivery']['gift_wrapped'] else 'not wrapped'}, sent "
        f"{item['delivery']['speed']} to {'an office' if customer['address']['is_business'] else 'a home'} in "
        f"{customer['address']['city']}."
    )
    return _extraction(_ORDER, text, truth)


def fresh(number: int) -> Case:
    """A ticket under a schema that no server has seen."""
    case = flat(number)
    assert case.truth is not None
    schema = _record(**_TICKET["properties"], context={"type": "integer", "enum": [number]})
    return Case(case.instructions, case.text, schema, case.max_tokens, {**case.truth, "ticket": number})


def survey(number: int, fields: int = 20) -> Case:
    """Booleans and enums in turn, with a short note."""
    topics = _TOPICS[:fields]
    schema = _record(**{topic: _one_of(*_RATINGS) if place % 2 else _BOOLEAN for place, topic in enumerate(topics)})
    dice = random.Random(number)
    text = f"Review {number}: {dice.choice(_NAMES)} liked the {dice.choice(topics)} but not the {dice.choice(topics)}."
    return Case(f"Read the note and answer in JSON of this form: {_outline(schema)}", text, schema, 400)


def routing(number: int) -> Case:
    """A ticket's four enums, as a tool's arguments."""
    case = flat(number)
    schema = _record(**{name: field for name, field in _TICKET["properties"].items() if "enum" in field})
    return Case(f"Route the ticket with arguments of this form: {_outline(schema)}", case.text, schema, 200)


def _story(number: int, schema: Json | None) -> Case:
    dice = random.Random(number)
    text = f"Story {number}: write five hundred words about {dice.choice(_NAMES)}'s week in {dice.choice(_CITIES)}."
    return Case("You are a novelist.", text, schema, 48)


def prose(number: int) -> Case:
    """Free text inside JSON. Like `free` it runs into the token limit, so both count the same tokens."""
    return _story(number, _record(story={"type": "string", "minLength": 1000}))


def free(number: int) -> Case:
    return _story(number, None)


WORKLOADS: dict[str, Callable[[int], Case]] = {make.__name__: make for make in (flat, nested, prose, free, fresh)}
