"""Puts one contender through a case: its instances token by token, and a random walk."""

import re
from array import array
from dataclasses import dataclass, field
from time import process_time, thread_time
from typing import Any

from loadtests.conformance.contained import Contained, CrashError
from loadtests.conformance.contenders import Compile, RefusedError
from strictserve_grammar import ConstraintError
from tests.support.judge import fault
from tests.support.walks import BUDGET, Cursor, Row, StuckError, Walker

Tokenized = list[tuple[list[int], bool]]

_SECONDS_A_TOKEN = 0.005
_FENCE = re.compile(rb"\A```(?:json)?\n")


@dataclass
class Outcome:
    """`failure` is "skipped", "refused", "timed out" or "crashed". Times are in seconds of processor time."""

    failure: str = ""
    detail: str = ""
    valid_rejected: int = 0
    invalid_accepted: int = 0
    compile_time: float = 0
    mask_times: "array[float]" = field(default_factory=lambda: array("f"))
    advance_time: float = 0

    @property
    def passed(self) -> bool:
        return not (self.failure or self.valid_rejected or self.invalid_accepted)

    @property
    def summary(self) -> str:
        counts = f"{self.valid_rejected} valid rejected, {self.invalid_accepted} invalid accepted"
        return f"{self.failure} {self.detail}" if self.failure else counts


class Replayer:
    def __init__(self, compile_schema: Compile, row: Row, walker: Walker, seconds: float) -> None:
        subject = _Subject(compile_schema, row, walker)
        self._child: Contained[tuple[str, Any], Any] = Contained(lambda job: getattr(subject, job[0])(job[1]))
        self._seconds = seconds

    def replay(self, schema: Any, instances: Tokenized) -> Outcome:
        refusal = self._run(("compile", schema), self._seconds)
        return refusal or self.replay_more(instances)

    def replay_more(self, instances: Tokenized) -> Outcome:
        """Against the schema last replayed."""
        tokens = sum(len(tokens) for tokens, _ in instances)
        return self._run(("replay", instances), self._seconds + tokens * _SECONDS_A_TOKEN)

    def _run(self, job: tuple[str, Any], seconds: float) -> Any:
        try:
            return self._child.run(job, seconds)
        except TimeoutError:
            return Outcome("timed out")
        except CrashError as error:
            return Outcome("crashed", str(error))

    def walk(self, seed: str) -> str:
        """How a walk through the schema last replayed ends."""
        try:
            text = self._child.run(("walk", seed), self._seconds + BUDGET * _SECONDS_A_TOKEN)
        except (TimeoutError, CrashError):
            return "stuck"
        if isinstance(text, str):
            return text
        try:
            return "invalid" if self._child.run(("judge", text), self._seconds) else "valid"
        except (TimeoutError, CrashError):
            return "unjudged"  # Python's own regular expressions cannot run every pattern.

    def close(self) -> None:
        self._child.close()


class _Subject:
    """Lives in the child, and holds the schema last compiled."""

    def __init__(self, compile_schema: Compile, row: Row, walker: Walker) -> None:
        self._compile = compile_schema
        self._row = row
        self._walker = walker

    def compile(self, schema: Any) -> Outcome | None:
        began = process_time()  # A large grammar is compiled on a thread of its own.
        try:
            start = self._compile(schema)
        except RefusedError as error:
            return Outcome("refused", str(error))
        self._compile_time = process_time() - began
        self._schema, self._start = schema, start
        return None

    def replay(self, instances: Tokenized) -> Outcome:
        self._outcome = Outcome(compile_time=self._compile_time)
        for tokens, valid in instances:
            accepted = self._accepts(self._start(None), tokens)
            self._outcome.valid_rejected += valid and not accepted
            self._outcome.invalid_accepted += accepted and not valid
        return self._outcome

    def walk(self, seed: str) -> bytes | str:
        try:
            cursor = self._start(BUDGET)
        except ConstraintError:
            return "skipped"  # No document fits the budget, and the matcher says so before it starts.
        try:
            return self._walker.walk(cursor, seed) or "unfinished"
        except StuckError:
            return "stuck"

    def judge(self, text: bytes) -> str | None:
        return fault(self._schema, _FENCE.sub(b"", text))

    def _accepts(self, cursor: Cursor, tokens: list[int]) -> bool:
        fill, advance = cursor
        words, outcome = self._row.data, self._outcome
        for token in tokens:
            began = thread_time()
            fill()
            outcome.mask_times.append(thread_time() - began)
            if not words[token >> 5] >> (token & 31) & 1:
                return False
            began = thread_time()
            advanced = advance(token)
            outcome.advance_time += thread_time() - began
            if not advanced:
                raise RuntimeError(f"token {token} is in the mask, but was not accepted")
        return True
