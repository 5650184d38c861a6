"""Each family's own calls and thoughts pass the masks and are read back, and nothing else can be misread."""

import functools
import json
import random

import jsonschema
import numpy as np
import pytest

from strictserve.chat.reasoning.thinking import ThinkingReader
from strictserve.chat.renderer import Conversation, Renderer
from strictserve.chat.tools.config import read_tool_config
from strictserve.chat.tools.formats import PLAIN
from strictserve.chat.tools.reader import CallReader
from strictserve.core.constraints import as_constraint
from strictserve.core.errors import ApiError
from strictserve.workers.compiling import SchemaCompiler
from strictserve_grammar import Compiler
from tests.support.calls import LAMP, MESSAGES, PET, TEMPLATE, closed, named, tool
from tests.support.families import KEYED_STYLES, STYLES, renderer
from tests.support.models import MODEL, tokenizer

TEXT = {"type": "string"}
TREE = {"type": "object", "properties": {"name": TEXT, "kids": {"type": "array", "items": {"$ref": "#/$defs/tree"}}}}
NOTE = {
    "type": "object",
    "properties": {
        "text": TEXT,
        "code": {"type": "string", "pattern": "^[0-9']{2,3}$"},
        "size": {"anyOf": [{"type": "integer", "minimum": 1, "maximum": 9}, TEXT, {"type": "null"}]},
        "tags": {"type": "array", "items": {"enum": ["a", "b'", True, None]}, "uniqueItems": True},
        "tree": {"$ref": "#/$defs/tree"},
        "counts": {"type": "object", "additionalProperties": {"type": "number"}},
    },
    "required": ["text"],
    "$defs": {"tree": TREE},
}
FEW = {"type": "object", "properties": {"a": {"type": "boolean"}, "b": {"const": 1}, "c": {"enum": ["1", "x"]}}}
OPEN = {"type": "object", "properties": {"a": TEXT}, "additionalProperties": {"type": "integer"}}
SCHEMAS = {"note": NOTE, "note_lamp": closed(on={"type": "boolean"}, room=TEXT), "few": FEW, "open": OPEN, "ping": None}
TOOLS = [tool(name, schema) for name, schema in SCHEMAS.items()]
AWKWARD = {
    "tree": {"name": "é, a: [b]", "kids": [{}, {"kids": []}]},
    "text": "\n \"q\" 's' \\n </para <b> 5 }) \n",
    "size": "12 inches",
    "code": "07",
}
CALLS = [
    ("note", AWKWARD),
    ("note", {"text": "true", "size": None}),
    ("note_lamp", {"on": True, "room": ""}),
    ("few", {"c": "1", "a": False}),
    ("open", {"z": 1, "a": "2"}),
    ("ping", {}),
]


@functools.cache
def compiler():
    return Compiler.from_pretrained(MODEL)


@functools.cache
def worker():
    return SchemaCompiler(compiler().vocabulary)


@functools.cache
def compiled(tag):
    return worker()(tag, False, "structural_tag").grammar


def shape_of(style, tools=TOOLS, choice="auto", content=None, **options):
    options |= {"calls": style} if style else {}
    content = content and as_constraint("json_schema", content, "guided_json")
    return renderer().chat(Conversation(MESSAGES, content, read_tool_config(tools, choice, None), options))[1]


def matcher_of(shape, **limits):
    return compiler().load(compiled(shape.constraint.schema)).matcher(**limits)


def passes(shape, text):
    vocabulary = compiler().vocabulary
    return all(map(matcher_of(shape).advance, [*vocabulary.encode(text.encode()), vocabulary.end_tokens[0]]))


def own_text(style, calls=(), content="", thought=None, **options):
    stated = [
        {
            "id": f"functions.{name}:{index}" if style == "kimi" else f"abcdefgh{index}",
            "function": {"name": name, "arguments": value},
        }
        for index, (name, value) in enumerate(calls)
    ]
    turn = {"role": "assistant", "content": content, "tool_calls": stated, "reasoning_content": thought}
    text = tokenizer().apply_chat_template(
        [turn], chat_template=TEMPLATE.read_text(), tokenize=False, calls=style, **options
    )
    return text.rpartition("<|im_start|>assistant\n")[2].removesuffix("<|im_end|>\n")


