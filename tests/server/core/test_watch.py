"""A jump pauses where the model may mean another value than the grammar's, and nowhere else."""

import pytest

from strictserve.core.watch import Watch

WATCH = Watch(keys=["limit", "sort by"], commas=True)


@pytest.mark.parametrize(
    ("recent", "forced", "appended"),
    [
        ('{"at": "07:30', '",| "|room|":', ""),
        ("<parameter=at>\n07:30", "\n|</|parameter|>", ""),
        ('{"agent": 0', ',| "|name|":', ""),
        ('{"on": "2019', "-", ""),
        ('{"code": "print("', "}", ""),
        ('{"a": true, "', 'name|":', 'name|":'),
        ('{"total": 1,', ' "|paid|":', ""),
        ('{"done": true,', ' "|paid|":| "', ' "|paid|":| "'),
        ('{"query": "tea",', ' "|limit|":| ', ' "|limit|":'),
        ('{"query": "tea",', ' "|sort| by|":| "', ' "|sort| by|":'),
        ('{"query":"tea","', 'limit|":"', "limit"),
        ('{"limit":', ' "', ""),
        ('{"limit": ', '"', '"'),
        ("call:find{limit", ":|<escape>", ":"),
    ],
)
def test_the_forced_tokens_before_the_pause(recent, forced, appended):
    pieces = forced.encode().split(b"|")
    assert b"|".join(pieces[: WATCH.before_pause(recent.encode(), pieces)]).decode() == appended
