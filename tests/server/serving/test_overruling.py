"""What the model meant takes the place of a value that the mask overruled, in every notation and in any pieces."""

import asyncio
import json
import re
from dataclasses import replace
from decimal import Decimal
from itertools import chain

import pytest
from pydantic import TypeAdapter

from strictserve.chat.output_format import OutputFormat, Prefill
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import as_constraint
from strictserve.core.conventions import Conventions
from strictserve.core.generation import Delta, GrammarEnding, Overruling, Prompt, Sampling, Source, TokenLogprob, Usage
from strictserve.serving.generator import GenerationRequest, Generator
from strictserve.workers.pools import Workers
from strictserve_grammar import Compiler, MatcherInputs
from tests.support.calls import closed, tool
from tests.support.families import STYLES, call_format
from tests.support.models import MODEL

NUMBER, INTEGER, STRING = {"type": "number"}, {"type": "integer"}, {"type": "string"}
DATE, MOMENT, DURATION = ({"type": "string", "format": name} for name in ("date", "date-time", "duration"))
CLOCK = {"type": "string", "pattern": "^([01][0-9]|2[0-3]):[0-5][0-9]$"}
LEVEL = {"enum": ["low", "very_high"]}


def nullable(schema):
    return {"anyOf": [schema, {"type": "null"}]}


class Script:
    """A model that means to write `meant`, under the real masks and jumps. Off that text it takes the first way out."""

    context_tokens, default_max_tokens, forces_opening = 600, None, True

    def __init__(self):
        self.compiler = Compiler.from_pretrained(MODEL)
        self.vocabulary = self.compiler.vocabulary
        self.spelling, self.end = self.vocabulary.text_bytes, self.vocabulary.end_tokens[0]
        ways_out = "\"'}]),Z1T0-:PD n<\n/" + "".join(map(chr, range(33, 127)))
        self.ways_out = [self.end, *(self.vocabulary.encode(each.encode())[0] for each in ways_out)]

    def text(self, tokens):
        return b"".join(map(self.spelling, tokens))

    def wanted(self, context):
        written = self.text(context)
        for meant in (self.meant, self.otherwise):
            if meant.startswith(written):
                return [*self.vocabulary.encode(meant[len(written) :]), self.end][0]
        return None

    async def generate(self, request):
        self.requests += 1
        ending, context = request.ending, request.prompt.tokens[self.prompt_length :]
        if not isinstance(ending, GrammarEnding):
            for left in reversed(range(request.max_tokens)):
                context = [*context, self.wanted(context) or self.end]
                yield Delta(
                    "", context[-1:], finish_reason="stop" if context[-1] == self.end else None if left else "length"
                )
        matcher = self.compiler.load(ending.grammar).matcher(
            inputs=MatcherInputs(ending.budget, sources=ending.sources)
        )
        assert all(map(matcher.advance, ending.opening))
        tokens, overrulings, sent, steps = list(ending.opening), [], 0, 0
        context = [*context, *(ending.opening if ending.shown is None else ending.shown)]
        while not matcher.finished and (ending.budget or len(tokens) < request.max_tokens):
            wanted = self.wanted(context)
            tried = chain([wanted], self.ways_out, range(self.vocabulary.size))
            token = next(each for each in tried if each is not None and matcher.advance(each))
            if wanted not in (None, token) and ending.watch:
                overrulings.append(Overruling(len(tokens), wanted, self.share))
            forced = list(matcher.forced_tokens())
            if ending.watch:
                recent = self.text([*tokens, token])[-64:]
                forced = forced[: ending.watch.before_pause(recent, [*map(self.spelling, forced)])]
            assert all(map(matcher.advance, forced))
            tokens, context, steps = [*tokens, token, *forced], [*context, token, *forced], steps + 1
            finish = "stop" if matcher.finished else "length" if len(tokens) >= request.max_tokens else None
            if finish or steps % self.size == 0:
                new = tokens[sent : request.max_tokens]
                rows = [TokenLogprob.certain(each, 0) for each in new if each != self.end]
                text = self.text(new).decode(errors="ignore")
                yield Delta(
                    text, new, rows, finish, overrulings=overrulings, usage=Usage(completion_tokens=len(tokens))
                )
                sent, overrulings = len(tokens), []


@pytest.fixture(scope="module")
def script():
    return Script()


