"""Writes a policy as GBNF, with each word quoted so that the shell reads it as one."""

import string
from typing import Any

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.shell.policy import Command, Pattern, read_policy
from strictserve_grammar.ir.scalars import ScalarError, ranges
from strictserve_grammar.ir.scalars.derivatives import is_empty, moves
from strictserve_grammar.ir.scalars.patterns import whole_term
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.scalars.syntax import MAX_COUNT
from strictserve_grammar.ir.scalars.terms import (
    ANYTHING,
    Kind,
    Term,
    both,
    chars,
    concat,
    either,
    negate,
    repeat,
    words,
)

MAX_RULES = 5000

_BARE = ranges.of_characters(string.ascii_letters + string.digits + "_./:@%+,-")
# Control characters, line separators and the marks that hide or reorder text, which would mislead whoever reads it.
_UNPRINTABLE = ((0, 0x1F), (0x7F, 0x9F), (0x61C, 0x61C), (0x200B, 0x200F), (0x2028, 0x202E), (0x2060, 0x206F))
# Single quotes disarm `$`, the backtick and the backslash, but a second shell on the way would act on them.
_QUOTABLE = ranges.invert([*_UNPRINTABLE, *ranges.of_characters("'\\$`\ufeff")])
_DASH = ranges.of_characters("-")


class Words:
    """Collects in `rules` what its expressions refer to."""

    def __init__(self) -> None:
        self.rules: list[str] = []
        self._names: dict[Term, str] = {}
        self._unwritten: list[Term] = []
        self._known: dict[str, str] = {}

    def word(self, pattern: Pattern) -> str:
        """The name of a rule for the pattern's values: bare, or in single quotes if some of them need that."""
        if pattern.source not in self._known:
            try:
                body = self._quotings(whole_term(pattern.source))
            except ScalarError as error:
                raise ConstraintError(f"A pattern cannot be enforced: {error}", pattern.pointer) from None
            if not body:
                hint = "A value is never empty, never starts with `-`, and holds no ' \\ $ ` or control character."
                raise ConstraintError("The pattern matches no safe value", pattern.pointer, hint=hint)
            self._known[pattern.source] = name = f"word-{len(self._known)}"
            self.rules.append(f"{name} ::= {body}")
        return self._known[pattern.source]

    def _quotings(self, term: Term) -> str:
        bare, quoted = (_undashed(_within(term, alphabet)) for alphabet in (_BARE, _QUOTABLE))
        options = [] if is_empty(bare) else [self._expression(bare)]
        if quoted is not bare and _holds_any(quoted, ranges.subtract(_QUOTABLE, _BARE)):
            options.append(f'"\'" {self._expression(quoted)} "\'"')
        while self._unwritten:
            state = self._unwritten.pop()
            steps = [f"{_class(points)} {self._expression(rest)}" for points, rest in _steps(state)]
            self.rules.append(f"{self._names[state]} ::= " + " | ".join(steps + ['""'] * state.nullable))
        return " | ".join(options)

    def _expression(self, term: Term) -> str:
        if term.kind is Kind.CHARS:
            return _class(term.data)
        if term.kind is Kind.WORDS:
            return "(" + " | ".join(map(literal, term.data)) + ")"
        if term not in self._names:
            if len(self._names) >= MAX_RULES:
                raise ScalarError(f"the policy's patterns need more than {MAX_RULES:,} rules")
            name = self._names[term] = f"part-{len(self._names)}"
            if term.plain:
                self.rules.append(f"{name} ::= {self._plain(term)}")
            else:
                self._unwritten.append(term)  # GBNF has no lookahead, so this one is written state by state.
        return self._names[term]

    def _plain(self, term: Term) -> str:
        parts = [self._expression(part) for part in term.parts]
        if term.kind is not Kind.REPEAT:
            return (" | " if term.kind is Kind.EITHER else " ").join(parts)
        low, high = term.data
        return f"{parts[0]}{{{low},{'' if high > MAX_COUNT else high}}}"


