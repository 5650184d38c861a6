"""A calibration is a stored format: what version 1 means is fixed here."""

import math

import pytest

from strictserve.core.calibration import Calibration, Task
from strictserve.core.errors import ApiError

SCHEMA = {"type": "object", "properties": {"team": {"enum": ["a", "b"]}, "name": {"type": "string"}}}
EARLIER = [
    {"role": "system", "content": "Sort."},
    {"role": "user", "content": "Hello"},
    {"role": "assistant", "content": '{"team": "a"}'},
]
MADE_FOR = {"model": "m", "schema": SCHEMA, "earlier": EARLIER, "options": {}, "shown": True}
STORED = {
    "object": "calibration",
    "version": 1,
    "task": {
        "model": "m",
        "json_schema": "f68ac1f9fcd46938",
        "instructions": "17062e62336388cb",
        "examples": "7e763c425af7a854",
        "prompt_options": "fa6d749d0eeb751c",
    },
    "score_fields": True,
    "corrections": {"/team": {"scale": 2, "offsets": {'"a"': math.log(3)}}},
    "curves": {"value": {"slope": 0.5, "intercepts": {"*": 0, "/tags/*": math.log(2)}}},
    "precision": 0.9,
    "risk": 0.1,
    "threshold": 0.7,
    "unlabelled_fields": ["/note"],
}


def test_version_1_keeps_its_meaning():
    calibration = Calibration.read(STORED)
    calibration.require_made_for(Task.of(**MADE_FOR))
    corrected = calibration.logprobs("/team", {'"a"': math.log(1 / 3), '"b"': math.log(2 / 3)})
    assert math.exp(corrected['"a"']) == pytest.approx(3 / 7)
    assert calibration.confidence("/name", "x", 0.9) == pytest.approx(3 / 4)
    assert calibration.confidence("/tags/3", "x", 0.9) == pytest.approx(6 / 7)
    assert calibration.confidence("/name", None, 0.9) == 0.9
    assert calibration.review({"/team": 0.7, "/name": 0.69, "/note": 0}) == ["/name"]


def test_a_stored_calibration_is_sent_as_it_was_stored():
    """The digests in `extract`'s results files depend on it."""
    assert Calibration.read(STORED).model_dump() == STORED


def test_the_order_of_keywords_and_the_layout_of_an_example_make_no_difference():
    earlier = [*EARLIER[:2], {"role": "assistant", "content": '{"team":"a"}'}]
    assert Task.of(**MADE_FOR | {"schema": dict(reversed(SCHEMA.items())), "earlier": earlier}) == Task.of(**MADE_FOR)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"model": "other"}, "another model (m, and not other)"),
        ({"schema": SCHEMA | {"properties": dict(reversed(SCHEMA["properties"].items()))}}, "another schema"),
        ({"earlier": EARLIER[1:]}, "other instructions"),
        ({"earlier": EARLIER[:1]}, "other examples"),
        ({"shown": False}, "another schema_in_prompt or chat_template_kwargs"),
    ],
)
def test_a_difference_is_named(change, named):
    with pytest.raises(ApiError) as refusal:
        Calibration.read(STORED).require_made_for(Task.of(**MADE_FOR | change))
    assert f"made for {named}." in str(refusal.value)


@pytest.mark.parametrize(
    ("stored", "cause"),
    [
        ({"calibration": STORED, "report": {}}, "as it came"),
        (STORED | {"version": 2}, "version 2"),
        (STORED | {"threshold": 7}, "threshold"),
        (STORED | {"corrections": {"/team": {"scale": 1e308}}}, "scale"),
    ],
)
def test_a_damaged_calibration_is_refused_with_its_cause(stored, cause):
    with pytest.raises(ApiError, match=cause):
        Calibration.read(stored)