@pytest.fixture(scope="module")
def stream(script):
    async def run(
        shape, meant, prompt="It was 1,5.", size=1, share=1.0, max_tokens=300, closes=False, otherwise="", **conventions
    ):
        """`otherwise` is what the model writes once it has been led off `meant`."""
        shape = OutputFormat(as_constraint("json_schema", shape, "schema")) if isinstance(shape, dict) else shape
        tokens = script.vocabulary.encode(prompt.encode())
        script.meant, script.otherwise, script.size, script.share = meant.encode(), otherwise.encode(), size, share
        script.prompt_length, script.requests = len(tokens), 0
        tokens += shape.prefill.tokens if shape.prefill else ()
        request = GenerationRequest(
            [Prompt(tokens, sources=(Source(prompt),))], shape, Sampling(logprobs=0), max_tokens, closes
        )
        return [
            delta async for _, delta in generator.generate(replace(request, conventions=Conventions(**conventions)))
        ]

    with asyncio.Runner() as runner:
        workers = Workers(script.vocabulary)
        generator = Generator(script, workers, 1 << 24)
        yield lambda *arguments, **options: runner.run(run(*arguments, **options))
        runner.run(workers.close())


@pytest.fixture
def answer(stream):
    """Gives the content or the last call's arguments, and each overruled value's text and outcome."""

    def run(*arguments, **options):
        whole = Delta.joined(stream(*arguments, **options))
        assert whole.finish_reason in ("stop", "tool_calls")
        text = "".join(piece.text for piece in whole.calls if piece.call is whole.calls[-1].call)
        return json.loads(text or whole.text), {
            at: (each.text, each.outcome) for at, each in (whole.overruled or {}).items()
        }

    return run


@pytest.mark.parametrize(
    ("schema", "meant", "value", "outcome"),
    [
        (DATE, '"14 July 2019"', "2019-07-14", "converted"),
        (DATE, "July 4, 2019", "2019-07-04", "converted"),
        (CLOCK, '"07:30 PM"', "19:30", "converted"),
        (MOMENT, '"July 9, 2024 3:00 PM ET"', "2024-07-09T15:00:00-04:00", "converted"),
        (DURATION, '"90 minutes"', "PT90M", "converted"),
        (NUMBER, '"2.399,90 €"', 2399.9, "converted"),
        (NUMBER, "12,50", 12.5, "converted"),
        (NUMBER, "1/2", 0.5, "converted"),
        (INTEGER, "007", 7, "converted"),
        (INTEGER | {"minimum": 0}, "5k", 5000, "converted"),
        (nullable(NUMBER), '"-12,50"', -12.5, "converted"),
        (nullable(STRING), "None", None, "converted"),
        (nullable(LEVEL), '"Very High"', "very_high", "converted"),
        ({}, "True", True, "converted"),
        (NUMBER, '"1,250"', 1.25, "chosen"),
        (DATE, '"14 March 62"', "1962-03-14", "chosen"),
        (nullable(DATE), '"next Friday"', None, "dropped"),
        (nullable(INTEGER), '"12-15"', None, "dropped"),
    ],
)
def test_a_value_is_read_as_its_type(answer, schema, meant, value, outcome):
    record = closed(who=STRING, value=schema, more={"type": "boolean"})
    written = f'{{"who": "Zoë 😀", "value": {meant}, "more": true}}'
    wanted = {"who": "Zoë 😀", "value": value, "more": True}
    for size in (1, 100):  # How many samples come in one delta
        assert answer(record, written, size=size) == (wanted, {"/value": (meant.strip('"'), outcome)})


@pytest.mark.parametrize(
    ("meant", "value", "outcome"),
    [
        ("north\n\tsouth", "north\n\tsouth", "converted"),
        ('print("done")', 'print("done")', "converted"),
        ('say "hi", then d["k"] too', 'say "hi", then d["k"] too', "converted"),
        (r"print(\'done\')", "print('done')", "converted"),
        (r"^\d+$", r"^\d+$", "converted"),
        (r"C:\new\dir", "C:\new\\dir", "chosen"),
        ("caf\\u00e9 " + "and more " * 12 + "\nend", "café " + "and more " * 12 + "\nend", "converted"),
    ],
)
def test_a_string_is_mended_and_not_cut(answer, meant, value, outcome):
    written = f'{{"text": "{meant}", "n": 1}}'
    assert answer(closed(text=STRING, n=INTEGER), written) == ({"text": value, "n": 1}, {"/text": (value, outcome)})


def test_the_opening_leaves_the_first_value_to_the_model(answer):
    assert answer(closed(x=NUMBER | {"minimum": 0}), '{"x": .75}') == ({"x": 0.75}, {"/x": (".75", "converted")})


