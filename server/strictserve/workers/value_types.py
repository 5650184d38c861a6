"""Makes the front end's table of types from a schema's IR."""

from strictserve.core.value_types import ArrayType, Kind, ObjectType, TypeTable, ValueType
from strictserve_grammar import analysis
from strictserve_grammar.analysis import ANYTHING, Node, SchemaIR, StringSet

# A rating from 0 to 10 is picked like an enum's member. A wider range is written like any number.
_MAX_CLOSED_NUMBERS = 11


def type_table(ir: SchemaIR) -> TypeTable:
    return tuple(map(_value_type, ir))


def _value_type(node: Node) -> ValueType:
    kinds: set[Kind] = {"null" if literal is None else "boolean" for literal in node.literals}
    others: dict[Kind, object] = {"number": node.numbers, "array": node.arrays, "object": node.objects}
    kinds.update(kind for kind, part in others.items() if part)
    if node.strings:
        kinds.add(_string_kind(node.strings))
    is_open = node.numbers and node.numbers.spans and node.numbers.values(_MAX_CLOSED_NUMBERS) is None
    objects = tuple(
        ObjectType(
            {name: (value, is_required) for name, value, is_required in shape.properties},
            tuple(extra.value for extra in shape.extras),
        )
        for shape in node.objects
    )
    arrays = tuple(
        ArrayType(shape.prefix, tuple(each.value for each in shape.counted) + _listed(shape.items))
        for shape in node.arrays
    )
    words = node.strings.inner.data if node.strings and "listed" in kinds else ()
    is_closed = not (is_open or kinds & {"null", "patterned", "free", "verbatim"})
    return ValueType(frozenset(kinds), is_closed, words, objects, arrays)


def _string_kind(strings: StringSet) -> Kind:
    if strings.unsourced is not None:
        return "verbatim"
    if strings.inner.kind is analysis.Kind.WORDS:
        return "listed"
    return "free" if strings.inner is ANYTHING else "patterned"


def _listed(index: int | None) -> tuple[int, ...]:
    return () if index is None else (index,)
