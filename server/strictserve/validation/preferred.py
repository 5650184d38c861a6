"""Finds the one match that `re.match` would, in linear time: no state is tried twice at one position."""

from collections.abc import Callable

from strictserve.validation.nodes import Character, Choice, Literal, Node, Repeat, Sequence

# A node, how many of its parts or rounds are done, and what follows it.
Rest = tuple[Node, int, "Rest"] | None


def preferred_end(pattern: Node, text: str, start: int, holds: Callable[[Node, int], bool]) -> int | None:
    """`holds` judges an assertion at a position."""
    pending: list[tuple[Rest, int]] = [((pattern, 0, None), start)]
    tried = set()
    while pending:
        rest, position = state = pending.pop()
        if rest is None:
            return position
        node, done, after = rest
        options: list[Rest] = []
        match node:
            case Literal(word):
                options, position = [after] * text.startswith(word, position), position + len(word)
            case Character(admits):
                options, position = [after] * (position < len(text) and admits(text[position])), position + 1
            case Sequence(parts):
                options = [(parts[done], 0, (node, done + 1, after)) if done < len(parts) else after]
            case Choice(parts) if state not in tried:
                tried.add(state)
                options = [(part, 0, after) for part in parts]
            case Repeat(body, least, most, lazy):
                may_go_on = done != most and state not in tried  # After an empty round, a loop is left.
                tried.add(state)
                again: Rest = (body, 0, (node, min(done + 1, least) if most is None else done + 1, after))
                options = ([again] * may_go_on + [after] * (done >= least))[:: -1 if lazy else 1]
            case _ if not isinstance(node, Choice) and holds(node, position):
                options = [after]
        pending += [(option, position) for option in reversed(options)]
    return None