def literal(text: str) -> str:
    return '"' + text.replace('"', '\\"') + '"'


def _within(term: Term, alphabet: Ranges) -> Term:
    if term.kind is Kind.CHARS:
        return chars(ranges.intersect(term.data, alphabet))
    if term.kind is Kind.WORDS:
        return words(text for text in term.data if all(ranges.contains(alphabet, ord(c)) for c in text))
    parts = [_within(part, alphabet) for part in term.parts]
    match term.kind:
        case Kind.REPEAT:
            return repeat(parts[0], *term.data)
        case Kind.NOT:
            return both(negate(term.parts[0]), repeat(chars(alphabet)))
    return {Kind.CONCAT: concat, Kind.EITHER: either, Kind.BOTH: both}[term.kind](*parts)


def _undashed(term: Term) -> Term:
    """Without the empty word, and without those that a program would take for a flag."""
    if not term.nullable and not any(ranges.intersect(points, _DASH) for points, _ in _steps(term)):
        return term
    return either(*(concat(chars(ranges.subtract(points, _DASH)), rest) for points, rest in _steps(term)))


def _holds_any(term: Term, points: Ranges) -> bool:
    if term.kind is Kind.CHARS:
        return bool(ranges.intersect(term.data, points))
    if term.kind is Kind.WORDS:
        return bool(ranges.intersect(ranges.of_characters("".join(term.data)), points))
    if term.plain:
        return any(_holds_any(part, points) for part in term.parts)
    return not is_empty(both(term, concat(ANYTHING, chars(points), ANYTHING)))


def _steps(term: Term) -> list[tuple[Ranges, Term]]:
    """The first characters that lead to a word, grouped by what may follow them."""
    firsts: dict[Term, Ranges] = {}
    for _, points, rest in moves(term):
        if not is_empty(rest):
            firsts[rest] = ranges.merge(firsts.get(rest, ()) + points)
    return [(points, rest) for rest, points in firsts.items()]


def _class(points: Ranges) -> str:
    return "[" + "".join(_point(low) + ("-" + _point(high)) * (high > low) for low, high in points) + "]"


def _point(point: int) -> str:
    if point < 0x80 and chr(point).isalnum():
        return chr(point)
    return f"\\u{point:04x}" if point <= 0xFFFF else f"\\U{point:08x}"


def policy_to_gbnf(policy: dict[str, Any]) -> str:
    """Raises ConstraintError if the policy is invalid."""
    commands, max_pipes = read_policy(policy)
    words = Words()
    names = [f"command-{index}" for index in range(len(commands))]
    rules = ["root ::= command" + _repeated('" | " command', 0, max_pipes), "command ::= " + " | ".join(names)]
    for name, command in zip(names, commands, strict=True):
        parts = [_switches(command, words), _arguments(command, words)]
        rules.append(f"{name} ::= {literal(command.name)}" + "".join(parts[::-1] if command.args_first else parts))
    return "\n".join([*rules, *words.rules]) + "\n"


def _switches(command: Command, words: Words) -> str:
    """The required ones in their order, then the others in any order."""
    flags = {}
    for switch, value in command.switches.items():
        gap = "" if value is None or switch.endswith("=") else " "
        flags[switch] = literal(f" {switch}{gap}") + (f" {words.word(value)}" if value else "")
    required = "".join(f" {flags.pop(switch)}" for switch in command.required)
    return required + _repeated(" | ".join(flags.values()), 0, command.max_flags - len(command.required))


def _arguments(command: Command, words: Words) -> str:
    """One pattern for each position. The last also serves for all that follow."""
    *leading, last = (f'" " {words.word(pattern)}' for pattern in command.args)
    rest = _repeated(last, max(command.min_args - len(leading), 0), command.max_args - len(leading))
    for position, argument in reversed(list(enumerate(leading))):
        rest = f" {argument}{rest}" if position < command.min_args else f" ({argument}{rest})?"
    return rest


def _repeated(expression: str, least: int, most: int) -> str:
    return f" ({expression}){{{least},{most}}}" if expression and most else ""