def test_every_item_of_a_long_list_is_read(answer):
    schema, prices = closed(prices={"type": "array", "items": NUMBER}), [f"{each},50" for each in range(1, 8)]
    for written in (json.dumps({"prices": prices}), f'{{"prices": [{", ".join(prices)}]}}'):
        value, overruled = answer(schema, written)
        assert value == {"prices": [each + 0.5 for each in range(1, 8)]}
        assert overruled == {f"/prices/{index}": (text, "converted") for index, text in enumerate(prices)}


@pytest.mark.parametrize("layout", [{}, {"indent": 2}, {"separators": (",", ":")}], ids=str)
@pytest.mark.parametrize("nulls", ["a", "b", "c", "ab", "bc", "abc"])
def test_null_for_an_optional_key_leaves_it_out(answer, layout, nulls):
    members = {"a": INTEGER | {"minimum": 0}, "b": LEVEL, "c": {"type": "array"}}
    stated = {"a": 1, "b": "low", "c": []}
    written = json.dumps({"x": stated | dict.fromkeys(nulls), "y": "z"}, **layout)
    value, overruled = answer(closed(x={"type": "object", "properties": members}, y=STRING), written)
    assert value == {"x": {key: each for key, each in stated.items() if key not in nulls}, "y": "z"}
    assert overruled == {f"/x/{key}": ("null", "dropped") for key in nulls}


QUOTED = {"type": "object", "properties": dict.fromkeys("abc", STRING | {"x-verbatim": True})}


@pytest.mark.parametrize("key", "abc")
@pytest.mark.parametrize("invented", ["Unknown", "N/A", "", "Herbal tea"])
def test_an_optional_verbatim_key_is_left_out_if_its_value_is_invented(answer, script, monkeypatch, key, invented):
    monkeypatch.setattr(script, "ways_out", [*script.vocabulary.encode(b' "'), *script.ways_out])
    stated = {"a": "Tazo", "b": "green tea", "c": "20 bags"}
    value, overruled = answer(QUOTED, json.dumps(stated | {key: invented}), prompt="Tazo green tea, 20 bags")
    assert value == {name: each for name, each in stated.items() if name != key}
    assert overruled == {f"/{key}": (invented, "dropped")}


@pytest.mark.parametrize(("meant", "led_to"), [("Green", "green"), ("bag", "bags"), ("green chai", "green tea")])
def test_a_verbatim_value_that_only_needs_the_sources_spelling_is_kept(answer, script, monkeypatch, meant, led_to):
    monkeypatch.setattr(script, "ways_out", [*script.vocabulary.encode(f'{led_to}"'.encode()), *script.ways_out])
    written, otherwise = (json.dumps({"a": each}) for each in (meant, led_to))
    assert answer(QUOTED, written, prompt="Tazo green tea, 20 bags", otherwise=otherwise) == ({"a": led_to}, {})


def test_a_verbatim_value_in_another_letter_case_is_found_where_the_mask_led_elsewhere(answer):
    value, overruled = answer(QUOTED, '{"a": "Green Tea", "b": "Tazo"}', prompt="Tazo green tea, 20 bags")
    assert (value, overruled) == ({"a": "green tea", "b": "Tazo"}, {"/a": ("Green Tea", "converted")})


@pytest.mark.parametrize("style", STYLES)
def test_a_calls_arguments_are_read_in_any_notation(answer, style):
    schema = closed(day=DATE, rows={"type": "array", "items": closed(price=NUMBER)}, note=STRING)
    schema["properties"]["limit"] = INTEGER
    spelling = call_format(style)
    shape = OutputFormat(
        None, Calling(read_tool_config([tool("bill", schema), tool("ping")], "required", False), spelling)
    )
    stated = {"day": "14 July 2019", "limit": None, "rows": [{"price": "5k"}], "note": "ok"}
    written = spelling.written([("bill", dict(sorted(stated.items())) if spelling.sorts_keys else stated)])
    if spelling.keyed and spelling.keyed.notation == "bare":
        quote = spelling.keyed.quote
        written = written.replace('{"price": "5k"}', f"{{price:{quote}5k{quote}}}")
    value, overruled = answer(
        shape, spelling.leads[0] + written.replace("{id}", "abcdefghi") if spelling.leads else written
    )
    assert value == {"day": "2019-07-14", "rows": [{"price": 5000}], "note": "ok"}
    assert overruled.keys() == {f"/tool_calls/0/{path}" for path in ("day", "limit", "rows/0/price")}


