"""A batch's file, as people save it and as they get it wrong."""

import gzip
import json
import random
from itertools import groupby

import pytest

from strictserve.features.batches import input_file
from strictserve.features.batches.grouping import sort_key
from strictserve.features.batches.input_file import InputFile
from tests.support.batches import CHAT, chat_file, line, saying

CLEAN = chat_file(["a", "é"], model="one")
GOOD = json.loads(line("b", saying("Hi", model="one")))


def read(content, chunk_bytes=7):
    file = InputFile(CHAT, "one", ["one", "two"])
    chunks = [content[start : start + chunk_bytes] for start in range(0, len(content), chunk_bytes)]
    return [(row["custom_id"], json.loads(row["body"])) for row in file.requests(chunks)], file.errors


@pytest.mark.parametrize(
    "content",
    [
        b"\xef\xbb\xbf" + CLEAN.replace(b"\n", b"\r\n"),
        b"\n" + CLEAN.replace(b"\n", b"\n \n"),
        CLEAN.rstrip(),
        CLEAN.replace(b"\\u00e9", "é".encode()),
        chat_file(["a", "é"]),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content):
    assert read(content) == ([(text, saying(text, model="one")) for text in ("a", "é")], [])


@pytest.mark.parametrize(
    ("bad", "code", "cause"),
    [
        (b'{"custom_id": "b",', "invalid_json_line", "column 19"),
        (b"[]", "invalid_json_line", "JSON object"),
        (b"[" * 100_000, "invalid_json_line", "too deeply"),
        (b"9" * 5000, "invalid_json_line", "digits"),
        ('{"custom_id": "é"}'.encode("cp1252"), "invalid_json_line", "UTF-8 at byte 16"),
        (b"[" + b"[]," * 300_000 + b"1]", "line_too_large", "objects and lists"),
        (GOOD | {"custom_id": None}, "missing_required_parameter", "no custom_id"),
        (GOOD | {"custom_id": 7}, "invalid_type", "string"),
        (GOOD | {"custom_id": "a"}, "duplicate_custom_id", "line 1"),
        (GOOD | {"method": "GET"}, "invalid_method", "POST"),
        (GOOD | {"url": "/v1/responses"}, "mismatched_url", CHAT),
        (GOOD | {"body": "{}"}, "invalid_type", "body"),
        (GOOD | {"body": {"model": "two"}}, "mismatched_model", '"two"'),
        (GOOD | {"response_format": {"type": "json_object"}}, "unknown_parameter", "into body"),
    ],
    ids=lambda value: str(value)[-20:],
)
def test_a_malformed_line_is_named_by_its_number(bad, code, cause):
    _, (error,) = read(CLEAN + b"\n" + (bad if isinstance(bad, bytes) else json.dumps(bad).encode()), 1 << 20)
    assert (error["line"], error["code"]) == (4, code)
    assert cause in error["message"]


@pytest.mark.parametrize(
    ("content", "number", "cause"),
    [
        (b"\r\n", None, "empty"),
        (CLEAN.decode().encode("utf-16"), 1, "UTF-8"),
        (gzip.compress(CLEAN), 1, "uncompressed"),
        (chat_file("ab", model="three"), 1, 'have "one", "two"'),
        (chat_file("abcde"), 4, "at most 3 requests"),
        (b" " * 2000 + CLEAN, 1, "larger than"),
    ],
    ids=range(6),
)
def test_a_fault_of_the_whole_file_is_told_once(content, number, cause, monkeypatch):
    monkeypatch.setattr(input_file, "MAX_REQUESTS", 3)
    monkeypatch.setattr(input_file, "MAX_LINE_BYTES", 1000)
    _, (error,) = read(content)
    assert (error["line"], cause in error["message"]) == (number, True)


def test_requests_are_grouped_by_their_constraint_and_then_by_their_prefixes():
    def body(pattern, system, document, question):
        messages = [
            {"role": "system", "content": system * 200},
            {"role": "user", "content": document * 2000 + question},
        ]
        return {"regex": pattern, "messages": messages, "seed": rng.randrange(100), "user": str(rng.random())}

    rng = random.Random(0)
    cases = [
        (pattern, system, document, str(number))
        for pattern in "ab"
        for system in "cde"
        for document in "fg"
        for number in range(5)
    ]
    rng.shuffle(cases)
    cases.sort(key=lambda case: sort_key(body(*case)))
    assert [len(list(groupby(cases, lambda case, depth=depth: case[:depth]))) for depth in (1, 2, 3)] == [2, 6, 12]
