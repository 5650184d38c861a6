"""Narrows the masks near a token limit, so that the answer always ends in time.

Near the limit the matcher holds a plan: tokens that finish the answer within what is left. The plan's first token is
always allowed. Any other token needs a plan of its own that fits.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from strictserve_grammar.base import deadline
from strictserve_grammar.base.bitmasks import Mask, allow, mask_of
from strictserve_grammar.matchers.parser import Branch, Parser
from strictserve_grammar.vocab.token_index import TokenIndex

HeldPlan = tuple[int, ...] | None


class Step(NamedTuple):
    """The mask at one place, and what the budget had to do with it."""

    mask: Mask
    plan: HeldPlan = None
    fitting: Sequence[tuple[float, Branch[Any]]] = ()
    """The branches that fit, each after the cost of its plan."""
    too_costly: Mask | None = None
    """The tokens that only the budget forbids, if there are any."""


def steer(parser: Parser[Any], left: float, plan: HeldPlan, index: TokenIndex) -> Step:
    """Allows only the tokens after which the answer can end within `left` tokens, counting themselves."""
    if plan is None and (fresh := parser.plan()) is not None:
        plan = parser.tokenize(fresh) if is_shorter(parser, fresh, parser.cost(fresh), left + 1) else None
    fitting, unfit = [], []
    for branch in parser.branches():
        deadline.check()
        cost = parser.cost(branch.plan)
        if cost < left or is_shorter(parser, branch.plan, cost, left):
            fitting.append((cost, branch))
        else:
            unfit.append(branch.tokens)
    mask = mask_of((branch.tokens for _, branch in fitting), index.words)
    allow(mask, [*(plan or ())[:1], *index.end_tokens * parser.can_end()])
    too_costly = mask_of(unfit, index.words) & ~mask if unfit and left < math.inf else None
    return Step(mask, plan, fitting, too_costly if too_costly is not None and too_costly.any() else None)


def is_shorter(parser: Parser[Any], plan: Any, cost: float, length: float) -> bool:
    """Whether a plan of this cost takes fewer than `length` tokens."""
    if cost < length or cost == math.inf or cost > parser.max_saving * length:
        return cost < length
    return len(parser.tokenize(plan)) < length


def plan_after(parser: Parser[Any], step: Step, token: int) -> HeldPlan:
    """The shortest plan that is known for what follows an allowed token."""
    best = step.plan[1:] if step.plan and step.plan[0] == token else None
    for cost, branch in step.fitting:
        if (best is None or cost <= parser.max_saving * len(best)) and token in branch.tokens:
            tokens = parser.tokenize(branch.plan)
            best = tokens if best is None or len(tokens) < len(best) else best
    return best
