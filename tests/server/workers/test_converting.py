"""Dates, times and amounts as people write them."""

import pytest

from strictserve.workers.converting import readings


@pytest.mark.parametrize(
    ("value_type", "text", "wanted"),
    [
        ("date", "July 4th, 1776", ["1776-07-04"]),
        ("date", "3 de marzo de 2021", ["2021-03-03"]),
        ("date", "2019年7月4日", ["2019-07-04"]),
        ("date", "2019/07/04", ["2019-07-04"]),
        ("date", "24.12.19", ["2019-12-24"]),
        ("date", "03/04/2023", ["2023-04-03", "2023-03-04"]),
        ("date", "4 May 2020 3pm", ["2020-05-04"]),
        ("date", "July 2019", ["2019-07"]),
        ("date", "29 February", ["YYYY-02-29"]),
        ("date", "31/02/2020", []),
        # Nothing is taken from the server's clock.
        ("date", "Friday", []),
        ("date", "tomorrow", []),
        ("date-time", "3:30 PM", []),
        ("date-time", "4 May 2020", ["2020-05-04"]),
        ("date-time", "1 May 2020 15:30 CET", ["2020-05-01T15:30:00+01:00"]),
        ("time", "12 am", ["00:00:00"]),
        ("time", "15h30", ["15:30:00"]),
        ("time", "4 May 2020", []),
        ("number", "12,50", ["12.5"]),
        ("number", "1,250.00", ["1250"]),
        ("number", "1.250,75", ["1250.75"]),
        ("number", "1\u202f250,5", ["1250.5"]),
        ("number", "1'250.50", ["1250.5"]),
        ("number", "1,25,000", ["125000"]),
        ("number", "1,250", ["1250", "1.25"]),
        ("number", "1,2,3", []),
    ],
)
def test_the_readings_of_a_text(value_type, text, wanted):
    assert readings(value_type, text) == wanted