def read(shape, text, size):
    """The thought, the text and the calls, from pieces of this size. Arguments must be in json.dumps' layout."""
    thinking = shape.thinking and ThinkingReader(shape.thinking)
    reader = shape.calling and CallReader(shape.calling, shape.content is None)
    thought, said, arguments = "", "", {}
    for start in range(0, len(text) + size, size):
        more, is_all, pieces = text[start : start + size], start >= len(text), []
        if thinking:
            more_thought, more = thinking.read(more, is_all)
            thought += more_thought
        if reader and (not thinking or thinking.is_over):
            more, pieces = reader.read(more, is_all)
        said += more
        for piece in pieces:
            arguments[piece.call] = arguments.get(piece.call, "") + piece.text
    assert not (reader and reader.problem()), text
    return thought, said, [(call.name, json.loads(text, object_pairs_hook=once)) for call, text in arguments.items()]


def walk(shape, chance):
    """Short tokens where it can, so that quotes, escapes and the starts of marks come up."""
    vocabulary, matcher, written = compiler().vocabulary, matcher_of(shape, max_tokens=110), b""
    short = np.array([len(piece) <= 2 for piece in vocabulary.pieces])
    while not matcher.finished:
        allowed = np.unpackbits(matcher.mask().view(np.uint8), bitorder="little")[: vocabulary.size]
        token = int(chance.choice(np.flatnonzero(allowed & short if (allowed & short).any() else allowed)))
        assert matcher.advance(token)
        written += vocabulary.text_bytes(token)
    return written.decode()


def once(pairs):
    assert len(dict(pairs)) == len(pairs)
    return dict(pairs)


@pytest.mark.parametrize("style", STYLES)
def test_a_templates_own_calls_pass_and_are_read_back(style):
    shape = shape_of(style)
    assert shape.calling.may_repeat == (style not in ("llama", "harmony"))
    for calls in [CALLS] if shape.calling.may_repeat else [[call] for call in CALLS]:
        text = own_text(style, calls)
        assert passes(shape, text), text
        assert read(shape, text, 1) == read(shape, text, 1000) == ("", "", calls)


@pytest.mark.parametrize("style", STYLES)
def test_text_stays_text(style):
    for content, text in ((None, "[See] {this} <tool"), (PET, '{"kind": "cat", "age": 3, "indoors": true}')):
        shape, written = shape_of(style, content=content), own_text(style, content=text)
        assert passes(shape, written)
        assert read(shape, written, 1) == ("", text, [])


@pytest.mark.parametrize("style", KEYED_STYLES)
def test_what_breaks_the_schema_or_could_be_misread_is_masked(style):
    shape = shape_of(style)
    mark = shape.calling.call_format.keyed.closing_mark
    wrong = [{}, {"text": "a", "code": "1"}, {"text": "a", "size": 10}, {"text": "a", "tags": ["a", "a"]}]
    for arguments in [*wrong, {"text": "a", "other": 1}, *[{"text": f"a{mark}b"}] * bool(mark)]:
        assert not passes(shape, own_text(style, [("note", arguments)])), arguments


@pytest.mark.parametrize("style", STYLES)
def test_random_walks_are_read_as_valid_calls(style):
    shape, chance = shape_of(style, choice="required"), random.Random(17)
    for _ in range(3):
        for name, arguments in read(shape, walk(shape, chance), 3)[2]:
            jsonschema.validate(arguments, SCHEMAS[name] or {"const": {}})


@pytest.mark.parametrize("style", KEYED_STYLES)
def test_all_up_to_the_first_value_is_forced(style):
    shape = shape_of(style, [tool("set_level", closed(level={"type": "integer"}))], named("set_level"))
    text, matcher = own_text(style, [("set_level", {"level": 7})]), matcher_of(shape)
    lead = compiler().vocabulary.encode(text[: text.index("<calls>") + 1].encode()) if style == "typed_xml" else []
    assert all(map(matcher.advance, lead))
    assert "level" in tokenizer().decode(matcher.forced_tokens()).partition("set_level")[2]


@pytest.mark.parametrize(
    ("style", "thinks"), [("key_value", "glm"), ("gemma", "gemma"), ("harmony", "in channels"), ("xml", "optionally")]
)
def test_a_thought_stays_out_of_the_answer(style, thinks):
    pet, cases = '{"kind": "cat", "age": 3, "indoors": true}', []
    for thought in ("Hm, é.", None):
        cases += [(shape_of(style, thinks=thinks), CALLS[2:3], "", thought)]
        cases += [(shape_of(style, [], content=PET, thinks=thinks), [], pet, thought)]
    for shape, calls, content, thought in cases:
        text = own_text(style, calls, content, thought, thinks=thinks)
        assert passes(shape, text), text
        found, *answer = read(shape, text, 1)
        assert (found.strip(), *answer) == (thought or "", content, calls)


