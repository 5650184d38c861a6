"""Decides what a form needs beyond its grammar, and holds what all its matchers share."""

import math
from functools import cached_property

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.scalars.cursor import is_extendable
from strictserve_grammar.ir.schema import ArrayShape, SchemaIR
from strictserve_grammar.matchers.json.checked import CheckedMatcher
from strictserve_grammar.matchers.json.completion_bound import CompletionBound
from strictserve_grammar.matchers.json.containers import Nodes
from strictserve_grammar.matchers.json.enumerator import ValueEnumerator
from strictserve_grammar.matchers.json.key_watch import KeyWatch
from strictserve_grammar.matchers.json.members import LONGEST_PLAN
from strictserve_grammar.matchers.json.planner import Effort, Planner
from strictserve_grammar.matchers.json.reader import Reader, State
from strictserve_grammar.matchers.json.risky_tokens import RiskyTokenFilter
from strictserve_grammar.matchers.json.stack import StackFrame
from strictserve_grammar.matchers.protocol import EngineMatcher
from strictserve_grammar.vocab.token_index import TokenIndex


class JsonChecks:
    """Any number of threads may share it. Raises ConstraintError if no document has enough distinct items or keys."""

    def __init__(self, form: SchemaIR, lexicon: TokenIndex) -> None:
        self.lexicon = lexicon
        self._nodes = Nodes(form)
        self._catalogue = ValueEnumerator(self._nodes, lexicon)
        self.reader = Reader(self._nodes)
        self.lookout = RiskyTokenFilter(self._nodes, self._catalogue, lexicon)
        self.ceiling = CompletionBound(self._nodes, self._catalogue)
        unique = [shape for node in form for shape in node.arrays if shape.unique]
        extended = [shape for node in form for shape in node.objects if shape.extras]
        limited = [shape for shape in extended if not all(is_extendable(extra.keys.inner) for extra in shape.extras)]
        self._has_extras, self._needs_reader = bool(extended), bool(unique or limited)
        self.is_delicate = any(map(self._can_starve, unique)) or any(shape.min_properties > 1 for shape in limited)
        """Whether a choice can use up what a later member needs, so that every step must be planned to the end."""
        if self.is_delicate and self.plan(State(StackFrame.root()), whole=True, effort=Effort()) is None:
            cause = "No document satisfies the schema: it asks for more distinct items or keys than there are"
            raise ConstraintError(cause, hint="Lower minItems or minProperties, or allow more values.")

    @cached_property
    def opening_plan(self) -> tuple[int, ...]:
        """The tokens of the shortest document that the planner finds."""
        text = self.plan(State(StackFrame.root()), whole=True, effort=Effort())
        if text is None or self.lexicon.cost(text) == math.inf:
            cause = f"No document of at most {LONGEST_PLAN:,} bytes was found, so none can be fitted to a token limit"
            raise ConstraintError(cause, hint="Lower minLength or minItems.")
        return self.lexicon.tokens(text)

    @property
    def min_tokens(self) -> int:
        return len(self.opening_plan)

    def wrap(self, engine: EngineMatcher, max_tokens: int | None) -> EngineMatcher:
        """Takes a matcher at the start of a document."""
        if max_tokens is not None and max_tokens < self.min_tokens:
            cause = f"The shortest document needs {self.min_tokens} tokens, but the limit is {max_tokens}"
            raise ConstraintError(cause, hint=f"Allow at least {self.min_tokens} tokens.")
        if max_tokens is not None or self._needs_reader:
            return CheckedMatcher(self, engine, max_tokens)
        return KeyWatch(engine, self.lexicon) if self._has_extras else engine

    def plan(self, state: State, whole: bool, effort: Effort) -> bytes | None:
        try:
            if not whole and self.lookout.is_safe(state):
                return b""
            return Planner(self._catalogue, state, whole, effort).plan()
        except ScalarError as error:
            raise ConstraintError(f"A value cannot be planned: {error}", hint="Simplify its keywords.") from None

    def _can_starve(self, shape: ArrayShape) -> bool:
        if shape.counted or shape.min_items < 2:
            return bool(shape.counted)
        return bool(shape.prefix) or shape.items is None or not self.lookout.has_values(shape.items, shape.min_items)
