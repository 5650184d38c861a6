"""Prose that no template made, and that every machine has: paragraphs of Python's language reference."""

from functools import cache
from pydoc_data.topics import topics

from loadtests.real_text import in_laps
from loadtests.workloads import Case, Workload, record

_PASSAGE_WORDS = 60


@cache
def passages() -> list[str]:
    paragraphs = (each for topic in topics.values() for each in topic.split("\n\n"))
    # Indented paragraphs are code, and those that do not end with a full stop are headings or tables.
    running_text = dict.fromkeys(each for each in paragraphs if each[:1].isupper() and each.endswith("."))
    words = " ".join(running_text).replace('"', "").replace("\\", "").encode("ascii", "ignore").decode().split()
    starts = range(0, len(words) - _PASSAGE_WORDS, _PASSAGE_WORDS)
    return [" ".join(words[start : start + _PASSAGE_WORDS]) for start in starts]


def workloads() -> dict[str, Workload]:
    """`prose` is one string in JSON, and `free` is the same text with no constraint."""

    def cases(is_constrained: bool) -> list[Case]:
        schema = record(text={"type": "string"}) if is_constrained else None
        return [
            Case("You write manuals.", f"Write part {number} of the manual for Python.", schema, 300, {"text": text})
            for number, text in enumerate(passages())
        ]

    return {"prose": in_laps(cases(True)), "free": in_laps(cases(False))}
