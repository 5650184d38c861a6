"""What a repair worker tells the front end."""

from dataclasses import dataclass, field

from strictserve.core.generation import GrammarEnding
from strictserve.features.upstream.repair.changes import Change


@dataclass(frozen=True)
class Room:
    """For one text of the local model's, in its tokens."""

    most: int
    free: int
    """How many it may write beyond those that it must."""


@dataclass(frozen=True)
class Task:
    """Something for the local model to write."""

    ending: GrammarEnding
    excerpt: str = ""
    """The part of the original that matters, in case there is no room for all of it."""


@dataclass(frozen=True)
class Repair:
    changes: list[Change]
    answer: str | None = None
    """None until the tasks are done."""
    tasks: list[Task] = field(default_factory=list)
    sketch: bytes = b""
    """What the worker needs to put the tasks' texts into a document. With none, the one task's text is the answer."""


class NoRoom(Exception):
    """The local model's context is too short for a task. The argument is the number of tokens that it needs."""
