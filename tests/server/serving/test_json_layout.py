"""Whatever layout the model wrote, the reply's JSON is that of json.dumps, in pieces as in whole."""

import asyncio
import codecs
import json
from functools import cache

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from strictserve.api.formatters import logprob_entries
from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import as_constraint
from strictserve.core.generation import Delta, FreeEnding, TokenLogprob
from strictserve.serving.json_layout import EmbeddedRewriter, JsonRewriter
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import Verdict
from strictserve_grammar import Vocabulary
from strictserve_grammar.analysis import Outline, dump_outline
from tests.support.calls import tool
from tests.support.families import call_format
from tests.support.models import MODEL

TEXT = st.text(st.sampled_from('a "\\/`,:{]\n\x01\x7fé日😀u'), max_size=6)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats(allow_nan=False, allow_infinity=False) | TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3),
    max_leaves=8,
)
SPELLINGS = [
    lambda value: json.dumps(value, ensure_ascii=False),
    lambda value: json.dumps(value, separators=(",", ":")).replace("/", "\\/"),
    lambda value: json.dumps(value, indent="\t", ensure_ascii=False) + "\n",
    lambda value: f"```json\n{json.dumps(value, indent=2)}\n```",
]
VALUE = {"name": "Zoë 😀", "a/b": [1, None, {"on": True}], "empty": ""}
ANY = as_constraint("json_schema", {}, "guided_json")
JSON = {"type": "json_schema", "json_schema": {}}


@cache
def vocabulary():
    return Vocabulary.from_pretrained(MODEL)


class Recorder:
    def __init__(self):
        self.checked = []

    async def require_valid(self, constraint, answer, sources):
        self.checked.append(answer)
        return Verdict(None)


def parse(output_format, tokens, size, finish="stop"):
    """The joined deltas, and what the last check saw."""
    check, decoder = Recorder(), codecs.getincrementaldecoder("utf-8")()
    parser = OutputParser(output_format, FreeEnding(), check, vocabulary().text_bytes)

    async def run():
        for start in range(0, len(tokens), size):
            part = tokens[start : start + size]
            text = decoder.decode(b"".join(map(vocabulary().text_bytes, part)))
            rows = [TokenLogprob.certain(token, 0) for token in part]
            delta = await parser.parse(Delta(text, part, rows, finish if start + size >= len(tokens) else None))
            assert len({piece.call for piece in delta.calls}) == len(delta.calls)
            yield delta

    async def collect():
        return Delta.joined([delta async for delta in run()])

    return asyncio.run(collect()), check.checked


def spelled(rows):
    return b"".join(bytes(entry["bytes"]) for entry in logprob_entries(rows, vocabulary().text_bytes)).decode()


@settings(max_examples=150, derandomize=True, deadline=None)
@given(VALUES, st.sampled_from(SPELLINGS), st.sampled_from([1, 3, 1000]))
def test_content_and_logprobs_have_the_fixed_layout(value, spell, size):
    tokens, wanted = vocabulary().encode(spell(value).encode()), json.dumps(value, ensure_ascii=False)
    answer, checked = parse(OutputFormat(ANY), tokens, size)
    assert answer.text == spelled(answer.logprobs) == wanted
    assert checked == [wanted]
    assert answer.tokens == [row.token for row in answer.logprobs] == tokens


@pytest.mark.parametrize("spell", SPELLINGS)
def test_a_cut_answer_is_the_start_of_the_whole(spell):
    written = spell(VALUE)
    for cut in range(len(written)):
        assert json.dumps(VALUE, ensure_ascii=False).startswith(JsonRewriter().rewrite(written[:cut]))


@pytest.mark.parametrize("size", [1, 1000])
@pytest.mark.parametrize(
    ("written", "wanted"),
    [
        ("5e6", "5000000"),
        ('{"a":-12E+03,"b":[1e18,7e0],"1e2":"1e2"}', '{"a": -12000, "b": [1000000000000000000, 7], "1e2": "1e2"}'),
        ("[47e-6, 2.5e6, 1e+16, 1e22, 123456789e12, 0e3, true, false]",) * 2,
    ],
)
def test_a_whole_number_loses_its_exponent_if_its_value_stays(written, wanted, size):
    answer, checked = parse(OutputFormat(ANY), vocabulary().encode(written.encode()), size)
    assert [answer.text] == checked == [wanted] and json.loads(wanted) == json.loads(written)


def test_nothing_but_an_escape_is_held_back():
    rewriter, written = JsonRewriter(), json.dumps(VALUE, ensure_ascii=False)
    assert list(map(rewriter.rewrite, written)) == list(written)


@pytest.mark.parametrize("size", [1, 4, 1000])
@pytest.mark.parametrize("spell", SPELLINGS[:3])
@pytest.mark.parametrize("style", ["hermes", "llama"])
def test_arguments_are_laid_out_and_thinking_is_left_alone(style, spell, size):
    form = call_format(style)
    calling = Calling(read_tool_config([tool("note", {"type": "object"})], "auto", True), form)
    thought, wanted = '{"a":\n1}', json.dumps(VALUE, ensure_ascii=False)
    whole = f"{thought}</think>\n\n{form.opening}{form.head_of('note')}%s{form.tail}"
    tokens = vocabulary().encode((whole % spell(VALUE).strip()).encode())
    answer, checked = parse(OutputFormat(None, calling, Thinking(THINK, is_open=True)), tokens, size)
    assert (answer.reasoning, "".join(piece.text for piece in answer.calls), checked) == (thought, wanted, [wanted])
    assert spelled(answer.logprobs) == whole % wanted


def template(text, **slots):
    return "template", {"text": text, "slots": slots}


def tag(kind, **fields):
    return "structural_tag", {"type": "structural_tag", "format": {"type": kind, **fields}}


@pytest.mark.parametrize(
    ("constraint", "written", "wanted"),
    [
        (
            template("{{a,b}} {raw}: {n},{data} ,", raw={"regex": r'\{"x":\d\}'}, n={"json": {}}, data={"json": {}}),
            '{a,b} {"x":1}: 12,{\n "x":\n[1,"\\u00e9"]} ,',
            '{a,b} {"x":1}: 12,{"x": [1, "é"]} ,',
        ),
        (template("{n}e1 {data}e1", n={"json": {}}, data={"json": {}}), "3e1 [3e1]e1", "3e1 [30]e1"),
        (
            tag("triggered_tags", triggers=["<f>"], tags=[{"begin": "<f>", "content": JSON, "end": "\n</f>"}]),
            'See [1,2]: <f>[1,2]\n</f> and {\n}<f>"\\/"\n</f>',
            'See [1,2]: <f>[1, 2]\n</f> and {\n}<f>"/"\n</f>',
        ),
        (tag("tag", begin="<|im_start|>", content=JSON, end="."), "<|im_start|>[1,2].", "<|im_start|>[1, 2]."),
        (tag("star", content=JSON), '[1,2]{"a":1}', '[1, 2]{"a": 1}'),
        # Until its end this could be JSON, but it is the regex's text.
        (tag("or", elements=[JSON, {"type": "regex", "pattern": r"\[1,2\]!"}]), "[1,2]!", "[1,2]!"),
        (tag("or", elements=[JSON, {"type": "regex", "pattern": r'"\\u0'}]), '"\\u00e9\\u00e9"', '"\\u00e9é"'),
    ],
)
def test_only_the_documents_in_a_template_or_tag_are_rewritten(constraint, written, wanted):
    assert EmbeddedRewriter(Outline(dump_outline(vocabulary(), *constraint))).rewrite(written) == wanted
