"""What must hold for any input.

A constraint is refused with a ConstraintError, or else it passes between processes, never leads into a dead end, and
gives answers that the last check accepts. An answer that its grammar allows is read the same in any pieces.
"""

import asyncio
import codecs
import json
import sys
import zlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from random import Random
from typing import Any

import numpy as np

from strictserve.chat.output_format import OutputFormat
from strictserve.chat.reasoning.tags import THINK
from strictserve.chat.reasoning.thinking import Thinking
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import read_tool_config
from strictserve.core.constraints import Constraint, as_constraint
from strictserve.core.generation import Delta, FreeEnding
from strictserve.serving.output_parser import OutputParser
from strictserve.serving.output_validator import Verdict
from strictserve.validation import AnswerValidator
from strictserve_grammar import Compiler, ConstraintError, Grammar
from strictserve_grammar.analysis import unpack
from tests.grammar.frontends import driving
from tests.support.calls import closed, tool
from tests.support.families import STYLES, call_format

_EXAMPLES = Path(__file__).parents[2] / "examples/grammars"
_NOTE = closed(text={"type": "string"}, more={"type": "array", "items": {"type": "number"}})
_JSON = {"type": "json_schema", "json_schema": closed(a={"type": "integer"})}
_TAG = {"type": "tag", "begin": "<f>", "content": _JSON, "end": ["</f>", "\n"]}
_TEXT = {"type": "any_text", "excludes": ["no"], "max_chars": 9, "max_tokens": 5, "not_starting_with": ["<"]}
_FORMATS = [
    {"type": "triggered_tags", "triggers": ["<f"], "tags": [_TAG], "at_least_one": False, "stop_after_first": True},
    {"type": "sequence", "elements": [{**_TAG, "begin": "<think>", "content": _TEXT, "end": "</think>"}, _JSON]},
    {"type": "tags_with_separator", "tags": [_TAG], "separator": ","},
    {"type": "or", "elements": [{"type": "const_string", "value": "a"}, {"type": "regex", "pattern": "b+"}]},
    {"type": "repeat", "min": 1, "max": 3, "content": {"type": "grammar", "grammar": 'root ::= "x" [0-9]?'}},
]
_CALL = '<tool_call>\n{"name": "note", "arguments": {"text": "a\\"}\\u00e9", "more": [1, 2.5]}}\n</tool_call>'
SEEDS: dict[str, list[Any]] = {
    "regex": [r"^(?:[a-c]{1,3}|\d+)\.\w?$", r"(?i)(?=a)(?!ab)[^\s\x41-\u00e9]*?\p{L}\b", r"(?P<x>a|)(?s:.){2,}\n\Z"],
    "gbnf": [
        'root ::= ("a" | x){1,3} [^b-d\\x41]* # c\nx ::= \'\\u00e9\'? . root+ | ""',
        _EXAMPLES / "arithmetic.gbnf",
    ],
    "lark": [
        'start: a ("," a)* [B]\n?a: INT | "(" start ")" -> x | "k"i~1..2\nB.2: /[a-c]+/i "0".."9"\n'
        '%import common.INT\n%ignore " "\n',
        "start: pair{A}+\npair{x}: x x?\nA: ESCAPED_STRING | /a|b/\n%import common (ESCAPED_STRING, WS)\n%ignore WS\n",
    ],
    "structural_tag": [
        *({"type": "structural_tag", "format": each} for each in _FORMATS),
        {"structures": [{"begin": "<f>", "schema": {"type": "null"}, "end": "</f>"}], "triggers": ["<f"]},
    ],
    "template": [
        {"text": "{{a {a}-{b}{c}", "slots": {"a": {"regex": "a*"}, "b": {"choice": ["1"]}, "c": {"json": {}}}}
    ],
    "shell": [
        {"commands": {"ls": {"flags": ["-l", "--all"], "required": ["-l"], "max_flags": 2, "max_args": 1}}},
        {
            "commands": {"git log": {"options": {"-n": "[0-9]+", "--to=": "a b|'"}, "args": ["x.*"], "min_args": 1}},
            "max_pipes": 1,
        },
    ],
    "output": [f"{chr(number)}<think>a</think>\n\nHi. {_CALL}\n{_CALL}" for number in range(0, 70, 5)],
}
JSON_KINDS = ("structural_tag", "template", "shell")
_SPARE_TOKENS = 12


def input_for(name: str, seed: Any) -> bytes:
    text = seed.read_text() if isinstance(seed, Path) else json.dumps(seed) if name in JSON_KINDS else seed
    return bytes([list(SEEDS).index(name)]) + text.encode()


def target_of(data: bytes) -> str:
    return list(SEEDS)[data[0] % len(SEEDS) if data else 0]


