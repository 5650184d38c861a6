"""Reads Lark. As in its package's Earley parser, a terminal ends where `re.match` would end it."""

import re
from functools import lru_cache
from typing import Any

from lark import Tree
from lark.grammar import NonTerminal, RuleOptions
from lark.load_grammar import GrammarBuilder

from strictserve.validation.nodes import Choice, Grammar, Literal, Node, Preferred, Repeat, Rule, Sequence
from strictserve.validation.reader import Rules, grammar_of
from strictserve.validation.regexes import read_prefix, read_regex

_MAYBE_LAZY = re.compile(r"[*+?}]\?")


class _Loader(GrammarBuilder):
    def do_import(self, module: tuple[str, ...], folder: Any, *others: Any) -> None:
        if (module, folder) != (("common",), None):
            raise ValueError("a grammar that imports a file cannot be read")
        super().do_import(module, None, *others)


@lru_cache(maxsize=64)
def read_lark(text: str, is_whole: bool) -> Grammar:
    loader = _Loader()
    loader.load_grammar(text)
    grammar = loader.build()
    grammar.rule_defs += _groups_as_rules(grammar.rule_defs)
    definitions, expansions, ignored = grammar.compile(["start"], set())
    terminals = {each.name: _terminal(each.pattern, is_whole) for each in definitions}
    gap = [Repeat(Choice([terminals[name] for name in ignored]))] if ignored else []
    rules = Rules()
    for expansion in expansions:
        parts: list[Node] = []
        for symbol in expansion.expansion:
            parts += [*gap, terminals[symbol.name]] if symbol.is_term else [rules[symbol.name]]
        options = rules[expansion.origin.name].body
        assert isinstance(options, Choice)
        options.parts.append(Sequence(parts))
    return grammar_of(Rule(Sequence([rules["start"], *gap])))


def _groups_as_rules(definitions: list[Any]) -> list[Any]:
    """Left in place, they are multiplied out, which explodes, and fails where two of the results are equal."""
    made: list[Any] = []
    bodies = [body for _, parameters, body, _ in definitions if body is not None and not parameters]
    for parts in [each.children for body in bodies for each in body.find_data("expansion")]:
        for place, part in enumerate(parts):
            if part.data != "value" and len(parts) > 1:
                name = f"__part{len(made)}"
                made.append((name, (), Tree("expansions", [Tree("expansion", [part])]), RuleOptions()))
                parts[place] = Tree("value", [NonTerminal(name)])
    return made


def _terminal(pattern: Any, is_whole: bool) -> Node:
    if pattern.type == "str" and not pattern.flags:
        return Literal(pattern.value)
    source = pattern.to_regexp()
    # Inside other text, a greedy match may run past the grammar's own part. There a terminal may end sooner.
    if is_whole or _MAYBE_LAZY.search(source):
        return Preferred(read_prefix(source), or_sooner=not is_whole)
    return read_regex(source)
