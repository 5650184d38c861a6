"""What a schema needs beyond its grammar: no key or unique item repeats, and every place has a way to finish."""

import math
from functools import cached_property

from strictserve_grammar.backends.lark import may_repeat_keys
from strictserve_grammar.base.errors import ConstraintError, SourceError, below
from strictserve_grammar.ir.scalars import ScalarError
from strictserve_grammar.ir.scalars.cursor import is_extendable
from strictserve_grammar.ir.schema import ROOT, ArrayShape, SchemaIR
from strictserve_grammar.matchers.forcing import Forcing
from strictserve_grammar.matchers.json.completion_bound import CompletionBound
from strictserve_grammar.matchers.json.containers import Nodes, item_nodes
from strictserve_grammar.matchers.json.enumerator import LONGEST_PLAN, ValueEnumerator
from strictserve_grammar.matchers.json.planner import Effort, Planner
from strictserve_grammar.matchers.json.reader import Reader, StackFrame, State
from strictserve_grammar.matchers.json.risky_tokens import RiskyTokenFilter
from strictserve_grammar.matchers.json.sources import SourceIndex

_DEEPEST_POINTER = 16


class JsonChecks:
    """Shared by a schema's matchers and threads. Raises ConstraintError if it has too few distinct items or keys.

    With `sources` it serves one request, keeps verbatim strings to them, and raises SourceError if no document fits.
    """

    def __init__(self, ir: SchemaIR, forcing: Forcing, sources: SourceIndex | None = None) -> None:
        self.forcing, self.sources = forcing, sources
        self.token_index = token_index = forcing.vocabulary.index
        self._nodes = Nodes(ir, sources)
        verbatim = [index for index, node in enumerate(ir) if node.strings and node.strings.unsourced is not None]
        self.has_verbatim = bool(verbatim)
        self._enumerator = ValueEnumerator(self._nodes, token_index)
        self.reader = Reader(self._nodes)
        self.risky_tokens = RiskyTokenFilter(self._nodes, self._enumerator, token_index)
        self.completion_bound = CompletionBound(self._nodes, self._enumerator)
        unique = [shape for node in ir for shape in node.arrays if shape.unique]
        extended = [shape for node in ir for shape in node.objects if shape.extras]
        limited = [shape for shape in extended if not all(is_extendable(extra.keys.inner) for extra in shape.extras)]
        repeating = any(may_repeat_keys(shape) for node in ir for shape in node.objects)
        self.only_keys_repeat = not (unique or limited or repeating or sources)
        """Whether nothing but the closing quote of a key can be wrong in what the grammar allows."""
        self.are_needed = bool(extended) or not self.only_keys_repeat
        """Whether the grammar alone would allow too much."""
        starving = any(map(self._can_starve, unique))
        self.needs_whole_plans = starving or any(shape.min_properties > 1 for shape in limited)
        """Whether a choice can use up what a later member needs, so that every step must be planned to the end."""
        if sources and not all(self._nodes[node].source or self._enumerator.smallest(node) for node in verbatim):
            self.needs_whole_plans = True  # Some keys and items lead to a value that no source fits.
        if self.needs_whole_plans and self.plan(State(StackFrame.root()), whole=True, effort=Effort()) is None:
            if sources:
                cause = f"The source has no part that fits the required value at {self._unfit(ROOT)!r}"
                raise SourceError(cause, hint="Allow null there, or loosen its keywords.")
            cause = "No document satisfies the schema: it asks for more distinct items or keys than there are"
            raise ConstraintError(cause, hint="Lower minItems or minProperties, or allow more values.")

    @cached_property
    def opening_plan(self) -> tuple[int, ...]:
        """The tokens of the shortest document that the planner finds."""
        text = self.plan(State(StackFrame.root()), whole=True, effort=Effort())
        if text is None or self.token_index.cost(text) == math.inf:
            cause = f"No document of at most {LONGEST_PLAN:,} bytes was found, so none can be fitted to a token limit"
            raise ConstraintError(cause, hint="Lower minLength or minItems.")
        return self.token_index.tokens(text)

    def plan(self, state: State, whole: bool, effort: Effort) -> bytes | None:
        """Text that finishes the document. Unless it is to be `whole`, it only shows that there is some such text."""
        try:
            if not whole and self.risky_tokens.is_safe(state):
                return b""
            return Planner(self._enumerator, state, whole, effort).plan()
        except ScalarError as error:
            raise ConstraintError(f"A value cannot be planned: {error}", hint="Simplify its keywords.") from None

    def with_sources(self, sources: SourceIndex) -> "JsonChecks":
        return JsonChecks(self._nodes.ir, self.forcing, sources) if self.has_verbatim else self

    def _unfit(self, index: int, pointer: str = "") -> str:
        """The pointer of a value that every document needs and no source has."""
        node = self._nodes.ir[index]
        needed: list[tuple[str | int, int]] = [
            (member.name, member.value) for shape in node.objects for member in shape.properties if member.required
        ]
        needed += [pair for shape in node.arrays for pair in enumerate(item_nodes(shape)[: shape.min_items])]
        for step, child in needed if pointer.count("/") < _DEEPEST_POINTER else ():
            if not self._enumerator.smallest(child):
                return self._unfit(child, below(pointer, step))
        return pointer

    def _can_starve(self, shape: ArrayShape) -> bool:
        """Whether the early items of a unique array can use up the values that its later items need."""
        if shape.counted or shape.min_items < 2:
            return bool(shape.counted)
        items = None if shape.prefix else shape.items
        return items is None or not self.risky_tokens.has_values(items, shape.min_items)
