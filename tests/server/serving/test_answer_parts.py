"""Thinking, text and calls are read back the same, wherever the engine's pieces happen to break."""

import asyncio
import json
import random

import jsonschema
import numpy as np
import pytest

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import read_tool_config
from strictserve.chat.tools.formats import BARE, HERMES
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, FreeEnding
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import OutputValidator
from strictserve.workers.pools import validation_pool
from strictserve_grammar import Compiler
from tests.support.calls import LAMP, PET, closed, named, tool
from tests.support.families import call_format
from tests.support.models import MODEL

LLAMA, MISTRAL, MISTRAL_LIST = map(call_format, ("llama", "mistral", "mistral_list"))
NOTE = closed(text={"type": "string"})
SCHEMAS = {"note": NOTE, "note_lamp": LAMP, "ping": {"const": {}}}
TOOLS = [tool("note", NOTE), tool("note_lamp", LAMP), tool("ping")]
DIGITS = {"type": "custom", "name": "dial", "format": {"type": "grammar", "syntax": "regex", "definition": "[0-9]*"}}
AWKWARD = json.dumps({"text": '}\n</tool_call> \\" {[TOOL_CALLS]\\'})
ON = '{"room": "hall", "on": true}'


def shape(spelling=None, choice="auto", parallel=True, content=None, thinking=None, tools=TOOLS):
    calling = Calling(read_tool_config(tools, choice, parallel), spelling) if spelling else None
    return OutputFormat(content and as_constraint("json_schema", content, "guided_json"), calling, thinking)


def hermes(name, arguments):
    return f'<tool_call>\n{{"name": "{name}", "arguments": {arguments}}}\n</tool_call>'


@pytest.fixture(scope="module")
def read():
    """Gives the thinking, the text, the calls and the finish reason."""

    async def run(shape, pieces, finish, stop):
        parser, deltas = OutputParser(shape, FreeEnding(stop), check, lambda token: b""), []
        for delta in [*map(Delta, pieces[:-1]), Delta(pieces[-1], finish_reason=finish)]:
            if not (deltas and deltas[-1].finish_reason):
                deltas.append(await parser.parse(delta))
        inputs = {}
        for piece in (piece for delta in deltas for piece in delta.calls):
            assert piece.is_first == (piece.call not in inputs)
            inputs[piece.call] = inputs.get(piece.call, "") + piece.text
        thought, text = ("".join(getattr(delta, part) for delta in deltas) for part in ("reasoning", "text"))
        return thought, text, [(call.name, text) for call, text in inputs.items()], deltas[-1].finish_reason

    with asyncio.Runner() as runner:
        pool = validation_pool()
        check = OutputValidator(pool)
        yield lambda shape, pieces, finish="stop", stop=None: runner.run(run(shape, pieces, finish, stop))
        runner.run(pool.close())


def breaks(text):
    return [[text], [*text, ""], *([text[:place], text[place:]] for place in range(1, len(text), 3))]


BOTH = [("note", AWKWARD), ("note_lamp", ON)]
OPEN, OPTIONAL = Thinking(THINK, is_open=True), Thinking(THINK, is_open=False)


@pytest.mark.parametrize(
    ("form", "written", "parts"),
    [
        (
            shape(HERMES),
            f"Well <then.\n{hermes('note', AWKWARD)}\n{hermes('note_lamp', ON)}",
            ("", "Well <then.", BOTH),
        ),
        (shape(HERMES), "No call <tool \n", ("", "No call <tool \n", [])),
        (shape(HERMES, "required"), hermes("ping", "{}"), ("", "", [("ping", "{}")])),
        (shape(HERMES, content=NOTE), '{"text": "<tool_call>"}', ("", '{"text": "<tool_call>"}', [])),
        (shape(HERMES, content=NOTE), hermes("note_lamp", ON), ("", "", [("note_lamp", ON)])),
        (shape(LLAMA), f'{{"name": "note", "parameters": {AWKWARD}}}', ("", "", BOTH[:1])),
        (shape(LLAMA), '{"na', ("", '{"na', [])),
        (shape(MISTRAL), f"[TOOL_CALLS]note[ARGS]{AWKWARD}[TOOL_CALLS]note_lamp[ARGS]{ON}", ("", "", BOTH)),
        (
            shape(MISTRAL_LIST),
            f'[TOOL_CALLS][{{"name": "note", "arguments": {AWKWARD}}}, {{"name": "note_lamp", "arguments": {ON}}}]',
            ("", "", BOTH),
        ),
        (shape(BARE, named("note"), thinking=OPEN), f"Hm {{</think>\n\n{AWKWARD}", ("Hm {", "", BOTH[:1])),
        (shape(HERMES, tools=[DIGITS]), '<tool_call>\n{"name": "dial"}\n112', ("", "", [("dial", "112")])),
        (shape(BARE, "required", tools=TOOLS[:1]), f"{AWKWARD}\n{AWKWARD}", ("", "", BOTH[:1] * 2)),
        (shape(BARE, "required", tools=[DIGITS]), "", ("", "", [("dial", "")])),
        (shape(thinking=OPTIONAL), "<think>a </thin</think>\n\n\nb", ("a </thin", "\nb", [])),
        (shape(thinking=OPTIONAL), "<thin", ("", "<thin", [])),
        (shape(HERMES, thinking=OPEN), f"{hermes('ping', '{}')}</think>\n\nNo", (hermes("ping", "{}"), "No", [])),
    ],
    ids=lambda value: repr(value[:20]) if isinstance(value, str) else "",
)
def test_the_parts_do_not_depend_on_the_breaks(read, form, written, parts):
    for pieces in breaks(written):
        assert read(form, pieces) == (*parts, "tool_calls" if parts[2] else "stop")


