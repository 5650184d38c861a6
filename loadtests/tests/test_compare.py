"""Which servers a comparison runs together, and what it compares."""

from contextlib import ExitStack

from loadtests import compare, report
from loadtests.contenders import NGRAM, NO_DRAFTS, OURS, STOCK, Contender
from loadtests.driver import Outcome, Target
from loadtests.workloads import WORKLOADS


def test_at_most_three_engines_are_up_at_a_time(monkeypatch):
    up = set()

    def starter(name):
        def start(stack, *_):
            up.add(name)
            stack.callback(up.remove, name)
            return Contender(Target(name, "", ""))

        return start

    for function, name in {"ours": OURS, "stock": STOCK, "ngram": NGRAM, "no_drafts": NO_DRAFTS}.items():
        monkeypatch.setattr(compare, f"start_{function}", starter(name))
    monkeypatch.setattr(compare, "shared_engine_flags", list)
    options = compare.argument_parser().parse_args(["--workloads", "flat", "free", "letter"])
    with ExitStack() as stack:
        stages = [(set(up), workloads) for _, workloads in compare.stages(stack, options, [])]
    assert stages == [({OURS, STOCK, NGRAM}, ["flat", "letter"]), ({OURS, STOCK, NO_DRAFTS}, ["free"])]
    assert not up


def test_copying_is_compared_with_the_better_stock_setting(tmp_path):
    case = WORKLOADS["letter"](1)
    outcome = Outcome(case, str(case.truth).replace("'", '"'), "stop", 120, 0.1, 1)

    def tally(seconds, passes):
        return report.Tally([outcome], seconds, report.Counter(passes=passes))

    tallies = {
        ("letter", 1, OURS): tally(1, 10),
        ("letter", 1, STOCK): tally(2, 120),
        ("letter", 1, NGRAM): tally(3, 30),
    }
    text = report.markdown(tallies, 0.1)
    assert "| Letter: fewer forward passes than the better stock setting | 1 | 3.00x |" in text
    assert "| Letter: documents/s over the better stock setting | 1 | 2.00x |" in text


def test_the_limit_is_that_of_computing_every_token_as_a_prompts():
    outcome = Outcome(WORKLOADS["letter"](1), "", "stop", 60, 0.1, 1, computed_prompt_tokens=40)
    tallies = {("letter", 16, OURS): report.Tally([outcome], 1), ("letter", 16, STOCK): report.Tally([outcome], 2)}
    assert "| letter | 16 | 40 + 60 | 2.00 | 50% | 4.00x |" in report.markdown(tallies, 0.1, prompt_tokens_a_second=200)
