"""Generated documents with known answers. Every server gets the very same prompts and schemas."""

import json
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
    earlier_turns: tuple[str, ...] = ()
    """The user's and the assistant's, in turn, before `text`."""
    cache_salt: str | None = None
    tools: tuple[Json, ...] = ()
    """With tools there is no schema, and `truth` holds the expected `calls`."""

    def messages(self) -> list[Json]:
        turns = enumerate((*self.earlier_turns, self.text))
        conversation = [{"role": "assistant" if place % 2 else "user", "content": text} for place, text in turns]
        return [{"role": "system", "content": self.instructions}, *conversation] if self.instructions else conversation


Workload = Callable[[int], Case]


def record(**properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def _one_of(*values: str) -> Json:
    return {"type": "string", "enum": list(values)}


_BOOLEAN, _STRING = {"type": "boolean"}, {"type": "string"}
_NAMES = ("Ana", "Ben", "Chloe", "Dev", "Emil", "Farah", "Gus", "Hana", "Ivo", "Jun", "Kofi", "Lena")
_CITIES = ("Paris", "Tokyo", "Berlin", "Madrid")

_RATINGS = ("good", "fair", "poor")
_TOPICS = (
    *("room", "bed", "view", "breakfast", "dinner", "staff", "parking", "pool", "gym", "wifi"),
    *("price", "location", "noise", "shower", "lobby", "bar", "garden", "lift", "heating", "checkout"),
)

_TICKET = record(
    department=_one_of("billing", "shipping", "technical", "sales"),
    priority=_one_of("low", "medium", "high"),
    customer_mood=_one_of("happy", "calm", "angry"),
    contact_channel=_one_of("email", "phone", "chat"),
    refund_requested=_BOOLEAN,
    is_new_customer=_BOOLEAN,
)
_ORDER = record(
    customer=record(
        membership=_one_of("gold", "silver", "bronze"),
        address=record(city=_one_of(*_CITIES), is_business=_BOOLEAN),
    ),
    item=record(
        category=_one_of("books", "toys", "shoes", "tools"),
        quantity={"type": "integer", "minimum": 1, "maximum": 9},
        delivery=record(speed=_one_of("standard", "express"), gift_wrapped=_BOOLEAN),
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
    schema = record(**_TICKET["properties"], context={"type": "integer", "enum": [number]})
    return Case(case.instructions, case.text, schema, case.max_tokens, {**case.truth, "ticket": number})


def survey(number: int, fields: int = 20) -> Case:
    """Booleans and enums in turn, with a short note."""
    topics = _TOPICS[:fields]
    schema = record(**{topic: _one_of(*_RATINGS) if place % 2 else _BOOLEAN for place, topic in enumerate(topics)})
    dice = random.Random(number)
    text = f"Review {number}: {dice.choice(_NAMES)} liked the {dice.choice(topics)} but not the {dice.choice(topics)}."
    return Case(f"Read the note and answer in JSON of this form: {_outline(schema)}", text, schema, 400)


def routing(number: int) -> Case:
    """A ticket's four enums, as a tool's arguments."""
    case = flat(number)
    schema = record(**{name: field for name, field in _TICKET["properties"].items() if "enum" in field})
    return Case(f"Route the ticket with arguments of this form: {_outline(schema)}", case.text, schema, 200)


_SURNAMES = ("Okafor", "Lindqvist", "Marchetti", "Tanaka", "Kowalczyk", "Fernandes", "Whitfield", "Haddad")
_FIRMS = ("Northwind Traders", "Blue Harbour Foods", "Alder Street Dental", "Kestrel Marine Supply", "Oak Hill School")
_STREETS = ("Maple Avenue", "Old Mill Road", "Harbour View Lane", "King Edward Street", "Station Approach")
_GOODS = (
    *("stainless steel water bottles", "ergonomic office chairs with armrests", "boxes of recycled printer paper"),
    *("wireless barcode scanners", "heavy duty canvas tool bags", "adjustable LED desk lamps"),
)
_WISHES = (
    "Please leave the boxes with the porter at the side entrance",
    "Please call ahead because the loading bay closes at noon",
    "Please pack each item separately and include a printed invoice",
    "Please do not deliver on a Friday as the office is empty",
)
_LETTERS = (
    "Dear Sir or Madam,\n\nMy name is {customer} and I work for {company}. Under order number {order_number}, we would "
    "like to buy {product}. Send them to {street}, {city}, by {delivery_date}. {note}. You can reach me at {email} or "
    "on {phone}.",
    "Hello,\n\nThis is {customer} from {company}, about order {order_number}. We need {product} by {delivery_date}. "
    "Our address is {street} in {city}. My email is {email} and my phone number is {phone}. {note}.\n\nThank you.",
    "Order {order_number}\n\n{company} wishes to order {product}, to arrive by {delivery_date} at {street}, {city}. "
    "{note}. With any questions, ring {phone} or write to {email}.\n\nYours faithfully,\n{customer}",
)
_FAULTS = (
    "The export button does nothing when the report has more than fifty rows",
    "The app signs me out every time I switch to another window",
    "My invoices show last year's address even after I changed it in the settings",
    "Photos that I upload from my phone appear sideways in the gallery",
    "The calendar sends every reminder twice and an hour too late",
)
_ERRORS = ("Request timed out after {} seconds", "Unexpected token at position {}", "Session {} is no longer valid")
_ATTEMPTS = (
    "I cleared the browser cache and restarted my laptop",
    "I reinstalled the app and tried it on a different network",
    "I asked a colleague to try it from her own account",
)


def _person(dice: random.Random) -> tuple[str, str]:
    first, last = dice.choice(_NAMES), dice.choice(_SURNAMES)
    return f"{first} {last}", f"{first}.{last}@example.com".lower()


def _letter(number: int) -> tuple[str, Json]:
    dice = random.Random(number)
    customer, email = _person(dice)
    order = {
        "customer": customer,
        "company": dice.choice(_FIRMS),
        "order_number": f"PO-{number}-{dice.randint(10, 99)}",
        "product": dice.choice(_GOODS),
        "street": f"{dice.randint(2, 250)} {dice.choice(_STREETS)}",
        "city": dice.choice(_CITIES),
        "delivery_date": f"{dice.randint(1, 28)} {dice.choice(('March', 'June', 'October'))} 2027",
        "email": email,
        "phone": f"555-{dice.randint(100, 199):04}",
        "note": dice.choice(_WISHES),
    }
    return dice.choice(_LETTERS).format(**order), order


def _with_example(task: str, text: str, answer: Json) -> str:
    """A small model copies only when it is shown how. The example also gives n-gram drafts the keys to find."""
    return f"{task}\n\nExample:\n{text}\n\nAnswer:\n{json.dumps(answer)}"


def letter(number: int) -> Case:
    """A document to a record: ten strings copied from a letter."""
    text, order = _letter(number)
    instructions = _with_example("Copy the order's details from the letter into JSON.", *_letter(0))
    return Case(instructions, text, record(**dict.fromkeys(order, _STRING)), 300, order)


def _complaint(number: int) -> tuple[tuple[str, ...], Json]:
    dice = random.Random(number)
    customer, email = _person(dice)
    fault, attempt = dice.choice(_FAULTS), dice.choice(_ATTEMPTS)
    error = dice.choice(_ERRORS).format(number)
    turns = (
        f"Hi, I am {customer}. {fault}.",
        "Sorry about that. Is there an error message, and what have you tried?",
        f"It says: {error}. {attempt}. Please open a ticket and reply to {email}.",
    )
    arguments = {"customer": customer, "problem": fault, "error_message": error, "tried": attempt, "email": email}
    return turns, {"name": "open_ticket", "arguments": arguments}


def call(number: int) -> Case:
    """A tool call that quotes the conversation. It is asked for by its schema: servers describe `tools` differently."""
    (*earlier, last), truth = _complaint(number)
    example_turns, example = _complaint(0)
    instructions = _with_example("Call open_ticket, quoting the customer.", "\n".join(example_turns), example)
    schema = record(name=_one_of("open_ticket"), arguments=record(**dict.fromkeys(truth["arguments"], _STRING)))
    return Case(instructions, last, schema, 300, truth, tuple(earlier))


def _story(number: int, schema: Json | None) -> Case:
    dice = random.Random(number)
    text = f"Story {number}: write five hundred words about {dice.choice(_NAMES)}'s week in {dice.choice(_CITIES)}."
    # The stories are much alike. With a salt each, there is nothing to draft from.
    return Case("You are a novelist.", text, schema, 48, cache_salt=str(number))


def prose(number: int) -> Case:
    """Free text inside JSON. Like `free` it runs into the token limit, so both count the same tokens."""
    return _story(number, record(story={"type": "string", "minLength": 1000}))


def free(number: int) -> Case:
    return _story(number, None)


WORKLOADS: dict[str, Workload] = {make.__name__: make for make in (flat, nested, letter, call, prose, free, fresh)}