def warm_up(names: list[str]) -> None:
    """Imports and tables must not be cut short by the limit on an input's time."""
    for name in names:
        check(input_for(name, SEEDS[name][0]))
    for style in STYLES if "output" in names else ():
        call_format(style)


def check(data: bytes) -> None:
    name, dice = target_of(data), Random(zlib.crc32(data))
    if name == "output":
        check_output(data[1:], dice)
    else:
        text = data[1:].decode(errors="surrogateescape")  # JSON can carry a lone surrogate.
        with suppress(ConstraintError):
            check_constraint(name, json.loads(text) if name in JSON_KINDS else text, dice)


@cache
def _compiler() -> Compiler:
    return Compiler(driving.compiler().vocabulary, cache_bytes=0)


@cache
def _validator() -> AnswerValidator:
    """It raises the limit on recursion, which a compile worker does not."""
    limit, validator = sys.getrecursionlimit(), AnswerValidator()
    sys.setrecursionlimit(limit)
    return validator


def check_constraint(kind: str, value: Any, dice: Random) -> None:
    grammar = _compiler().load(_compiler().constraint(kind, value).dump())
    if grammar.min_tokens < 100:
        answer = b"".join(_written(grammar, grammar.min_tokens + dice.randrange(_SPARE_TOKENS), b"", dice)).decode()
        problem = _validator()(json.dumps(value), answer, kind)
        assert problem is None, f"{answer!r}: {problem}"


def _written(grammar: Grammar, budget: int, wanted: bytes, dice: Random) -> list[bytes]:
    """An answer's tokens, which follow the wanted text wherever the grammar lets them."""
    vocabulary, matcher, pieces = _compiler().vocabulary, grammar.matcher(budget), list[bytes]()
    while not matcher.finished:
        marker = next((token for name, token in vocabulary.markers.items() if wanted.startswith(name.encode())), None)
        token = marker or next(iter(vocabulary.index.by_piece.get(wanted[:1], ()) if wanted else ()), -1)
        wanted = wanted[len(vocabulary.text_bytes(token)) or 1 :]
        if not matcher.advance(token):
            allowed = np.flatnonzero(unpack(matcher.mask()))
            assert len(allowed), f"a dead end after {pieces}"
            token = int(dice.choice(allowed))
            assert matcher.advance(token), f"the mask allows {token} after {pieces}, and the matcher does not"
        pieces.append(vocabulary.text_bytes(token))
    return pieces


@cache
def _output_format(number: int) -> tuple[OutputFormat, Grammar]:
    number, style = divmod(number, len(STYLES))
    spelling = call_format(STYLES[style])
    thinking = (None, Thinking(THINK, is_open=True), Thinking(THINK, is_open=False))[number % 3]
    choice, content = (("required", None), ("auto", None), ("auto", _NOTE))[number // 3 % 3]
    tool_config = read_tool_config([tool("note", _NOTE), tool("note_all")], choice, number < 9)
    assert tool_config
    calling = Calling(tool_config, spelling)
    output_format = OutputFormat(content and as_constraint("json_schema", content, "guided_json"), calling, thinking)
    constraint = output_format.constraint
    assert constraint
    return output_format, _compiler().constraint(constraint.kind, json.loads(constraint.schema), "any")


class _LastCheck:
    """In this process, and with an AssertionError for a failure."""

    async def require_valid(self, constraint: Constraint, answer: str, sources: object) -> Verdict:
        problem = _validator()(constraint.schema, answer, constraint.kind)
        assert problem is None, f"{answer!r}: {problem}"
        return Verdict(None)

    def failure(self, param: str, problem: str) -> Exception:
        return AssertionError(problem)


def check_output(data: bytes, dice: Random) -> None:
    output_format, grammar = _output_format(data[0] if data else 0)
    tokens = _written(grammar, grammar.min_tokens + len(data) + 1, data[1:], dice)
    pieces = list(codecs.iterdecode(tokens, "utf-8")) or [""]

    async def read(pieces: list[str]) -> tuple[object, ...]:
        parser = OutputParser(output_format, FreeEnding(), _LastCheck(), lambda token: b"")  # type: ignore[arg-type]
        deltas = [*map(Delta, pieces[:-1]), Delta(pieces[-1], finish_reason="stop")]
        whole = Delta.joined([await parser.parse(delta) for delta in deltas])
        calls = [(piece.call.index, piece.call.name, character) for piece in whole.calls for character in piece.text]
        return whole.reasoning, whole.text, calls, whole.finish_reason

    assert asyncio.run(read(pieces)) == asyncio.run(read(["".join(pieces)])), f"pieces matter in {''.join(pieces)!r}"
