"""Makes a terminal of a deterministic automaton."""

from collections import defaultdict

from strictserve_grammar.ir.scalars import derivatives, terms
from strictserve_grammar.ir.scalars.ranges import Ranges
from strictserve_grammar.ir.symbols import Machine, MachineState, Symbols

Moves = list[tuple[Ranges, int]]


def towards(moves: list[Moves], accepting: list[int]) -> Symbols:
    """The texts that lead from state 0 to one of the accepting states. There must be some."""
    sources = defaultdict(list)
    for source, row in enumerate(moves):
        for points, target in row:
            sources[target].append((source, points))
    next_to_end: dict[int, tuple[str, int] | None] = dict.fromkeys(accepting)
    waiting = accepting.copy()
    for target in waiting:
        for source, points in sources[target]:
            if source not in next_to_end:
                next_to_end[source] = derivatives.pick(points), target
                waiting.append(source)
    numbers = {state: number for number, state in enumerate(sorted(next_to_end))}
    rows = tuple(tuple((points, numbers[to]) for points, to in moves[state] if to in numbers) for state in numbers)
    steps = tuple((step := next_to_end[state]) and (step[0], numbers[step[1]]) for state in numbers)
    chain = [(((ord(step[0]),) * 2,), step[1]) for step in steps if step]
    if len(accepting) == 1 and [move for row in rows for move in row] == chain:
        return (terms.literal("".join(step[0] for step in steps if step)),)
    return (MachineState(Machine(rows, steps)),)
