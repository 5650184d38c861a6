"""Drafts a shell policy from a command's help text, in the styles of GNU, BSD, argparse, Click, Go and Cobra."""

import re
from collections.abc import Iterator
from typing import Any

from strictserve_grammar.analysis import DEFAULT_ARGUMENT, FLAG

_MANY_ARGUMENTS = 4
_LONG_INDENT = 8  # More than `-x, ` takes, and less than any description is indented.
_NUMBER = re.compile(r"n|num|number|count|lines|cols|secs|seconds|depth|port|width|integer|u?int\d*", re.IGNORECASE)
_DECORATION = re.compile(r"\x1b\[[0-9;]*m|\x1b\]8;.*?(?:\x1b\\|\x07)|.\x08")
_USAGE = re.compile(
    r"^[ \t]*(?:usage(?: of (\S+))?:|SYNOPSIS$)\s*(.*(?:\n(?:[ \t]+[\[{<(]| {8,}(?!\s|or:)).*)*)", re.I | re.M
)
_BRACKETED = r"<[^>]*>|\{[^}]*\}|\[(?:[^][]|\[[^][]*\])*\]|\([^)]*\)"
_NAME = r"--?(?:\[no-\])?[A-Za-z0-9@][\w.-]*(?<!\.)"
_SWITCH = re.compile(rf"({_NAME})(?:\.\.\.)?((?: ?(?:{_BRACKETED}|[^\s,|\[<{{-][^\s,|]*))*)")
_GAP = re.compile(r"\s*[,|]?\s*(?=-)")

# A flag has None, and an option the pattern of its value.
Switches = dict[str, str | None]


def draft_policy(text: str, name: str = "") -> dict[str, Any]:
    """Raises ValueError if the text is no help text."""
    text = _DECORATION.sub("", text).replace("\t", "    ")
    usage = _USAGE.search(text)
    found, synopsis = _command(usage) if usage else ("", "")
    switches: Switches = {}
    capitals = bool(re.search(r"^ +(?:-\w, )?--[\w-]+\[?=\S*[A-Z]{2}", text, re.MULTILINE))
    listed = set[str]()
    for line in _option_lines(text):
        listed.update(re.findall(_NAME, line))
        for switch, pattern in _listed(line, capitals).items():
            switches.setdefault(switch, pattern)
    listed.update(switch.rstrip("=") for switch in switches)
    switches |= {s: pattern for s, pattern in _in_synopsis(synopsis, listed) if s.rstrip("=") not in listed}
    if not usage and not switches:
        raise ValueError("standard input has no usage line and no flags. If the help goes to standard error, add 2>&1")
    if not (name := name or found):
        raise ValueError("the text does not name its command, so give the name: strictserve policy NAME")
    switches = {switch: pattern for switch, pattern in switches.items() if FLAG.fullmatch(switch.rstrip("="))}
    switches.pop("-NUM", None)  # GNU's way to say `-5`.
    required, least, most = _operands(synopsis, switches)
    rules = {
        "flags": [switch for switch, pattern in switches.items() if pattern is None],
        "options": {switch: pattern for switch, pattern in switches.items() if pattern is not None},
        "required": required,
        "min_args": least,
    }
    return {"commands": {name: {k: v for k, v in rules.items() if v} | {"max_args": most}}, "max_pipes": 0}


def _command(usage: re.Match[str]) -> tuple[str, str]:
    """The command with its subcommands, and the rest of the usage line."""
    if usage[1]:
        return usage[1].rpartition("/")[2], ""
    program, _, rest = " ".join(usage[2].split()).partition(" ")
    # Lower-case words are subcommands if something else follows. At the end, they name arguments.
    subcommands = re.match(r"-m [\w.]+|(?:[a-z][a-z0-9-]* )+(?=[\[<({A-Z-])(?!\[?\.\.\.)|", rest)
    assert subcommands
    return f"{program.rpartition('/')[2]} {subcommands[0]}".strip(), rest[subcommands.end() :]


