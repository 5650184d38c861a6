"""A conversion takes a garbled value's place without a seam, wherever the engine's pieces break."""

import asyncio
import json

import pytest

from strictserve.core.constraints import as_constraint
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding, Prompt, Sampling, TokenLogprob
from strictserve.serving.typed_values import TypedValues
from strictserve.workers.pools import grammar_pool
from strictserve_grammar import Compiler
from tests.support.calls import closed
from tests.support.models import MODEL

DATE, NUMBER = {"type": "string", "format": "date"}, {"type": "number"}
MOMENT = {"type": "string", "format": "date-time"}


class Script:
    """Under a mask it writes the first of `answers` that fits the opening, and without one, `free`."""

    context_tokens = 200

    def __init__(self):
        self.compiler = Compiler.from_pretrained(MODEL)
        self.vocabulary = self.compiler.vocabulary

    async def generate(self, request):
        if not isinstance(request.ending, GrammarEnding):
            self.probes += 1
            yield Delta(self.free, finish_reason="length")
            return
        opening = list(request.ending.opening)
        start = b"".join(map(self.vocabulary.text_bytes, opening))
        rest = next(each.encode() for each in self.answers if each.encode().startswith(start))[len(start) :]
        tokens = self.vocabulary.encode(rest)
        for place in range(0, len(tokens) + 1, self.size):
            part = opening * (not place) + tokens[place : place + self.size]
            rows = [TokenLogprob.certain(token, 0) for token in part]
            yield Delta("", part, rows, "stop" if place + self.size > len(tokens) else None)


@pytest.fixture(scope="module")
def answer():
    script = Script()

    async def run(schema, prompt, answers, free, size=1, budget=None, is_in_json=True, opening=b""):
        script.answers, script.free, script.size, script.probes = answers, free, size, 0
        ending = GrammarEnding(script.compiler.json_schema(schema).dump(), script.vocabulary.encode(opening), budget)
        request = EngineRequest(Prompt(script.vocabulary.encode(prompt.encode())), 150, Sampling(), ending)
        outputs = values.generate(request, as_constraint("json_schema", schema, "schema"), lambda: is_in_json)
        deltas = [delta async for delta in outputs]
        whole = Delta.joined(deltas)
        assert [delta.finish_reason for delta in deltas] == [None] * (len(deltas) - 1) + ["stop"]
        assert [row.token for row in whole.logprobs] == whole.tokens
        assert b"".join(map(script.vocabulary.text_bytes, whole.tokens)).decode() == whole.text
        return whole.text, script.probes

    with asyncio.Runner() as runner:
        pool = grammar_pool(script.vocabulary)
        values = TypedValues(script, pool)
        yield lambda *arguments, **options: runner.run(run(*arguments, **options))
        runner.run(pool.close())


@pytest.mark.parametrize("size", [1, 3, 100])
@pytest.mark.parametrize(
    ("schema", "text", "garbled", "meant"),
    [
        (DATE, "14 July 2019", '"1479-07-14"', '"2019-07-14"'),
        ({"type": "string", "format": "time"}, "3:30 PM", '"03:30:00Z"', '"15:30:00Z"'),
        ({"type": "string", "pattern": r"^\d\d:\d\d$"}, "3:30 PM", '"33:00"', '"15:30"'),
        (NUMBER, "12,50 EUR", "1250", "12.5"),
        (NUMBER, "2.399,90 €", "2.39999", "2399.9"),
        (MOMENT, "2019-07-04T15:30:00", '"2019-07-04T15:30:00.000-08:15"', '"2019-07-04T15:30:00Z"'),
        (MOMENT, "4 July 2019", '"4000-07-04T20:19:00Z"', '"2019-07-04T00:00:00Z"'),
        (MOMENT, "4 July 2019 9:00 CET", '"4000-07-04T20:19:00Z"', '"2019-07-04T09:00:00+01:00"'),
        (NUMBER, "-12,50 EUR", "-12", "-12.5"),
        ({"type": "integer"}, "$1,250", "1", "1250"),
    ],
)
def test_a_garbled_value_is_converted(answer, size, schema, text, garbled, meant):
    record = closed(who={"type": "string"}, value=schema, more={"type": "boolean"})
    answers = [f'{{"who": "Zoë 😀", "value": {value}, "more": true}}' for value in (garbled, meant)]
    assert answer(record, f"It was {text}.", answers, f'{text}", "more', size) == (answers[1], 1)


def test_so_is_one_that_is_the_whole_answer(answer):
    assert answer(NUMBER, "12,50 EUR", ["1250", "12.5"], '12,50"')[0] == "12.5"
    assert answer(DATE, "", ['"2512-02-23"', '"2023-12-25"'], '25\\/12\\/2023"')[0] == '"2023-12-25"'


@pytest.mark.parametrize(
    ("schema", "written", "free", "options"),
    [
        (DATE, '"2019-07-21"', '2020-01-01"', {}),  # The model writes the type's form by itself.
        (DATE, '"1479-07-14"', 'soon"', {}),
        (DATE, '"1479-07-14"', '14 July 2019"', {"is_in_json": False}),
        (DATE, '"1479-07-14"', '14 July 2019"', {"opening": b'{"value": "14'}),  # The caller has begun it.
        (DATE | {"pattern": "^1"}, '"1479-07-14"', '14 July 2019"', {}),
        ({"type": "integer"}, "1250", '12,50 EUR"', {}),  # Cents
        (NUMBER | {"minimum": 100}, "1250", '12,50 EUR"', {}),
        (NUMBER, "12", '12 pens"', {}),
        (NUMBER, "12.50", '12,50 EUR"', {}),
        (NUMBER, "12", '12,50 EUR"', {"budget": 8}),
    ],
)
def test_a_value_stays_unless_the_model_meant_another_that_is_valid(answer, schema, written, free, options):
    whole = f'{{"value": {written}}}'
    assert answer(closed(value=schema), "12 pens at 12,50 EUR on 14 July 2019", [whole], free, **options)[0] == whole


def test_few_values_cost_a_second_look(answer):
    dates = [f"2020-01-0{day}" for day in range(1, 9)]
    schema, whole = {"type": "array", "items": DATE}, json.dumps(dates)
    assert answer(schema, " ".join(dates), [whole], "2020-") == (whole, 0)
    assert answer(schema, "Some dates", [whole], "2020-") == (whole, 4)