def test_a_call_cut_anywhere_ends_with_length_and_leaks_no_markup(read):
    written = f"{hermes('note_lamp', ON)}\n{hermes('note_lamp', ON)}"
    for end in range(len("<tool_call>"), len(written) + 1):
        _, text, made, finish = read(shape(HERMES), [written[:end]], "length")
        assert (text, finish) == ("", "length")
        assert all(ON.startswith(arguments) for _, arguments in made)
    assert read(shape(BARE, named("ping"), thinking=OPEN), ["Hm </th"], "length") == ("Hm </th", "", [], "length")


def test_a_stop_string_ends_free_text_only(read):
    for pieces in breaks(f"a END</think>\n\nb EN END {hermes('ping', '{}')}"):
        assert read(shape(HERMES, thinking=OPEN), pieces, stop=["END"]) == ("a END", "b EN ", [], "stop")
    for pieces in breaks("h" + hermes("note_lamp", ON)):
        assert read(shape(HERMES), pieces, stop=["hall"]) == ("", "h", [("note_lamp", ON)], "tool_calls")


@pytest.mark.parametrize(
    ("form", "written"),
    [
        (shape(HERMES), hermes("note_lamp", '{"room": "cellar", "on": true}')),
        (shape(HERMES), hermes("unknown", "{}")),
        (shape(HERMES), hermes("ping", "{}")[:-1]),
        (shape(HERMES), hermes("ping", "[]")),
        (shape(HERMES, "required"), "Hello"),
        (shape(HERMES, parallel=False), f"{hermes('ping', '{}')}\n{hermes('ping', '{}')}"),
        (shape(HERMES, content=PET), "{}"),
        (shape(BARE, "required", tools=[DIGITS]), "one"),
        (shape(BARE, named("ping"), thinking=OPEN), "Still thinking"),
    ],
    ids=range(9),
)
def test_what_the_masks_should_have_prevented_fails_the_last_check(read, form, written):
    with pytest.raises(ApiError) as caught:
        read(form, [written])
    assert caught.value.code == "last_check_failed"


@pytest.fixture(scope="module")
def compiler():
    return Compiler.from_pretrained(MODEL)


def walk(compiler, constraint, chance):
    """Any allowed token, but often a short one, so that marks and endings come up."""
    vocabulary = compiler.vocabulary
    matcher = compiler.constraint(constraint.kind, json.loads(constraint.schema)).matcher(max_tokens=120)
    marks = [token for mark in (b"<tool_call>", b"[TOOL_CALLS]", b"</think>") for token in vocabulary.encode(mark)]
    written, plan = b"", []
    while not matcher.finished:
        plan = plan or marks[chance.randrange(len(marks)) :] * (chance.random() < 0.5)
        token = plan.pop(0) if plan else None
        if token is None or not matcher.advance(token):
            token = chance.choice(np.flatnonzero(np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")))
            assert matcher.advance(int(token))
        written += vocabulary.text_bytes(token)
    return written.decode()


@pytest.mark.parametrize("spelling", [HERMES, LLAMA, MISTRAL, MISTRAL_LIST], ids=range(4))
@pytest.mark.parametrize(
    "fields",
    [{}, {"choice": "required"}, {"content": PET, "parallel": False}, {"thinking": Thinking(THINK, False, budget=5)}],
    ids=["auto", "required", "beside a schema", "thinking"],
)
def test_random_walks_read_back_as_valid_parts(read, compiler, spelling, fields):
    form, chance = shape(spelling, **fields), random.Random(6)
    for _ in range(6):
        _, text, made, finish = read(form, [walk(compiler, form.constraint, chance)])
        assert finish == ("tool_calls" if made or "choice" in fields else "stop")
        for name, arguments in made:
            jsonschema.validate(json.loads(arguments), SCHEMAS[name])
        if "content" in fields and not made:
            jsonschema.validate(json.loads(text), PET)
