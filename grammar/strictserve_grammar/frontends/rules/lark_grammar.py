"""Lark, as its own package reads it with the Earley parser and the default lexer."""

import re
from collections import defaultdict
from typing import Any

from lark.exceptions import LarkError, UnexpectedToken
from lark.grammar import NonTerminal, Rule, RuleOptions
from lark.lexer import TerminalDef
from lark.load_grammar import TERMINALS, GrammarBuilder
from lark.tree import Tree

from strictserve_grammar.base.errors import TextError
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.rules.greedy import GreedyTerminal, GuardedRules
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.scalars.ranges import EVERY
from strictserve_grammar.ir.symbols import Symbols

_TOKEN = re.compile(
    f"{TERMINALS['STRING']}|(?P<regex>{TERMINALS['REGEXP']})|//[^\n]*|#[^\n]*"
    r"|(?P<forbidden>%import\b(?![ \t]+common[ \t]*(?:\.\w+(?![\w.])|\()))|(?P<name>\w+)"
)
_PLACE = re.compile(r",? at line (\d+) column (\d+)")
_NAME_IN_MESSAGE = re.compile(r"'(\w+)'|: (\w+)$|\((\w+)[ )]")
# The inside of common.ESCAPED_STRING, and the same without its lookbehind.
_UP_TO_UNESCAPED = r".*?(?<!\\)(\\\\)*?", r"(?:[^\\\n]|\\.)*?"
_WHOLE, _IGNORED = "%whole", "%ignored"


class _CommonOnly(GrammarBuilder):
    def do_import(self, dotted_path: tuple[str, ...], base_path: str | None, *others: Any) -> None:
        if dotted_path != ("common",) or base_path is not None:
            raise LarkError("only `common` can be imported")
        super().do_import(dotted_path, base_path, *others)


def read_lark(builder: Builder, text: str) -> Symbols:
    definitions, expansions, ignored = _load(text)
    terminals = {definition.name: _terminal(builder, text, definition) for definition in definitions}
    rules = _named_rules(expansions, ignored)
    if "start" not in rules:
        raise _invalid(text, 0, "it has no rule named `start`, which is where it starts")
    for symbol in (symbol for rule in expansions for symbol in rule.expansion):
        if symbol.name not in (terminals if symbol.is_term else rules):
            raise _invalid(text, _find(text, symbol.name), f"`{symbol.name}` has no definition")
    try:
        guarded = GuardedRules(builder, rules, terminals)
        symbols = guarded.write(_WHOLE)
        if terminals.keys() - guarded.used:
            plain = GuardedRules(Builder(builder.vocabulary), rules, terminals, is_greedy=False)
            plain.write(_WHOLE)
            lost = [one for one in definitions if one.name in plain.used - guarded.used - {*ignored}]
            if lost:
                raise _swallowing(text, max(lost, key=lambda one: terminals[one.name].term.longest), guarded.used)
    except ScalarError as error:
        raise TextError(f"A Lark terminal cannot be enforced: {error}", hint="Lower its counts.") from None
    return symbols


def _load(text: str) -> tuple[list[TerminalDef], list[Rule], list[str]]:
    loader = _CommonOnly()
    try:
        loader.load_grammar(text, "the grammar")
        grammar = loader.build()
        _name_groups(grammar.rule_defs)
        return grammar.compile(["start"], set())
    except UnexpectedToken as error:
        found = f"`{error.token}`" if error.token.strip() else "the end of the line"
        raise _invalid(text, min(error.pos_in_stream or 0, len(text)), f"{found} is not expected") from None
    except (RecursionError, MemoryError):
        raise
    except Exception as error:  # Lark meets some errors with an assertion, or with an error of `re`.
        raise _explained(text, str(error)) from None


def _name_groups(definitions: list[Any]) -> None:
    """Lark writes out every combination of a rule's optional parts, unless each is a rule of its own."""
    for _, parameters, tree, _ in definitions.copy():
        for sequence in [] if parameters or tree is None else list(tree.find_data("expansion")):
            for index, part in enumerate(sequence.children):
                if part.data in ("expr", "maybe", "expansions") and len(sequence.children) > 1:
                    name = f"__group{len(definitions)}"
                    definitions.append((name, (), Tree("expansions", [Tree("expansion", [part])]), RuleOptions()))
                    sequence.children[index] = Tree("value", [NonTerminal(name)])


def _explained(text: str, message: str) -> TextError:
    cause = message.partition("\n")[0][:200] or "Lark cannot read it"
    if place := _PLACE.search(cause):
        lines = text.split("\n")[: int(place[1]) - 1]
        position = min(sum(len(line) + 1 for line in lines) + int(place[2]) - 1, len(text))
        return _invalid(text, position, cause[: place.start()])
    forbidden = next((token for token in _TOKEN.finditer(text) if token["forbidden"]), None)
    if forbidden:
        return _invalid(text, forbidden.start(), "only `common` can be imported")
    name = _NAME_IN_MESSAGE.search(cause)
    return _faulty_regex(text) or _invalid(text, name and _find(text, "".join(name.groups(""))), cause)


def _faulty_regex(text: str) -> TextError | None:
    for token in _TOKEN.finditer(text):
        pattern = (token["regex"] or "").rpartition("/")[0][1:]
        try:
            GreedyTerminal(pattern.replace(*_UP_TO_UNESCAPED), EVERY)
        except ScalarError as error:
            return _invalid(text, token.start() + 1 + (error.position or 0), error.cause)
    return None


def _terminal(builder: Builder, text: str, definition: TerminalDef) -> GreedyTerminal:
    try:
        terminal = GreedyTerminal(definition.pattern.to_regexp().replace(*_UP_TO_UNESCAPED), builder.writable)
    except ScalarError as error:
        raise _faulty_regex(text) or _invalid(text, _place_of(text, definition), error.cause) from None
    if (lost := terminal.shadowed_text()) is not None:
        cause = f"The Lark terminal {_shown(definition)} can never match {lost!r}: it takes the first option that fits"
        raise TextError.at(text, _place_of(text, definition), cause, "Put the longer options first.")
    return terminal


def _named_rules(expansions: list[Rule], ignored: list[str]) -> dict[str, list[list[str]]]:
    """What is ignored may come before any terminal, and at the end."""
    rules = defaultdict(list, {_WHOLE: [["start", _IGNORED]], _IGNORED: [[], *([_IGNORED, one] for one in ignored)]})
    for rule in expansions:
        names = [f"%{symbol.name}" if symbol.is_term and ignored else symbol.name for symbol in rule.expansion]
        rules[rule.origin.name].append(names)
        rules.update({name: [[_IGNORED, name[1:]]] for name in names if name.startswith("%")})
    return dict(rules)


def _swallowing(text: str, definition: TerminalDef, used: set[str]) -> TextError:
    start = "A part of the Lark grammar" if used else "The Lark grammar"
    cause = f"{start} matches nothing: a terminal takes all that it can, so {_shown(definition)} never fits"
    hint = "Keep each terminal from matching what follows it, or join the two in one terminal."
    return TextError.at(text, _place_of(text, definition), cause, hint)


def _shown(definition: TerminalDef) -> str:
    return definition.pattern.raw or definition.name


def _place_of(text: str, definition: TerminalDef) -> int | None:
    return _find(text, _shown(definition)) or _find(text, definition.name)


def _find(text: str, source: str) -> int | None:
    return next((token.start() for token in _TOKEN.finditer(text) if token[0] == source), None)


def _invalid(text: str, position: int | None, cause: str) -> TextError:
    return TextError.at(text, position, f"The Lark grammar is invalid: {cause[0].lower()}{cause[1:]}")
