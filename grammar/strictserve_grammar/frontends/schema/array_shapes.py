"""Turns an array rule into shapes."""

from collections.abc import Callable, Iterator

from strictserve_grammar.frontends.schema.alternatives import ArrayRule, Tally
from strictserve_grammar.frontends.schema.meaning import Meanings
from strictserve_grammar.frontends.schema.terms import Terms
from strictserve_grammar.ir.schema import ArrayShape, Counted

_MAX_STEPS = 512


def array_shapes(rule: ArrayRule, node_for: Callable[[Terms], int], meanings: Meanings) -> Iterator[ArrayShape]:
    """A shape counts only the items after its prefix, so there is one for each way in which the prefix can count."""
    length = max(
        [len(items.prefix) for items in rule.items]
        + [position + 1 for position, _ in rule.pins]
        + [tally.start for tally in rule.tallies],
        default=0,
    )
    pending, steps, tallies = [rule], 0, rule.tallies
    if len(tallies) > 1:  # An item counts towards one tally only.
        meanings.narrowed.append(tallies[0].item)
    while pending:
        rule = pending.pop()
        if (steps := steps + 1) > _MAX_STEPS:
            raise tallies[0].item.error("Counting items across so long a tuple is too complex", "Shorten the tuple.")
        early = next((tally for tally in rule.tallies if tally.start < length), None)
        if early:
            pending += [part for part in _split(rule, early) if not meanings.evidence.is_impossible(part)]
        else:
            yield _shape(rule, length, node_for)


def _split(rule: ArrayRule, tally: Tally) -> Iterator[ArrayRule]:
    """The item at which the tally starts either counts or does not."""
    item, start, least, most = tally
    rest = rule._replace(tallies=tuple(other for other in rule.tallies if other != tally))
    missed = () if most is None else ((start, item.negation),)
    yield rest.meet(ArrayRule(pins=missed, tallies=(tally._replace(start=start + 1),)))
    if most != 0:
        left = Tally(item, start + 1, max(least - 1, 0), None if most is None else most - 1)
        binding = left.least or left.most is not None
        yield rest.meet(ArrayRule(pins=((start, item),), tallies=(left,) if binding else (), least=start + 1))


def _shape(rule: ArrayRule, length: int, node_for: Callable[[Terms], int]) -> ArrayShape:
    tail = rule.terms_for(length)

    def uncounted(kind: Tally | None) -> Terms:
        """An item must not add unseen to a tally that has a maximum."""
        return tuple(other.item.negation for other in rule.tallies if other is not kind and other.most is not None)

    return ArrayShape(
        prefix=tuple(node_for(rule.terms_for(position)) for position in range(length)),
        items=node_for(tail + uncounted(None)),
        counted=tuple(
            Counted(node_for((*tail, kind.item, *uncounted(kind))), kind.least, kind.most) for kind in rule.tallies
        ),
        min_items=rule.least,
        max_items=rule.most,
        unique=rule.unique,
    )
