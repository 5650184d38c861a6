"""Which tokens count for a value, and which of their rivals count with them."""

import json
import math

import pytest

from strictserve.core.constraints import Constraint
from strictserve.core.generation import Call, CallPiece, Delta, TokenLogprob
from strictserve.serving.confidence import WrittenTokens
from strictserve.serving.value_spans import value_spans

SCHEMA = Constraint("{}", "schema")


def confidence(*places, text=None, content=SCHEMA):
    """A place is a token of probability 0.01, or each token's probability with the written one first."""
    places = [each if isinstance(each, dict) else {each: 0.01} for each in (*places, {"": 0.5, "1": 0.25})]
    pieces = list(dict.fromkeys(piece for place in places for piece in place))
    rivals = [[(pieces.index(piece), math.log(share)) for piece, share in place.items()] for place in places]
    written = WrittenTokens([each[0][0] for each in rivals], lambda token: pieces[token].encode())
    rows = {place: TokenLogprob(*each[0], each) for place, each in enumerate(rivals)}
    spans = value_spans(written.text, 0, Delta(text or written.text.decode()), content)
    return {span.pointer: round(written.confidence(span, rows), 6) for span in spans}


def test_keys_and_layout_do_not_count_and_a_value_does():
    opening, closing = {' "': 0.5, '"': 0.3, " null": 0.2}, {'"}': 0.1, '",': 0.5, '"': 0.3, "ia": 0.1}
    assert confidence("{", "\n ", '"', "é/", '":', opening, {"Ann": 0.5}, closing) == {"/é~1": 0.36}


def test_structure_in_a_values_first_token_is_taken_as_given():
    opening = {' ["': 0.1, '["': 0.2, " []": 0.1, " [": 0.5, " null": 0.1}
    assert confidence('{"a":', opening, {"x": 1}, {'"]': 1}, "}") == {"/a/0": 0.75}


def test_a_number_counts_its_space_and_its_end():
    space, end = {" ": 0.5, ' "': 0.5}, {"}": 0.1, ",": 0.3, "7": 0.4, ".": 0.2}
    assert confidence('{"a":', space, {"4": 0.5}, end) == {"/a": 0.1}
    assert confidence({"4": 1}) == {"": 0.75}


def test_a_literal_counts_in_either_layout():
    assert confidence('{"a":', {" true": 0.4, "true": 0.2, " false": 0.4}, "}") == {"/a": 0.6}


def test_a_fence_and_a_lone_strings_quote_do_not_count():
    assert confidence("```json\n", '"', {"x": 0.5}, {'"': 0.5}, text='"x"') == {"": 0.25}


def test_other_constraints_give_one_value_with_its_end():
    assert confidence({"ye": 0.5}, {"s": 0.5}, content=Constraint('"yes"', "regex", kind="regex")) == {"": 0.125}


@pytest.mark.parametrize(
    ("call", "values"),
    [
        ('I "will {call} <c>{"name": "city", "arguments": {"city":"city","n":[1,true]}}', ['"city"', "1", "true"]),
        ("<function=f>\n<parameter=city>\ncity\n</parameter>\n<parameter=n>\n[1, true]", ["city", "1", "true"]),
        ("<arg_key>city</arg_key><arg_value>city</arg_value><arg_key>n</arg_key><arg_value>[1,true]", None),
        ('[f1(city="city", n=[1, True])]', ['"city"', "1", "True"]),
        ("call:f1{city:<escape>city<escape>,n:[1,true]}", None),
    ],
)
def test_arguments_are_found_in_each_familys_format(call, values):
    piece = CallPiece(Call(0, "id", "f", False), json.dumps({"city": "city", "n": [1, True]}), True, True)
    spans = value_spans(call.encode(), 0, Delta(calls=[piece]), None)
    assert [span.pointer for span in spans] == ["/tool_calls/0/city", "/tool_calls/0/n/0", "/tool_calls/0/n/1"]
    assert [call[span.start : span.end] for span in spans] == (values or ["city", "1", "true"])
    assert spans[0].start <= call.rindex("city") < spans[0].end
