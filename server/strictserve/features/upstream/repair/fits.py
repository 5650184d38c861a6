"""An original's value as it fits one place in a schema: what is kept of it, and the holes that a model must fill."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from strictserve.features.upstream.repair.changes import Change
from strictserve_grammar.analysis import Extra, SchemaIR, StringSet


class Score(NamedTuple):
    """Decides among a schema's alternatives. More is better, and earlier fields weigh more."""

    kept: int = 0
    """Values that the schema asks something of."""
    constants: int = 0
    """Those of them that it leaves no choice about, which is how an original says which alternative it means."""
    named: int = 0
    """Keys that it lists."""
    holes: int = 0
    """Counted downwards, as `changes` is."""
    tolerated: int = 0
    """Values at places where anything would do."""
    changes: int = 0


@dataclass(eq=False, kw_only=True)
class Fit:
    score: Score
    changes: list[Change] = field(default_factory=list)
    """Its own, without those of its parts."""

    @property
    def is_whole(self) -> bool:
        return not self.score.holes

    def parts(self) -> list[tuple[str | int, "Fit"]]:
        return []

    def value(self) -> Any:
        raise NotImplementedError

    def all_changes(self) -> Iterator[Change]:
        yield from self.changes
        for _, part in self.parts():
            yield from part.all_changes()


@dataclass(eq=False)
class Kept(Fit):
    kept: Any

    def value(self) -> Any:
        return self.kept


@dataclass(eq=False)
class Hole(Fit):
    """Takes a value of the node `place`, or else one of `options`, or else `head` and one of `endings`."""

    place: int
    options: Sequence[Any] = ()
    head: str = ""
    endings: StringSet | None = None
    written: Any = None

    def value(self) -> Any:
        return self.head + self.written if self.head else self.written


@dataclass(eq=False)
class ObjectFit(Fit):
    members: dict[str, Fit]
    lacking: int = 0
    """How many more members it needs, under keys of `extras`."""
    extras: tuple[Extra, ...] = ()

    def parts(self) -> list[tuple[str | int, Fit]]:
        return list(self.members.items())

    def value(self) -> Any:
        return {name: member.value() for name, member in self.members.items()}


@dataclass(eq=False)
class ArrayFit(Fit):
    items: list[Fit]
    unique: bool

    def parts(self) -> list[tuple[str | int, Fit]]:
        return list(enumerate(self.items))

    def value(self) -> Any:
        return [item.value() for item in self.items]


class PartFitter(Protocol):
    """What fitting an array or an object needs for the values inside it."""

    form: SchemaIR
    is_wary: bool

    def fit(self, value: Any, place: int, pointer: str, may_reshape: bool = True) -> Fit: ...

    def hole(self, place: int, change: Change) -> Fit: ...


def total(*scores: Score) -> Score:
    return Score(*map(sum, zip(*scores, strict=True)))


def score_of(fit: Fit) -> Score:
    return fit.score