def test_llama_4_may_write_the_bare_call_that_its_template_asks_for():
    shape, text = shape_of("llama4"), '{"name": "few", "parameters": {"b": 1}}'
    assert passes(shape, text)
    assert read(shape, text, 1) == ("", "", [("few", {"b": 1})])


@pytest.mark.parametrize(
    ("style", "parser"),
    [
        ("xml", "qwen3_coder"),
        ("key_value", "glm47"),
        ("gemma", "gemma4"),
        ("kimi", "kimi_k2"),
        ("pythonic_unmarked", "llama4_pythonic"),
    ],
)
def test_vllms_own_parser_reads_random_walks_alike(style, parser):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tool_parsers import ToolParserManager

    word = {"type": "string", "pattern": "^[a-z][a-z0-9 ]{0,6}[a-z]$"}
    items = {"type": "array", "items": closed(at={"enum": [1, 2.5]}, name=word), "maxItems": 2}
    tools = [tool("note", closed(code={"enum": ["7", "true"]}, on={"type": "boolean"}, word=word, items=items))]
    request = ChatCompletionRequest(messages=MESSAGES, tools=tools)
    shape, chance = shape_of(style, tools, "required"), random.Random(3)
    for _ in range(3):
        text = walk(shape, chance)
        theirs = ToolParserManager.get_tool_parser(parser)(tokenizer(), request.tools).extract_tool_calls(text, request)
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in theirs.tool_calls]
        assert read(shape, text, 2)[2] == calls, text


def test_gpt_oss_may_write_each_header_of_xgrammars_tag():
    from xgrammar import get_model_structural_tag

    def begins(value):
        children = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
        return [value] if isinstance(value, str) else [text for child in children for text in begins(child)]

    known = get_model_structural_tag("harmony", [tool("set_lamp", LAMP)]).model_dump()
    heads, shape = (
        [text for text in begins(known) if "functions.set_lamp" in text],
        shape_of("harmony", [tool("set_lamp", LAMP)]),
    )
    assert len(heads) >= 3
    assert all(passes(shape, head + '{"room": "hall", "on": true}') for head in heads)


@pytest.mark.parametrize(
    ("style", "schema"),
    [
        ("nested_xml", LAMP),
        ("xml", closed(tag={"enum": ["</parameter>"]})),
        ("pythonic", {**FEW, "maxProperties": 1}),
        ("gemma", closed(**{"a b": TEXT})),
    ],
)
def test_what_a_format_cannot_write_gets_the_plain_one(style, schema, caplog):
    fresh = Renderer(tokenizer(), 4000, TEMPLATE.read_text())
    talk = Conversation(MESSAGES, None, read_tool_config([tool("f", schema)], "auto", None), {"calls": style})
    for _ in range(2):
        assert fresh.chat(talk)[1].calling.call_format is PLAIN
    assert caplog.text.count("plain format") == 1


def test_a_template_that_lists_tools_but_writes_no_call_gets_its_familys_format():
    template = (
        "{{ '<|tool_list_start|>' ~ tools | tojson }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}"
    )
    call = {"id": "1", "type": "function", "function": {"name": "few", "arguments": {"a": True, "c": "x"}}}
    talk = [*MESSAGES, {"role": "assistant", "content": "", "tool_calls": [call]}, {"role": "tool", "content": "Done"}]
    prompt, shape = Renderer(tokenizer(), 4000, template).chat(
        Conversation(talk, None, read_tool_config(TOOLS, "auto", None))
    )
    written = "<|tool_call_start|>[few(a=True, c='x')]<|tool_call_end|>"
    assert tokenizer().decode(prompt.tokens).endswith(f"[assistant]{written}[tool]Done")
    assert passes(shape, written)


def test_a_callers_own_tag_may_not_use_the_format_of_arguments():
    with pytest.raises(ApiError, match="keyed_arguments"):
        as_constraint("structural_tag", json.loads(shape_of("xml").constraint.schema), "structural_tag")
