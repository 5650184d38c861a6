"""Writes a policy as GBNF."""

from typing import Any

from strictserve_grammar.frontends.shell.policy import Command, read_policy
from strictserve_grammar.frontends.shell.words import Words, literal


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
    spelled = {}
    for switch, value in command.switches.items():
        gap = "" if value is None or switch.endswith("=") else " "
        spelled[switch] = literal(f" {switch}{gap}") + (f" {words.word(value)}" if value else "")
    required = "".join(f" {spelled.pop(switch)}" for switch in command.required)
    return required + _repeated(" | ".join(spelled.values()), 0, command.max_flags - len(command.required))


def _arguments(command: Command, words: Words) -> str:
    """One pattern for each position. The last also serves for all that follow."""
    *leading, last = (f'" " {words.word(pattern)}' for pattern in command.args)
    rest = _repeated(last, max(command.min_args - len(leading), 0), command.max_args - len(leading))
    for position, argument in reversed(list(enumerate(leading))):
        rest = f" {argument}{rest}" if position < command.min_args else f" ({argument}{rest})?"
    return rest


def _repeated(expression: str, least: int, most: int) -> str:
    return f" ({expression}){{{least},{most}}}" if expression and most else ""