def test_so_is_a_value_that_is_the_whole_answer_or_follows_thinking(answer):
    assert answer(NUMBER, "12,50 EUR") == (12.5, {"": ("12,50 EUR", "converted")})
    assert answer(DATE, '"25\\/12\\/2023"') == ("2023-12-25", {"": ("25/12/2023", "converted")})
    shape = OutputFormat(as_constraint("json_schema", closed(n=NUMBER), "schema"), thinking=Thinking(THINK, True))
    written = f'Ça fait {{"n": 2k}}{THINK.end}{THINK.gap}```json\n{{"n": 5k}}'
    assert answer(shape, written) == ({"n": 5000}, {"/n": ("5k", "converted")})


def test_so_is_a_templates_json(stream):
    slots = {"first": {"json": closed(n=NUMBER)}, "second": {"json": DATE}}
    shape = OutputFormat(as_constraint("template", {"text": "É {first} on {second}.", "slots": slots}, "template"))
    whole = Delta.joined(stream(shape, 'É {"n": 1/4} on "4 May 2020".'))
    assert whole.text == 'É {"n": 0.25} on "2020-05-04".'
    assert whole.overruled.keys() == {"/documents/0/n", "/documents/1"}


def test_the_request_decides_between_readings_before_the_prompt_and_the_model(stream):
    def read(**known):
        last = Delta.joined(stream(closed(at=MOMENT), '{"at": "03/04/2024 7:30 pm"}', **known))
        return json.loads(last.text)["at"], last.overruled["/at"].outcome, last.overruled["/at"].is_certain

    prompt = "On 12/25/2023 at 9 am in Tokyo."
    assert read(prompt=prompt, locale="de", timezone="Europe/Berlin") == ("2024-04-03T19:30:00+02:00", "chosen", True)
    assert read(prompt=prompt) == ("2024-03-04T19:30:00+09:00", "chosen", False)
    assert read() == ("2024-03-04T19:30:00Z", "chosen", False)  # The script's own picks


@pytest.mark.parametrize(
    ("schema", "meant", "options"),
    [
        (DATE, '"soon"', {}),
        (INTEGER, "null", {}),
        (INTEGER, '"12,50"', {}),
        (NUMBER | {"maximum": 100}, '"5k"', {}),
        (nullable(STRING | {"maxLength": 5}), '"a long story"', {}),
        (nullable(DATE), '"soon"', {"share": 0.6}),
        (NUMBER, '"1/3"', {"max_tokens": 12, "closes": True}),
    ],
)
def test_a_value_that_cannot_be_kept_is_listed(answer, schema, meant, options):
    value, overruled = answer(closed(value=schema), f'{{"value": {meant}}}', **options)
    assert value["value"] is not None and overruled == {"/value": (meant.strip('"'), "replaced")}


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (closed(a=DATE, b=NUMBER), '{"a": "2019-07-14", "b": 1250}'),
        (closed(a=STRING, b=NUMBER), 'Sure! {"a": "x", "b": 1}'),
        (closed(a=STRING, b=NUMBER), '{"a": "x", "other": 1}'),
        (closed(a=STRING), '{"a": "x", "more": 1}'),
        (closed(a=STRING, b=NUMBER), '{"a": "x"\n"b": 1}'),
        (closed(a=LEVEL, b=STRING), '{"a": "medium", "b": "x"}'),
    ],
)
def test_an_overruled_key_or_layout_costs_no_second_look(answer, script, schema, written):
    assert (answer(schema, written)[1], script.requests) == ({}, 1)


def test_a_right_value_stays_unlisted(answer):
    assert answer(closed(x=INTEGER), '{"x": 10, "y": 200}') == ({"x": 10}, {})
    assert answer(closed(x=NUMBER), '{"x": {"type": "number"}}')[1] == {}
    assert answer(closed(x=NUMBER), '{"x": 12.50 EUR}') == ({"x": 12.5}, {})


def test_a_model_that_wants_another_key_still_ends_its_value(answer, script, monkeypatch):
    monkeypatch.setattr(script, "ways_out", [*script.vocabulary.encode(b"1"), *script.ways_out])
    assert answer(closed(x=INTEGER), '{"x": 10, "y": 2}') == ({"x": 10}, {})
    assert answer(closed(x=STRING), '{"x": "a", "y": 2}') == ({"x": "a"}, {})


def test_a_number_is_not_padded_in_place_of_its_unit(stream, script, monkeypatch):
    monkeypatch.setattr(script, "ways_out", [*script.vocabulary.encode(b"0"), *script.ways_out])
    assert Delta.joined(stream(closed(x=NUMBER), '{"x": 12.5 kg}')).text == '{"x": 12.5}'