def _option_lines(text: str) -> Iterator[str]:
    """The start of each line that lists an option, without its description."""
    column = None
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        if column is not None and indent >= column:
            continue  # A description goes on here, and may well start with a flag.
        column = None
        if re.match(_NAME, line := line.strip()):
            head, *description = re.split(r"(?<!,)\s{2,}(?!\s|--?\w[\w-]*(?:=|\s{2}))|\s+:\s|:$", line, maxsplit=1)
            column = indent + (_LONG_INDENT if "--" in head or any(description) else 2)
            yield head


def _listed(head: str, capitals: bool) -> Switches:
    """`-n, --lines=NUM` and the like. Where placeholders are in `capitals`, `=slash` is a fixed value."""
    spellings, position = [], 0
    while found := _SWITCH.match(head, position):
        spellings.append((found[1], found[2] if _is_value(found[2]) else ""))
        if not (gap := _GAP.match(head, found.end())):
            break
        position = gap.end()
    switches: Switches = {}
    # Only a comma joins spellings of one option. Then a letter has the value of the long name after it.
    last = spellings[-1][1] if "," in head or "|" in head else ""
    for name, value in spellings:
        if "[no-]" in name:
            switches[name.replace("[no-]", "no-")] = None
        if capitals and re.fullmatch("=[a-z-]+", value or last):
            switches[name + value] = None
        elif value or not last or last.lstrip().startswith("["):
            switches |= _spelled(name.replace("[no-]", ""), value)
        else:
            switches |= _spelled(name, " " + last[1:])
    return switches


def _is_value(text: str) -> bool:
    """As against a switch's default, or the first words of a description that only one space sets apart."""
    words = text.split()
    return text not in ("", "=false", "=true") and (len(words) == 1 or not re.fullmatch("[A-Z]?[a-z]+", words[0]))


def _spelled(name: str, value: str) -> Switches:
    if not value or re.fullmatch(r" ?\[.*\]", value):
        # An optional value counts only if it is attached.
        return {name: None} | ({f"{name}=": _pattern(value)} if value.startswith("[=") else {})
    if value[0] not in " =" or re.fullmatch("( [A-Z_]+){2,}", value):
        return {}  # A policy cannot say `-O<level>` or `--size X Y`.
    return {name + "=" * (value[0] == "="): _pattern(value.split()[0])}


def _pattern(placeholder: str) -> str:
    word = placeholder.strip(" =[]<>+-")
    if choices := re.fullmatch(r"[{(]?([\w.-]+(?:[,|][\w.-]+)+)[})]?", word):
        return "|".join(re.split("[,|]", choices[1])).replace(".", r"\.")
    return "[0-9]{1,9}" if _NUMBER.fullmatch(word) or word.isdecimal() else DEFAULT_ARGUMENT


def _in_synopsis(synopsis: str, listed: set[str]) -> Iterator[tuple[str, str | None]]:
    """`[-abc] [-f file]`, which is all that a BSD command says."""
    for name, value in re.findall(
        rf"(?:^|(?<=[\[( |]))({_NAME})([ =](?:<[^>]*>|\[?[^\s\[\]|)-][^\s\]|)]*))?", synopsis
    ):
        if value:
            yield from _spelled(name, value.replace("[", "")).items()
        elif name.startswith("--") or name in listed:
            yield name, None
        elif not any(re.match(r"-\w\w", other) for other in listed) and not name.lower().startswith("-option"):
            yield from ((f"-{letter}", None) for letter in name[1:])


def _operands(synopsis: str, switches: Switches) -> tuple[list[str], int, int]:
    """The required switches, and the least and most arguments."""
    required, least, most = [], 0, 0
    words = iter(re.findall(rf"(?:{_BRACKETED}|[^\s\[<{{(])+", synopsis))
    for word in words:
        bare = word.strip("[]<>().").lower()
        if word.startswith("-"):
            name = "".join(word.partition("=")[:2])
            required += [name] * (name in switches)
            if switches.get(name) and not name.endswith("="):
                next(words, None)
        elif bare.startswith("-") and not bare.startswith("--] "):
            continue
        elif bare and bare != "|" and not re.search(r"option|flag|switch", bare):
            least += not word.startswith("[")
            most = max(most + 1, _MANY_ARGUMENTS * ("..." in word))
        elif word == "..." and most:
            most = max(most, _MANY_ARGUMENTS)
    return required, least, most
