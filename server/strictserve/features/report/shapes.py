"""Counts the ways in which a document's keys can be present or absent."""

from strictserve_grammar.analysis import ROOT, SchemaIR, below

MAX_SHAPES = 10**300  # Still a number to a reader of JSON that has only floats.
MAX_OPTIONAL = 1000


class Shapes:
    """An array counts as one of each of its items, and a value inside itself as one shape.

    `optional` has pointers into the document. A definition that is used twice is listed at its first use.
    """

    def __init__(self, form: SchemaIR) -> None:
        self._form = form
        self._counts: dict[int, int] = {}
        self.optional: dict[str, None] = {}
        self.count = self._count(ROOT, "")

    def _count(self, index: int, pointer: str) -> int:
        if index in self._counts:
            return self._counts[index]
        self._counts[index] = 1
        node = self._form[index]
        # Alternatives that list no keys, such as a string or null, are one shape between them.
        is_plain, total = bool(node.literals or node.numbers or node.strings), 0
        for array in node.arrays:
            product = 1 if array.items is None else self._count(array.items, f"{pointer}/*")
            for position, item in enumerate(array.prefix):
                product = min(product * self._count(item, f"{pointer}/{position}"), MAX_SHAPES)
            is_plain, total = is_plain or product == 1, total + product * (product > 1)
        for shape in node.objects:
            product = 1
            for name, value, required in shape.properties:
                if not required and len(self.optional) < MAX_OPTIONAL:
                    self.optional[below(pointer, name)] = None
                product = min(product * (self._count(value, below(pointer, name)) + (not required)), MAX_SHAPES)
            is_plain, total = is_plain or not shape.properties, total + product * bool(shape.properties)
        self._counts[index] = min(total + is_plain, MAX_SHAPES)
        return self._counts[index]