def test_an_amount_is_read_where_pydantic_wants_a_decimal(answer):
    texts = ["$1,234.50", "12.50", "on request", "7,25 EUR", "12 apples"]
    value, overruled = answer(TypeAdapter(list[Decimal]).json_schema(), json.dumps(texts))
    assert value == [1234.5, "12.50", "on request", 7.25, "12 apples"] and overruled.keys() == {"/0", "/3"}
    assert answer({"type": "array", "items": {"type": ["string", "number"]}}, json.dumps(texts)) == (texts, {})


def test_a_stream_holds_back_only_the_value_that_may_change(stream, script):
    story = "once upon a time " * 10
    deltas = stream(closed(a=STRING, b=DATE, c=STRING), json.dumps({"a": "x", "b": "4 May 2020", "c": story}))
    whole = Delta.joined(deltas)
    assert whole.text == json.dumps({"a": "x", "b": "2020-05-04", "c": story})
    assert [row.token for row in whole.logprobs] == whole.tokens[:-1] and script.text(
        whole.tokens
    ) == whole.text.encode()
    assert whole.usage.completion_tokens == len(whole.tokens)
    assert sum(bool(re.fullmatch(" (once|upon|a|time)", delta.text)) for delta in deltas) > 20


def test_a_prefill_is_never_rewritten(stream, script):
    def continued(text):
        prefill = Prefill(text, tuple(script.vocabulary.encode(text.encode())))
        shape = OutputFormat(as_constraint("json_schema", closed(on=DATE), "schema"), prefill=prefill)
        whole = Delta.joined(stream(shape, '{"on": "14 July 2019"}'))
        return json.loads(text + whole.text)["on"], whole.overruled["/on"].outcome

    assert continued('{"on": "') == ("2019-07-14", "converted")
    day, outcome = continued('{"on": "14')
    assert day.startswith("14") and outcome == "replaced"


@pytest.mark.parametrize("size", [1, 5])
@pytest.mark.parametrize(
    ("amount", "bare", "quoted", "value"),
    [
        ("48,90", "4890", "48,90 €", 48.9),
        ("2.399,90", "2.3999000000000002", "2.3999", 2399.9),
        ("1 234,56", "123456", "1 234,56", 1234.56),
        ("7,05", "705" + "0" * 200, "7,05", 7.05),
        ("-3,5", "-35", "-3,5", -3.5),
    ],
)
def test_an_amount_whose_separators_the_model_lost_is_read_from_the_prompt(answer, amount, bare, quoted, value, size):
    texts = {"meant": f'{{"total": {bare}}}', "otherwise": f'{{"total": "{quoted}"}}'}
    found = answer(closed(total=NUMBER), **texts, prompt=f"You owe {amount} €.", size=size)
    assert found == ({"total": value}, {"/total": (amount, "converted")})


@pytest.mark.parametrize(
    ("prompt", "schema", "bare", "quoted"),
    [
        ("Give 48,90 € in cents.", NUMBER, "4890", "4890"),
        ("Give 48,90 € in cents.", INTEGER, "4890", "48,90"),
        ("Order 4890 cost 48,90 €.", NUMBER, "4890", "48,90"),
        ("It cost 1,250 €.", NUMBER, "1250", "1,250"),
        ("It cost 48,90 €.", NUMBER, "48.9", "48,90"),
    ],
)
def test_a_number_that_the_model_may_well_have_meant_stays(answer, prompt, schema, bare, quoted):
    found = answer(closed(n=schema), f'{{"n": {bare}}}', prompt, otherwise=f'{{"n": "{quoted}"}}')
    assert found == ({"n": json.loads(bare)}, {})


def test_keys_that_are_left_out_cannot_keep_a_short_answer_running(script, answer):
    keys = [f"k{number}" for number in range(90)]
    schema = {"type": "object", "properties": dict.fromkeys(keys, INTEGER), "additionalProperties": False}
    value, overruled = answer(schema, json.dumps(dict.fromkeys(keys)), max_tokens=12, closes=True)
    assert script.requests < 2 * (2 * 12 + 48)
    assert {outcome for _, outcome in overruled.values()} == {"dropped", "replaced"}
    assert {f"/{key}" for key in value} == {at for at, (_, outcome) in overruled.items() if outcome == "replaced"}


def test_a_bounded_string_that_the_limit_cuts_gets_no_second_look(script, answer):
    schema = closed(story={"type": "string", "maxLength": 500})
    value, overruled = answer(schema, json.dumps({"story": "Once upon a time " * 20}), max_tokens=12, closes=True)
    assert value["story"].startswith("Once upon") and (overruled, script.requests) == ({}, 1)
