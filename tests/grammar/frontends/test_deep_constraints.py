"""However deep a constraint of any kind is, it is refused or it works, on the 2 MiB that a thread may be left with."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import reduce

import pytest

from strictserve_grammar import Compiler, ConstraintError
from tests.grammar.frontends.driving import compiler
from tests.grammar.matchers.walking import allowed

KINDS = {
    "groups": lambda n: ("regex", "(a" * n + ")?" * n),
    "lookaheads": lambda n: ("regex", "(?=a" * n + ")" * n + "a*"),
    "chained GBNF": lambda n: (
        "gbnf",
        "".join(f'r{i} ::= r{i + 1} "a"?\n' for i in range(n)) + f"root ::= r0\nr{n} ::= [b]",
    ),
    "GBNF repeats": lambda n: ("gbnf", 'root ::= ("a" "b"?)' + "{2,3}?" * (n // 10)),
    "chained Lark": lambda n: ("lark", "".join(f"r{i}: r{i + 1}\n" for i in range(n)) + f'start: r0\nr{n}: "b"'),
    "tags": lambda n: (
        "structural_tag",
        {"format": reduce(lambda inner, _: {"type": "star", "content": inner}, range(n), {"type": "any_text"})},
    ),
    "shell": lambda n: ("shell", {"commands": {"ls": {"args": "(a" * n + ")?" * n}}}),
    "a template's schema": lambda n: (
        "template",
        {"text": "{x}", "slots": {"x": {"json": {"type": "array", "prefixItems": [{"type": "null"}] * n}}}},
    ),
}


@pytest.mark.parametrize("depth", [60, 1200])
@pytest.mark.parametrize("name", KINDS)
def test_it_is_refused_or_it_can_be_loaded_and_followed(name, depth):
    def serve():
        vocabulary = compiler().vocabulary
        with suppress(ConstraintError):
            dump = Compiler(vocabulary).constraint(*KINDS[name](depth), "any").dump()
            return Compiler(vocabulary).load(dump).matcher()

    usual = threading.stack_size(2 << 20)
    try:
        with ThreadPoolExecutor(1) as thread:
            matcher = thread.submit(serve).result()
    finally:
        threading.stack_size(usual)
    assert matcher is None or matcher.advance(allowed(matcher)[0])
