"""Structural tags, in xgrammar's format and in vLLM's older one."""

import json
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeVar

from strictserve_grammar.base.errors import TextError, inside
from strictserve_grammar.frontends.rules.builder import Builder
from strictserve_grammar.frontends.rules.keyed import KeyedSyntax, KeyedWriter
from strictserve_grammar.ir.scalars.terms import ANY_CHAR, ANYTHING, Term, both, concat, negate, repeat, words
from strictserve_grammar.ir.schema import SchemaIR
from strictserve_grammar.ir.symbols import Marker, Metered, Symbols

Value = TypeVar("Value")

_TYPE_NAMES = {str: "a string", list: "a list", bool: "true or false", int: "an integer", dict: "an object"}
Tag = tuple[str, Symbols]
"""A tag's begin, and the whole tag."""

_REPEATS = {"optional": (0, 1), "plus": (1, math.inf), "star": (0, math.inf)}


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


class TagReader:
    """`read` takes a kind of constraint and its value. `ends` are the ends of the innermost tag."""

    def __init__(
        self, builder: Builder, read: Callable[[str, Any], Symbols], to_ir: Callable[[Any], SchemaIR] | None = None
    ) -> None:
        self._builder, self._read, self._to_ir = builder, read, to_ir

    def read(self, spec: Any) -> Symbols:
        fields = Fields(spec)
        if fields.take("type", str, "structural_tag") != "structural_tag":
            raise TextError("A structural tag's `type` must be structural_tag", hint="Put a format under `format`.")
        if "structures" in fields:
            symbols = self._triggered(fields, self._each(fields, "structures", self._structure), [])
        else:
            symbols = self._child(fields, "format", [])
        fields.refuse_others()
        return symbols

    def _child(self, fields: Fields, name: str, ends: list[str]) -> Symbols:
        source = fields.any(name)
        with inside(f"/{name}"):
            return self._format(source, ends)

    def _each(self, fields: Fields, name: str, read: Callable[[Any], Any]) -> list[Any]:
        if not (sources := fields.take(name, list)):
            raise TextError(f"`{name}` is empty", f"/{name}", hint="Give at least one.")
        found = []
        for index, source in enumerate(sources):
            with inside(f"/{name}/{index}"):
                found.append(read(source))
        return found

    def _format(self, source: Any, ends: list[str]) -> Symbols:
        fields = Fields(source)
        symbols = self._of_type(fields.take("type", str), fields, ends)
        fields.refuse_others()
        return symbols

    def _of_type(self, kind: str, fields: Fields, ends: list[str]) -> Symbols:
        match kind:
            case "const_string":
                return self._literal(fields.take("value", str))
            case "json_schema":
                return self._json(fields)
            case "keyed_arguments":
                return self._keyed(fields)
            case "any_text":
                return self._any_text(fields, ends)
            case "regex":
                return self._embedded("regex", fields, "pattern")
            case "grammar":
                return self._embedded("grammar", fields, "grammar")
            case "constraint":
                return self._embedded(fields.take("kind", str), fields, "value")
            case "sequence" | "or":
                elements = self._each(fields, "elements", lambda source: self._format(source, ends))
                return self._builder.either(elements) if kind == "or" else sum(elements, ())
            case "optional" | "plus" | "star":
                return self._builder.repeat(self._child(fields, "content", ends), *_REPEATS[kind])
            case "repeat":
                low, high = fields.take("min", int), fields.take("max", int)
                if low < 0 or (high != -1 and high < low):
                    raise TextError("`min` must be 0 or more, and `max` at least `min`, or -1 for no limit")
                return self._builder.repeat(self._child(fields, "content", ends), low, math.inf if high < 0 else high)
            case "tag":
                return self._tag(fields)[1]
            case "triggered_tags":
                return self._triggered(fields, self._each(fields, "tags", self._listed_tag), ends)
            case "tags_with_separator":
                return self._separated(fields)
        raise TextError(f"The format type {kind!r} is not supported", "/type")

    def _embedded(self, kind: str, fields: Fields, name: str) -> Symbols:
        value = fields.any(name)
        with inside(f"/{name}"):
            return self._read(kind, value)

    def _literal(self, text: str) -> Symbols:
        markers = self._builder.vocabulary.markers
        symbols: Symbols = ()
        for index, piece in enumerate(self._builder.vocabulary.split_at_markers(text)):
            symbols += (Marker(markers[piece]),) if index % 2 else self._builder.literal(piece)
        return symbols

    def _json(self, fields: Fields) -> Symbols:
        if fields.take("style", str, "json") != "json":
            raise TextError("Only the style `json` is supported", "/style")
        if fields.texts("excludes"):
            raise TextError("`excludes` is not supported on a JSON schema", "/excludes", hint="Use `not`.")
        if fields.count("max_whitespace_cnt") == 0:
            raise TextError("JSON is written with a space after each comma and colon", "/max_whitespace_cnt")
        fields.take("any_order", bool, False)  # The schema's own order is one of those that this allows.
        fences = map(self._builder.literal, ("", "```\n", "```json\n"))
        opening = self._builder.either(fences) if fields.take("fence", bool, False) else ()
        return opening + self._embedded("json_schema", fields, "json_schema")

    def _keyed(self, fields: Fields) -> Symbols:
        """The server's own format, for a call's arguments. It is no part of the public ones."""
        schema, syntax = fields.any("json_schema"), KeyedSyntax.read(fields.take("syntax", dict))
        types, embed = fields.take("types", dict), partial(self._read, "json_schema")
        if self._to_ir is None:  # For an outline, which no reader of calls uses.
            return (ANYTHING,)
        with inside("/json_schema"):
            ir = self._to_ir(schema)
        writer = KeyedWriter(self._builder, syntax, ir, self._literal, embed, lambda mark: free_text([mark], [mark]))
        return writer.arguments(types)

    def _banned(self, words: list[str]) -> list[str]:
        """With the names of their markers, which the answer's text could not tell from the tokens."""
        return words + [name for word in words for name in self._builder.vocabulary.split_at_markers(word)[1::2]]

    def _any_text(self, fields: Fields, ends: list[str]) -> Symbols:
        max_characters, max_tokens = fields.count("max_chars"), fields.count("max_tokens")
        term = both(
            free_text(fields.texts("excludes")),
            free_text(self._banned(ends), ends),
            not_starting_with(fields.texts("not_starting_with")),
            repeat(ANY_CHAR, 0, math.inf if max_characters is None else max_characters),
        )
        return (term,) if max_tokens is None else (Metered(term, max_tokens),) * bool(max_tokens)

    def _tag(self, fields: Fields) -> Tag:
        begin, end = fields.take("begin", str), fields.any("end")
        ends = end if isinstance(end, list) else [end]
        if not ends or not all(isinstance(text, str) for text in ends):
            raise TextError("`end` must be a string or a list of strings", "/end")
        content = self._child(fields, "content", list(filter(None, ends)))
        return begin, self._literal(begin) + content + self._builder.either(map(self._literal, ends))

    def _listed_tag(self, source: Any) -> Tag:
        fields = Fields(source)
        if fields.take("type", str, "tag") != "tag":
            raise TextError("Each of `tags` must be of the type `tag`", "/type")
        tag = self._tag(fields)
        fields.refuse_others()
        return tag

    def _structure(self, source: Any) -> Tag:
        fields = Fields(source)
        begin, schema, end = fields.take("begin", str), fields.any("schema"), fields.take("end", str)
        fields.refuse_others()
        with inside("/schema"):
            try:
                schema = json.loads(schema) if isinstance(schema, str) else schema
            except ValueError as error:
                raise TextError(f"The schema's text is not JSON: {error}") from None
            content = self._read("json_schema", schema)
        return begin, self._literal(begin) + content + self._literal(end)

    def _triggered(self, fields: Fields, tags: list[Tag], ends: list[str]) -> Symbols:
        builder, triggers = self._builder, list(dict.fromkeys(fields.texts("triggers")))
        for begin, _ in tags:
            if (count := sum(map(begin.startswith, triggers))) != 1:
                raise TextError(f"Exactly one trigger must start the begin {begin!r}, but {count} do", "/triggers")
        banned = fields.texts("excludes") + self._banned(triggers + ends)
        groups = {
            trigger: builder.either(group)
            for trigger in triggers
            if (group := [symbols for begin, symbols in tags if begin.startswith(trigger)])
        }
        at_least_one, only_one = fields.take("at_least_one", bool, False), fields.take("stop_after_first", bool, False)
        first = builder.either(groups.values()) if at_least_one else ()
        text_then_tag = builder.either((free_text(banned, [trigger]), *group) for trigger, group in groups.items())
        last_text = (free_text(banned, ends),)
        if only_one:
            return first or builder.either([text_then_tag, last_text])
        return first + builder.repeat(text_then_tag) + last_text

    def _separated(self, fields: Fields) -> Symbols:
        builder = self._builder
        tags = tag = builder.either(symbols for _, symbols in self._each(fields, "tags", self._listed_tag))
        separator = self._literal(fields.take("separator", str))
        if not fields.take("stop_after_first", bool, False):
            tags += builder.repeat(separator + tag)
        return tags if fields.take("at_least_one", bool, False) else builder.repeat(tags, 0, 1)


def free_text(banned: Sequence[str], before: Sequence[str] = ()) -> Term:
    """It holds no banned word, nor starts one that any of the texts which may come after it would finish."""
    overlaps = [
        word[:length]
        for word in banned
        for length in range(1, len(word))
        if any(follower.startswith(word[length:]) for follower in before)
    ]
    return both(negate(concat(ANYTHING, words(banned), ANYTHING)), negate(concat(ANYTHING, words(overlaps))))


def not_starting_with(starts: Sequence[str]) -> Term:
    return negate(concat(words(starts), ANYTHING))
