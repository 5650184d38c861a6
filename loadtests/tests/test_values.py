"""The benchmark of values judges as a client would."""

from datetime import UTC, datetime, timedelta
from decimal import Decimal
from random import Random

from loadtests.values.forms import AMOUNT, DURATION, FORMS, LEFT_OUT, LOCAL_MOMENT, MOMENT, OPTIONAL


def test_a_value_is_right_only_if_it_parses_to_what_was_meant():
    noon = datetime(2024, 7, 9, 12, tzinfo=UTC)
    for kind, meant, right, wrong in (
        (AMOUNT, Decimal("12.10"), 12.1, 1210),
        (DURATION, timedelta(minutes=90), "PT1H30M", "P90M"),
        (MOMENT, noon, "2024-07-09T08:00:00-04:00", "2024-07-09T08:00:00-05:00"),
        (LOCAL_MOMENT, noon.replace(tzinfo=None), "2024-07-09T12:00:00", "2024-07-09T12:00:00Z"),
    ):
        answers = ({kind.key: right}, {kind.key: wrong}, {}, None)
        assert [kind.is_right(answer, meant) for answer in answers] == [True, False, False, False]
    assert [OPTIONAL.is_right(answer, LEFT_OUT) for answer in ({}, {"limit": 0})] == [True, False]


def test_every_form_is_drawn_from_its_seed_alone():
    assert [form.draw(Random(1)) for form in FORMS] == [form.draw(Random(1)) for form in FORMS]
    assert len({form.name for form in FORMS}) == len(FORMS)
