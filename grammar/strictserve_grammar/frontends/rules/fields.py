"""Reads the fields of one object of a structural tag."""

from typing import Any, TypeVar

from strictserve_grammar.base.errors import TextError

Value = TypeVar("Value")

_TYPE_NAMES = {str: "a string", list: "a list", bool: "true or false", int: "an integer", dict: "an object"}


class Fields:
    """A null counts as absent. Whatever nobody takes is refused, as it would not be enforced."""

    def __init__(self, source: Any) -> None:
        if not isinstance(source, dict):
            raise TextError("A structural tag and each of its formats must be an object")
        self._left = {name: value for name, value in source.items() if value is not None}

    def __contains__(self, name: str) -> bool:
        return name in self._left

    def any(self, name: str) -> Any:
        if name not in self._left:
            raise TextError(f"The field `{name}` is missing")
        return self._left.pop(name)

    def take(self, name: str, kind: type[Value], default: Value | None = None) -> Value:
        if default is not None and name not in self._left:
            return default
        value = self.any(name)
        if type(value) is not kind:
            raise TextError(f"`{name}` must be {_TYPE_NAMES[kind]}", f"/{name}")
        return value

    def count(self, name: str) -> int | None:
        value = self.take(name, int) if name in self._left else None
        if value is not None and value < 0:
            raise TextError(f"`{name}` must be 0 or more", f"/{name}")
        return value

    def texts(self, name: str) -> list[str]:
        values = self.take(name, list, [])
        if not all(isinstance(value, str) and value for value in values):
            raise TextError(f"`{name}` must hold strings that are not empty", f"/{name}")
        return values

    def refuse_others(self) -> None:
        for name in self._left:
            raise TextError(f"The field `{name}` is not supported here", hint="Remove it.")
