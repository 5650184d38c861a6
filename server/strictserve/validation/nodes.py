"""The tree into which every kind of constraint is read."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Literal:
    text: str


@dataclass(frozen=True, eq=False)
class Character:
    admits: Callable[[str], bool]


@dataclass(frozen=True, eq=False)
class Sequence:
    parts: list["Node"]


@dataclass(frozen=True, eq=False)
class Choice:
    parts: list["Node"]


@dataclass(frozen=True, eq=False)
class Repeat:
    body: "Node"
    least: int = 0
    most: int | None = None
    lazy: bool = False


@dataclass(frozen=True, eq=False)
class Span:
    """Given the whole text and a start, `ends` sets bit i if the span may end before character i."""

    ends: Callable[[str, int], int]


@dataclass(frozen=True, eq=False)
class Look:
    """A lookahead or lookbehind."""

    body: "Node"
    behind: bool
    negative: bool


@dataclass(frozen=True, eq=False)
class Enclosed:
    """A pattern inside other text, whose assertions see only its own part. `outline` is the pattern without them."""

    body: "Node"
    outline: "Node"


@dataclass(frozen=True, eq=False)
class Preferred:
    """Ends where a backtracking matcher would end the body."""

    body: "Node"
    or_sooner: bool


@dataclass(eq=False)
class Rule:
    """`recursive` says that it reaches a cycle of rules."""

    body: "Node"
    recursive: bool = True
    nullable: bool = False


@dataclass(frozen=True, eq=False)
class Grammar:
    root: Rule


Node = Literal | Character | Sequence | Choice | Repeat | Span | Look | Enclosed | Preferred | Rule | Grammar

EMPTY = Literal("")
ANY_CHARACTER = Character(lambda _: True)


def rules_in(node: Node) -> set[Rule]:
    match node:
        case Rule():
            return {node}
        case Sequence(parts) | Choice(parts):
            return {rule for part in parts for rule in rules_in(part)}
        case Repeat(body):
            return rules_in(body)
    return set()
