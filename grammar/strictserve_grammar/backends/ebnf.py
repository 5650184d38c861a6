"""Writes a schema IR as a grammar in xgrammar's EBNF, if it is of the class that xgrammar is exact and quick on.

That class is small, fixed records: objects whose keys are all required and whose leaves are listed values. xgrammar
works out every mask while it compiles, which pays there and nowhere else. It gives forced text as `str`, so the class
is also ASCII: two values may part in the middle of a character.
"""

import json

from strictserve_grammar.ir.scalars.terms import Kind
from strictserve_grammar.ir.schema import ROOT, Node, ObjectShape, Property, SchemaIR

_MAX_NODES = 32
_MAX_CHARACTERS = 1500


def to_ebnf(ir: SchemaIR) -> str | None:
    if len(ir) > _MAX_NODES or ir[ROOT].numbers or not all(map(_is_fixed, ir)):
        return None
    if any(value <= index and ir[value].objects for index, node in enumerate(ir) for _, value, _ in _members(node)):
        return None  # Nodes are numbered as they are reached, so this rules out recursion.
    rules = [f"root ::= n{ROOT}"]
    for index, node in enumerate(ir):
        choices = [_quote(_quote(value)) for value in _listed_values(node)] + list(map(_object, node.objects))
        rules.append(f"n{index} ::= {' | '.join(choices)}")
    source = "\n".join(rules)
    return source if len(source) <= _MAX_CHARACTERS and source.isascii() and "\x7f" not in source else None


def _is_fixed(node: Node) -> bool:
    return (
        not node.arrays
        and len(node.objects) <= 1
        and not any(shape.extras or shape.any_order or shape.early for shape in node.objects)
        and all(member.required for member in _members(node))
        and not (node.numbers and node.numbers.spans)
        and not (node.strings and node.strings.inner.kind is not Kind.WORDS)
    )


def _members(node: Node) -> list[Property]:
    return [member for shape in node.objects for member in shape.properties]


def _listed_values(node: Node) -> list[object]:
    numbers = node.numbers.listed if node.numbers else ()
    return [*node.literals, *numbers, *(node.strings.inner.data if node.strings else ())]


def _object(shape: ObjectShape) -> str:
    members = (f"{_quote(_quote(name) + ': ')} n{value}" for name, value, _ in shape.properties)
    return '"{" ' + ' ", " '.join(members) + ' "}"'


def _quote(value: object) -> str:
    """A value's JSON text. Of a text, it is also the literal that stands for it in a grammar."""
    return json.dumps(value, ensure_ascii=False)
