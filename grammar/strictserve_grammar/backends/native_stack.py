"""llguidance compiles a rule inside the first rule that names it, so a long chain of them would overflow any stack."""

import re
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from strictserve_grammar.base.errors import ConstraintError
from strictserve_grammar.frontends.schema import limits

Result = TypeVar("Result")

_BYTES_A_RULE = 8192  # About 3,000 were measured.
_FIT_ANY_STACK = 128
_NAME_OR_TEXT = re.compile(r'"(?:[^"\\]|\\.)*"|\b([nrs]\d+)\b')
_stack_size_lock = threading.Lock()


def with_stack_for(lark: str, compile_grammar: Callable[[], Result]) -> Result:
    """Runs it on a thread whose stack is large enough, whatever `ulimit -s` says."""
    depth = lark.count("\n")
    if depth <= _FIT_ANY_STACK:
        return compile_grammar()
    if depth > limits.CHAINED_RULES:
        depth = _checked_depth(lark)
    with ThreadPoolExecutor(1) as thread:
        with _stack_size_lock:
            usual = threading.stack_size((2 + depth * _BYTES_A_RULE // 2**20) * 2**20)
            try:
                future = thread.submit(compile_grammar)
            finally:
                threading.stack_size(usual)
        return future.result()


def _checked_depth(lark: str) -> int:
    """Visits the rules in llguidance's order."""
    bodies = {name: body for name, _, body in (line.partition(":") for line in lark.split("\n"))}
    path, deepest = [_NAME_OR_TEXT.finditer(bodies["start"])], 1
    while path:
        if not (found := next(path[-1], None)):
            path.pop()
        elif body := bodies.pop(found[1], None):
            path.append(_NAME_OR_TEXT.finditer(body))
            deepest = max(deepest, len(path))
    if deepest > limits.CHAINED_RULES:
        cause = f"The schema needs a chain of more than {limits.CHAINED_RULES:,} grammar rules"
        raise ConstraintError(cause, hint="Use fewer prefixItems, optional properties or nested references.")
    return deepest
