"""Reads a policy. Whatever it does not understand is refused, so that a typo cannot loosen anything."""

import difflib
import re
from collections.abc import Collection
from typing import Any, NamedTuple

from strictserve_grammar.base.errors import ConstraintError, below

DEFAULT_ARGUMENT = "[A-Za-z0-9_./][A-Za-z0-9_./-]*"
MAX_COUNT = 1000

_PLAIN = "[A-Za-z0-9_./:@%+,-]"
_PROGRAM = re.compile(f"[A-Za-z0-9_./]{_PLAIN}*")
_SUBCOMMAND = re.compile(f"{_PLAIN}+|-{_PLAIN}+={_PLAIN}+")
_SWITCH = f"--?[A-Za-z0-9@]{_PLAIN}*"
FLAG = re.compile(f"{_SWITCH}(?:={_PLAIN}+)?")
OPTION = re.compile(f"{_SWITCH}=?")
# After one of these the shell itself reads a plain word as a command, as code or as a variable.
_SHELL_WORDS = re.compile(
    r"case|coproc|do|done|elif|else|esac|fi|for|foreach|function|if|in|nocorrect|noglob|repeat|select|then|time|until"
    r"|while|\.|alias|bind|builtin|command|compgen|complete|declare|enable|eval|exec|export|fc|getopts|hash|let|local"
    r"|mapfile|read|readarray|readonly|set|source|trap|typeset|unset"
)
_COMMAND_KEYS = ("flags", "options", "required", "max_flags", "args", "min_args", "max_args", "args_first")


class Pattern(NamedTuple):
    source: str
    pointer: str


class Command(NamedTuple):
    """`switches` holds each flag with None, and each option with the pattern of its value."""

    name: str
    switches: dict[str, Pattern | None]
    required: list[str]
    max_flags: int
    args: list[Pattern]
    min_args: int
    max_args: int
    args_first: bool


class Policy(NamedTuple):
    commands: list[Command]
    max_pipes: int


def read_policy(policy: Any) -> Policy:
    _require_keys(policy, ("commands", "max_pipes"), "")
    commands = policy.get("commands")
    if not isinstance(commands, dict) or not commands:
        hint = 'Write it as {"ls": {"flags": ["-l"], "max_args": 1}}.'
        raise ConstraintError("A shell policy needs an object of one or more `commands`", "/commands", None, hint)
    return Policy(
        [_command(name, rules, below("/commands", name)) for name, rules in commands.items()],
        _count(policy, "max_pipes", 0, ""),
    )


def _command(name: Any, rules: Any, pointer: str) -> Command:
    program, *words = name.split(" ") if isinstance(name, str) else [""]
    if not _PROGRAM.fullmatch(program) or not all(map(_SUBCOMMAND.fullmatch, words)):
        raise ConstraintError(f"The command {name!r} is not plain words with one space between them", pointer)
    if _SHELL_WORDS.fullmatch(program):
        cause = f"`{program}` belongs to the shell, which would read its arguments as code or as variables"
        raise ConstraintError(cause, pointer, hint="List the program itself.")
    _require_keys(rules, _COMMAND_KEYS, pointer)
    switches = _switches(rules, pointer)
    required = list(dict.fromkeys(_strings(rules, "required", pointer)))
    for switch in required:
        if switch not in switches:
            cause = f"The required {switch!r} is in neither `flags` nor `options`"
            raise ConstraintError(cause, f"{pointer}/required", hint=_suggestion(switch, switches))
    if (max_flags := _count(rules, "max_flags", len(switches), pointer)) < len(required):
        raise ConstraintError("`max_flags` leaves no room for the required flags", f"{pointer}/max_flags")
    if not isinstance(args_first := rules.get("args_first", False), bool):
        raise ConstraintError("`args_first` must be true or false", f"{pointer}/args_first")
    return Command(name, switches, required, max_flags, *_arguments(rules, pointer), args_first)


def _switches(rules: dict[str, Any], pointer: str) -> dict[str, Pattern | None]:
    switches: dict[str, Pattern | None] = {}
    for index, flag in enumerate(_strings(rules, "flags", pointer)):
        if not FLAG.fullmatch(flag):
            hint = "Write it as `-l` or `--all`. One that takes a value belongs in `options`."
            raise ConstraintError(f"{flag!r} is not a flag", f"{pointer}/flags/{index}", hint=hint)
        switches[flag] = None
    if not isinstance(options := rules.get("options", {}), dict):
        raise ConstraintError("`options` must map each option to the pattern of its value", f"{pointer}/options")
    for option, pattern in options.items():
        place = below(f"{pointer}/options", option)
        if not isinstance(option, str) or not OPTION.fullmatch(option):
            raise ConstraintError(f"{option!r} is not an option", place, hint="Write it as `-n` or `--lines=`.")
        if option in switches:
            raise ConstraintError(f"{option} is in both `flags` and `options`", place, hint="Keep one.")
        if not isinstance(pattern, str):
            raise ConstraintError(f"The value of {option} needs a pattern, as a string", place)
        switches[option] = Pattern(pattern, place)
    return switches


def _arguments(rules: dict[str, Any], pointer: str) -> tuple[list[Pattern], int, int]:
    if isinstance(rules.get("args"), str):
        patterns = [Pattern(rules["args"], f"{pointer}/args")]
    else:
        sources = _strings(rules, "args", pointer)
        patterns = [Pattern(source, f"{pointer}/args/{index}") for index, source in enumerate(sources)]
    least = _count(rules, "min_args", 0, pointer)
    most = _count(rules, "max_args", max(least, len(patterns)), pointer)
    if least > most:
        raise ConstraintError("`min_args` is above `max_args`", f"{pointer}/min_args")
    if len(patterns) > most:
        raise ConstraintError("`args` has more patterns than `max_args` allows arguments", f"{pointer}/args")
    if most and "args" in rules and not patterns:
        raise ConstraintError("`args` has no pattern for the arguments", f"{pointer}/args")
    return patterns or [Pattern(DEFAULT_ARGUMENT, pointer)], least, most


def _require_keys(value: Any, known: Collection[str], pointer: str) -> None:
    if not isinstance(value, dict):
        raise ConstraintError("A shell policy and each command in it must be an object", pointer)
    for key in value:
        if key not in known:
            hint = _suggestion(str(key), known) or f"The keys here are {', '.join(known)}."
            raise ConstraintError(f"A shell policy has no key {key!r}", below(pointer, key), hint=hint)


def _strings(rules: dict[str, Any], key: str, pointer: str) -> list[str]:
    values = rules.get(key, [])
    if not isinstance(values, list) or not all(isinstance(value, str) for value in values):
        raise ConstraintError(f"`{key}` must be a list of strings", f"{pointer}/{key}")
    return values


def _count(rules: dict[str, Any], key: str, default: int, pointer: str) -> int:
    if key in rules and (type(rules[key]) is not int or not 0 <= rules[key] <= MAX_COUNT):
        raise ConstraintError(f"`{key}` must be a whole number from 0 to {MAX_COUNT}", f"{pointer}/{key}")
    return rules.get(key, default)


def _suggestion(word: str, known: Collection[str]) -> str:
    return "".join(f"Did you mean `{near}`?" for near in difflib.get_close_matches(word, known, 1))
