"""What the readers have in common: alternatives, sequences, counts and named rules."""

import contextlib
import graphlib
import re
from collections import defaultdict

from strictserve.validation.nodes import Choice, Grammar, Node, Repeat, Rule, Sequence, rules_in
from strictserve.validation.positions import nullable

_SIGNS = {"?": (0, 1), "*": (0, None), "+": (1, None)}
_ESCAPE = re.compile(r"\\(?:[ux]\{([0-9a-fA-F]+)\}|x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|(.))", re.S)
_CONTROLS = dict(zip("abefnrtv0", "\a\b\x1b\f\n\r\t\v\0", strict=True))


class Reader:
    """`SPACE` is skipped before each token, and `END` ends a sequence."""

    SPACE = ""
    END = r"[|)]|\Z"
    COUNT = r"(?P<sign>[?*+])|\{\s*(?=[\d,])(?P<least>\d*)\s*(?P<comma>,)?\s*(?P<most>\d*)\s*\}"

    def __init__(self, text: str) -> None:
        self.text, self.position = text, 0

    def peek(self, pattern: str) -> re.Match[str] | None:
        return re.compile(f"(?>{self.SPACE})(?:{pattern})", re.S).match(self.text, self.position)

    def take(self, pattern: str) -> re.Match[str] | None:
        if found := self.peek(pattern):
            self.position = found.end()
        return found

    def expect(self, pattern: str) -> re.Match[str]:
        if found := self.take(pattern):
            return found
        raise ValueError(f"the constraint cannot be read at character {self.position}")

    def choice(self) -> Node:
        parts = [self.alternative()]
        while self.take(r"\|"):
            parts.append(self.alternative())
        return parts[0] if len(parts) == 1 else Choice(parts)

    def alternative(self) -> Node:
        parts = []
        while not self.peek(self.END):
            parts.append(self.counted(self.atom()))
        return parts[0] if len(parts) == 1 else Sequence(parts)

    def counted(self, node: Node) -> Node:
        while count := self.take(self.COUNT):
            lazy = bool(count.groupdict().get("lazy"))
            if count["sign"]:
                node = Repeat(node, *_SIGNS[count["sign"]], lazy)
                continue
            most = count["most"] if count["comma"] else count["least"]
            node = Repeat(node, int(count["least"] or 0), int(most) if most else None, lazy)
        return node

    def group(self, closer: str = r"\)") -> Node:
        node = self.choice()
        self.expect(closer)
        return node

    def atom(self) -> Node:
        raise NotImplementedError


class Rules(defaultdict[str, Rule]):
    """A rule may be named before it is defined. Until then it matches nothing."""

    def __init__(self) -> None:
        super().__init__(lambda: Rule(Choice([])))


def grammar_of(root: Rule) -> Grammar:
    """Works out which rules are recursive, and which match the empty text."""
    calls, pending = dict[Rule, set[Rule]](), [root]
    while pending:
        if (rule := pending.pop()) not in calls:
            calls[rule] = rules_in(rule.body)
            pending += calls[rule]
    order = graphlib.TopologicalSorter(calls)
    with contextlib.suppress(graphlib.CycleError):
        order.prepare()
    while ready := order.get_ready():
        for rule in ready:
            rule.recursive, rule.nullable = False, nullable(rule.body)
        order.done(*ready)
    changed = True
    while changed:
        changed = False
        for rule in reversed(calls):
            if rule.recursive and not rule.nullable and nullable(rule.body):
                rule.nullable = changed = True
    return Grammar(root)


def unescape(text: str) -> str:
    def character(escape: re.Match[str]) -> str:
        *numbers, letter = escape.groups("")
        return _CONTROLS.get(letter, letter) or chr(int("".join(numbers), 16))

    # The round trip joins surrogate pairs.
    return _ESCAPE.sub(character, text).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
