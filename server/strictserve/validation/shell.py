"""A command line against a shell policy. It is cut into words as a shell would cut it, and the words are looked up."""

import re
from typing import Any

from strictserve.validation.nodes import Span
from strictserve.validation.positions import Positions
from strictserve.validation.regexes import read_regex

_UNPRINTABLE = r"\x00-\x1f\x7f-\x9f\u061c\u200b-\u200f\u2028-\u202e\u2060-\u206f\ufeff"
_QUOTED = rf"'[^'\\$`{_UNPRINTABLE}]+'"
_BARE = r"[\w./:@%+,-]+"
_WORD = rf"(?:-{_BARE}=)?(?:{_BARE}|{_QUOTED})"
_COMMAND = rf"{_WORD}(?: {_WORD})*"
_LINE = re.compile(rf"{_COMMAND}(?: \| {_COMMAND})*", re.ASCII)
_TOKEN = re.compile(rf"{_WORD}|\|", re.ASCII)
_DEFAULT_ARGUMENT = "[A-Za-z0-9_./][A-Za-z0-9_./-]*"


def command_problem(policy: dict[str, Any], line: str) -> str | None:
    if not _LINE.fullmatch(line):
        return "it holds shell syntax other than plain words, single quotes and pipes"
    stages: list[list[str]] = [[]]
    for token in _TOKEN.findall(line):
        if token == "|":
            stages.append([])
        else:
            stages[-1].append(token)
    if len(stages) - 1 > policy.get("max_pipes", 0):
        return "it has too many pipes"
    for words in stages:
        problems = [
            _words_problem(rules, words[len(name.split()) :])
            for name, rules in policy["commands"].items()
            if words[: len(name.split())] == name.split()
        ]
        if all(problems):
            return problems[-1] if problems else "it runs a command that the policy does not list"
    return None


def command_line(policy: dict[str, Any]) -> Span:
    """A command line inside other text."""

    def ends(text: str, start: int) -> int:
        longest = _LINE.match(text, start)
        candidates = range(start, longest.end() + 1) if longest else ()
        return sum(1 << end for end in candidates if command_problem(policy, text[start:end]) is None)

    return Span(ends)


def _words_problem(rules: dict[str, Any], words: list[str]) -> str | None:
    flags, options, required = rules.get("flags", []), rules.get("options", {}), rules.get("required", [])
    switches, arguments, rest = list[str](), list[str](), iter(words)
    for word in rest:
        name, equals, value = word.partition("=")
        if not word.startswith("-"):
            if switches and rules.get("args_first"):
                return "an argument comes after a flag"
            arguments.append(word)
        elif arguments and not rules.get("args_first"):
            return "a flag comes after an argument"
        elif word in flags:
            switches.append(word)
        elif name + equals not in options:
            return "it has a flag that the policy does not list"
        elif _fits(options[name + equals], value if equals else next(rest, "")):
            switches.append(name + equals)
        else:
            return f"the value of {name} does not match its pattern"
    if missing := [name for name in required if name not in switches]:
        return f"it lacks the required {missing[0]}"
    if len(switches) > rules.get("max_flags", len({*flags, *options})):
        return "it has too many flags"
    return _arguments_problem(rules, arguments)


def _arguments_problem(rules: dict[str, Any], arguments: list[str]) -> str | None:
    patterns = [rules["args"]] if isinstance(rules.get("args"), str) else rules.get("args", [])
    least = rules.get("min_args", 0)
    if not least <= len(arguments) <= rules.get("max_args", max(least, len(patterns))):
        return "it has too few or too many arguments"
    for index, argument in enumerate(arguments):
        if not _fits(patterns[min(index, len(patterns) - 1)] if patterns else _DEFAULT_ARGUMENT, argument):
            return f"argument {index + 1} does not match its pattern"
    return None


def _fits(pattern: str, word: str) -> bool:
    value = word.strip("'")
    return value[:1] not in ("", "-") and Positions(value).matches(read_regex(pattern))
