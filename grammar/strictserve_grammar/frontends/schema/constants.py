"""Terms for `const` and `enum`."""

from collections.abc import Sequence
from typing import Any

from strictserve_grammar.frontends.schema import terms as t
from strictserve_grammar.ir.scalars import NumberSet, StringSet


def one_of_values(values: Sequence[Any], pointer: str, keyword: str) -> t.Term:
    numbers = [value for value in values if isinstance(value, int | float) and not isinstance(value, bool)]
    strings = [value for value in values if isinstance(value, str)]
    scalars = t.Scalars(
        tuple(dict.fromkeys(value for value in values if value is None or isinstance(value, bool))),
        NumberSet.of_values(numbers) if numbers else None,
        StringSet.of_values(strings) if strings else None,
        pointer=pointer,
        keyword=keyword,
    )
    containers = [_container(value, pointer, keyword) for value in values if isinstance(value, dict | list)]
    if not containers:
        return scalars
    # Negated twice, because a constant evaluates no properties or items.
    return t.AnyOf((scalars, *containers), pointer=pointer, keyword=keyword).negation.negation


def _container(value: dict[str, Any] | list[Any], pointer: str, keyword: str) -> t.Term:
    if isinstance(value, list):
        prefix = tuple(one_of_values([item], pointer, keyword) for item in value)
        parts = t.Types(frozenset({"array"})), t.ItemCount(len(value), len(value)), t.Items(prefix, None)
        return t.AllOf(parts, pointer=pointer, keyword=keyword)
    members = t.Members({name: one_of_values([item], pointer, keyword) for name, item in value.items()}, (), t.FALSE)
    return t.AllOf(
        (t.Types(frozenset({"object"})), t.Required(tuple(value)), members), pointer=pointer, keyword=keyword
    )
