import pytest

from strictserve.features.upstream.repair.outcomes import NoRoom
from strictserve.features.upstream.repair.prose import Refusal
from tests.grammar.support import default_compiler
from tests.server.features.upstream.repairing import plan, repaired

PHONE = ("regex", r"\d{3}-\d{4}")
DATE = ("regex", r"\d{4}-(0[1-9]|1[0-2])-[0-2]\d")
MOOD = ("choice", ["positive", "negative", "not sure"])
SUM = ("grammar", 'root ::= term (" " [-+*] " " term)*\nterm ::= [0-9]+ | "(" root ")"')
ROWS = ("grammar", 'root ::= ([a-z]+ "," [0-9]+ "\\n")+')
AGE = ("template", {"text": "Age: {age} years.", "slots": {"age": {"regex": "[0-9]{1,2}"}}})
AGE_TAG = {"begin": "<f>", "schema": {"properties": {"age": {"type": "integer"}}, "type": "object"}, "end": "</f>"}
TAGGED = ("structural_tag", {"structures": [AGE_TAG], "triggers": ["<f"]})
SHELL = ("shell", {"commands": {"ls": {"flags": ["-l"], "max_args": 1}}})


@pytest.mark.parametrize(
    ("constraint", "draft", "meant"),
    [
        (PHONE, " 555-1234\n", "555-1234"),
        (PHONE, "```text\n555-1234\n```", "555-1234"),
        (PHONE, "```555-1234```", "555-1234"),
        (PHONE, 'Sure! In 2024 it was "555-1234".', "555-1234"),
        (PHONE, "Call 555-1234, any time.", "555-1234"),
        (PHONE, "It is not 555-0000. It is 555-1234.", "555-1234"),
        (PHONE, "<think>555-0000?</think>\n555-1234", "555-1234"),
        (("regex", r"\d+(\.\d+)?"), "It costs 17.50.", "17.50"),
        (("regex", r"[A-Z]{3}-\d"), "abc-1", "ABC-1"),
        (MOOD, "Positive.", "positive"),
        (MOOD, "The mood is Negative, I think.", "negative"),
        (MOOD, "I am not sure about it", "not sure"),
        (SUM, "To add 2 and 3, write 2 + 3 like so.", "2 + 3"),
        (ROWS, "```csv\r\na,1\r\nb,2\r\n```", "a,1\nb,2\n"),
        (AGE, "Age: 17 yrs", "Age: 17 years."),
        (SHELL, "Run this:\n```bash\nls -l docs\n```", "ls -l docs"),
    ],
)
def test_an_answer_inside_other_text_needs_no_model(constraint, draft, meant):
    kind, value = constraint
    answer, repair = repaired(value, draft, kind)
    assert (answer, repair.tasks) == (meant, [])


@pytest.mark.parametrize(
    ("constraint", "draft", "kept"),
    [
        (DATE, "2024-13-01", "2024-1"),
        (DATE, "It was on 2024-05-xx, I think.", "2024-05-"),
        (PHONE, "five five five", ""),
        (("regex", r"\d+"), "-5", ""),
        (SUM, "(1 + 2 * x) + 5", "(1 + 2 *"),
        (SUM, "```\n((1 + 2\n```", "((1 + 2"),
        (ROWS, "a,1\nb,2\nc,x\nd,4\n", "a,1\nb,2\nc,"),
        (MOOD, "It is not positive.", ""),
        (MOOD, "negligible", ""),
        (TAGGED, 'Ok `so` <f>{"age": "31"}</f>', 'Ok `so` <f>{"age":'),
        (("regex", r'[a-z" ]+(=\d)?'), 'let "a" be=x', 'let "a" be='),
        (AGE, "Age: seventeen years.", "Age:"),
    ],
)
def test_the_model_goes_on_from_the_longest_valid_start(constraint, draft, kept):
    kind, value = constraint
    answer, repair = repaired(value, draft, kind)
    (task,) = repair.tasks
    assert b"".join(map(default_compiler().vocabulary.text_bytes, task.ending.opening)).decode() == kept
    assert answer.startswith(kept)


def test_the_model_chooses_among_several_answers():
    answers = {repaired(PHONE[1], "Try 555-1234 or 555-9999.", "regex", seed)[0] for seed in range(8)}
    assert answers == {"555-1234", "555-9999"}


def test_changes_hold_all_that_is_gone():
    changes = plan(DATE[1], "On 2024-05-xx.", "regex").changes
    assert [(change.action, change.was) for change in changes] == [("stripped", "On "), ("completed", "xx.")]


def test_a_start_that_the_context_cannot_hold_is_not_cut_silently():
    with pytest.raises(NoRoom):
        plan(ROWS[1], "a,1\n" * 200 + "b,?", "grammar")


@pytest.mark.parametrize("constraint", [PHONE, ("regex", "[A-Za-z]+"), ("choice", ["Yes", "No"])])
@pytest.mark.parametrize("draft", ["No, I can't help with that.", "Sorry, I cannot share it. Try 555-1234."])
def test_a_refusal_is_never_repaired(constraint, draft):
    with pytest.raises(Refusal):
        plan(constraint[1], draft, constraint[0])
