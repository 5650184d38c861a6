"""Derives a model's call format from its chat template, by rendering calls that differ in one thing."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, Literal

from strictserve.chat import probe as samples
from strictserve.chat.probe import ANSWER, ASKED, IDS, KEYS, NAMES, THOUGHTS, TOOLS, Probe, leading_space
from strictserve.chat.reasoning.tags import ReasoningTags, Wrapping, written_after
from strictserve.chat.tools.calling import Calling
from strictserve.chat.tools.config import Tool, ToolConfig
from strictserve.chat.tools.formats import HARMONY_HEADS, ID, INDEX, NAME, UNSHOWN, CallFormat
from strictserve.chat.tools.reader import CallReader
from strictserve.core.constraints import as_constraint
from strictserve_grammar.analysis import JSON_TYPES, KeyedSyntax

_KEY, _TEXT, _NUMBER = KEYS[0], "sampletext", 4711
_TWO_TEXTS = dict.fromkeys(KEYS, _TEXT)
# A template that escapes these has taught its model a form that we would misread.
_MARKUP = dict.fromkeys(KEYS, "1 < 2 & 3")
_OTHER_VALUES = {"boolean": True, "null": None, "array": [_TEXT], "object": {KEYS[1]: _TEXT}}
_IDS: tuple[Literal["any", "named"], ...] = ("any", "named")
_NO_CONTENTS: tuple[Literal[""] | None, ...] = ("", None)
_PLACEHOLDER = re.compile("|".join(map(re.escape, (NAME, INDEX, ID))))
_LONE_DIGIT = re.compile(r"(?<!\w)\d(?!\w)")


class _NotDerived(Exception):
    """The template's text has no form that we can hold a model to."""


def call_format_of(probe: Probe, tags: ReasoningTags | None, wrapping: Wrapping) -> CallFormat | None:
    lists_tools = samples.DESCRIPTION in probe.render([ASKED], {}, TOOLS)
    for ids, as_text in product(_IDS, (False, True)):
        found = []
        for no_content in _NO_CONTENTS:
            with suppress(_NotDerived):
                found.append(_Discovery(probe, tags, wrapping, ids, as_text, no_content).format())
        if found and (lists_tools or not found[0].keyed):  # We can teach only a call whose arguments are JSON.
            # Given the wrong kind of nothing, a template may write "None", or an empty text's wrapping.
            return replace(min(found, key=lambda each: len(each.opening)), lists_tools=lists_tools)
    if not lists_tools or _TEXT in probe.turn({"tool_calls": [samples.call({_KEY: _TEXT})]}):
        return None
    return next((known for mark, known in UNSHOWN.items() if mark in probe.source or probe.is_control(mark)), None)


@dataclass(frozen=True)
class _Discovery:
    probe: Probe
    tags: ReasoningTags | None
    wrapping: Wrapping
    ids: Literal["any", "named"]
    as_text: bool
    no_content: Literal[""] | None

    def format(self) -> CallFormat:
        text = self._calls(_TWO_TEXTS)
        call_format = self._json(text) if _json_spans(text, _TWO_TEXTS) else self._keyed(text)
        if any(mark in call_format.opening + (call_format.separator or "") for mark in self.probe.end_marks):
            raise _NotDerived
        call_format = _with_makers_habits(self._beside_text(call_format))
        _require_read_back(call_format, self._calls(_MARKUP, placeholders=False))
        is_sorted = text.index(KEYS[1]) < text.index(KEYS[0])
        return replace(call_format, sorts_keys=is_sorted, arguments_as_text=self.as_text, no_content=self.no_content)

    def _calls(self, *arguments: Any, placeholders: bool = True, **fields: Any) -> str:
        """What the model writes for calls with these arguments."""
        calls = [
            samples.call(json.dumps(each) if self.as_text else each, index) for index, each in enumerate(arguments)
        ]
        if self.ids == "named":
            calls = [{**call, "id": f"functions.{NAMES[index]}:{index}"} for index, call in enumerate(calls)]
        turn = self.probe.turn({"content": self.no_content, "tool_calls": calls, **fields})
        before, name, after = turn.partition(NAMES[0])
        if not name:
            raise _NotDerived
        turn_end = self.probe.turn({"content": ANSWER}).partition(ANSWER)[2].removeprefix(self.wrapping.closing)
        text = written_after(self.probe, self.probe.prompt(TOOLS), before, self.tags)
        text += self.probe.before_turn_end(name + after, turn_end)
        for sample, placeholder in (*product(NAMES, [NAME]), *product(IDS, [ID])) if placeholders else ():
            text = text.replace(sample, placeholder)
        return text

    def _two_calls(self, arguments: Any) -> str:
        with suppress(_NotDerived):
            return self._calls(arguments, arguments)
        return ""

    def _json(self, text: str) -> CallFormat:
        (start, end), *_ = _json_spans(text, _TWO_TEXTS)
        two = self._two_calls(_TWO_TEXTS)
        spans = _json_spans(two, _TWO_TEXTS)
        if len(spans) != 2:
            return self._frame(text[:start], None, text[end:])
        frame = self._frame(text[:start], two[spans[0][1] : spans[1][0]], two[spans[1][1] :])
        # DeepSeek R1's template closes its calls only if there are several.
        return replace(frame, other_closings=tuple({text[end:].removeprefix(frame.tail)} - {frame.closing}))

    def _frame(self, before: str, between: str | None, after: str) -> CallFormat:
        """From the texts before, between and after the arguments of calls."""
        if between is not None and _LONE_DIGIT.findall(before) != _LONE_DIGIT.findall(between):
            before, between = _LONE_DIGIT.sub(INDEX, before), _LONE_DIGIT.sub(INDEX, between)
        elif self.ids == "named":
            before = _LONE_DIGIT.sub(INDEX, before)
        if NAME not in before or not (first := _PLACEHOLDER.search(before)):
            raise _NotDerived
        opening, head = before[: first.start()], before[first.start() :]
        if between is None or not between.endswith(head):
            return CallFormat(head, after, None, opening, ids=self.ids)
        tail = self.probe.shared_start(between.removesuffix(head), after)
        separator, closing = between.removesuffix(head).removeprefix(tail), after.removeprefix(tail)
        if _PLACEHOLDER.search(separator + closing):
            raise _NotDerived
        return CallFormat(head, tail, separator, opening, closing, ids=self.ids)

    def _keyed(self, text: str) -> CallFormat:
        keys = "|".join(KEYS)
        two_texts = re.fullmatch(rf".*?(?:{keys})(.*?){_TEXT}(.*?)(?:{keys})\1{_TEXT}(.*)", text, re.DOTALL)
        before, link, after = _around_numbers(self._calls({_KEY: _NUMBER}), 1)
        if self.as_text or not two_texts or text.count(_KEY) != 1:
            raise _NotDerived
        text_link, joiner, after_text = two_texts.groups()
        quote = after_text.removesuffix(after)
        if not (after_text.endswith(after) and text_link.endswith(quote) and joiner.startswith(quote)):
            raise _NotDerived

        empty = self._calls({})
        first = before.removeprefix(up_to_arguments := self.probe.shared_start(before, empty))
        between = None
        with suppress(_NotDerived):
            between = _around_numbers(self._two_calls({_KEY: _NUMBER}), 2)[2].removesuffix(first)
        frame = self._frame(up_to_arguments, between, after)
        links = dict.fromkeys(JSON_TYPES, link) | {"string": text_link.removesuffix(quote)}
        empty = empty.removeprefix(up_to_arguments).removesuffix(frame.closing)
        syntax = KeyedSyntax(first, links, joiner.removeprefix(quote), frame.tail, empty, quote)
        if not syntax.has_escapes:
            mark = self.probe.mark.search(quote or self.probe.shared_start(syntax.joiner, syntax.last))
            if mark is None:
                raise _NotDerived
            syntax = replace(syntax, closing_mark=mark[0])
        return replace(frame, tail="", keyed=self._with_other_types(syntax, before + _KEY, after))

    def _with_other_types(self, syntax: KeyedSyntax, before: str, after: str) -> KeyedSyntax:
        links, notations = dict(syntax.links), {}
        for kind, value in _OTHER_VALUES.items():
            text = ""
            with suppress(_NotDerived):
                text = self._calls({_KEY: value}).removeprefix(before).removesuffix(after)
            for notation, written in _notations(value, syntax.quote):
                if text.endswith(written):
                    links[kind], notations[kind] = text.removesuffix(written), notation
                    break
        if "object" not in notations:
            raise _NotDerived
        is_python = syntax.has_escapes or "python" in (notations.get("array"), notations["object"])
        notation = "python" if is_python else notations["object"]
        return replace(
            syntax, links=links, notation=notation, python_literals=is_python or "python" in notations.values()
        )

    def _beside_text(self, call_format: CallFormat) -> CallFormat:
        """Adds what tells calls from text."""
        mark_at = self.probe.mark.match
        if self.wrapping:
            before, _, after = self._calls(_TWO_TEXTS, content=ANSWER).partition(ANSWER)
            resumed = _PLACEHOLDER.split(_LONE_DIGIT.sub(INDEX, after))[0] if before == self.wrapping.opening else ""
            resumed = resumed if mark_at(resumed) else ""
            ends = tuple({mark[0]: None for mark in map(mark_at, (self.wrapping.closing, resumed)) if mark})
            return replace(call_format, wrapping=self.wrapping, after_wrapped_text=resumed, text_ends=ends)

        opening, leads = call_format.opening.lstrip(), {"", leading_space(call_format.opening)}
        with suppress(_NotDerived):
            leads.add(leading_space(self._calls(_TWO_TEXTS, **THOUGHTS)))
        call_format = replace(call_format, opening=opening, leads=tuple(sorted(leads)) if any(leads) else ())
        if (mark := mark_at(opening)) or opening.startswith("<"):
            return replace(call_format, trigger=mark[0] if mark else opening, follows_text=True)
        return replace(call_format, trigger=key[0] if (key := re.match(r'\[?\{"\w+":', opening)) else "")


def _with_makers_habits(call_format: CallFormat) -> CallFormat:
    """Where a model is known to write calls otherwise than its template shows them."""
    if call_format.opening == " to=functions." and "<|channel|>commentary" in call_format.head:
        heads = [head for head in HARMONY_HEADS if head != call_format.opening + call_format.head]
        separator = call_format.separator and call_format.separator.removesuffix(call_format.opening)
        head = call_format.opening + call_format.head
        return replace(call_format, opening="", head=head, separator=separator, other_heads=tuple(heads))
    if call_format.opening.startswith(empty_code := "<|python_start|><|python_end|>"):
        # Llama 4's template asks for bare JSON, and writes earlier calls after an empty block of code.
        call_format = replace(call_format, opening=call_format.opening.removeprefix(empty_code), follows_text=False)
        leads = ("", "<|python_start|>", empty_code)
        return replace(call_format, leads=leads, other_closings=("<|python_end|>",), trigger='{"name":')
    if call_format.trigger != "[TOOL_CALLS]":
        return call_format
    # Mistral's models may leave the id out.
    head, tail = call_format.head.replace(f"[CALL_ID]{ID}", ""), call_format.tail.replace(f', "id": "{ID}"', "")
    other_heads, other_tails = tuple({call_format.head} - {head}), tuple({call_format.tail} - {tail})
    return replace(call_format, head=head, tail=tail, other_heads=other_heads, other_tails=other_tails, ids="short")


def _require_read_back(call_format: CallFormat, text: str) -> None:
    tool = Tool(NAMES[0], None, as_constraint("json_schema", samples.PARAMETERS, "tools"))
    reader = CallReader(Calling(ToolConfig((tool,), (tool,), required=True, parallel=False), call_format), False)
    arguments = "".join(piece.text for piece in reader.read(text, is_all=True)[1])
    if reader.problem() or json.loads(arguments) != _MARKUP:
        raise _NotDerived


def _json_spans(text: str, value: Any) -> list[tuple[int, int]]:
    spans = []
    for brace in re.finditer("{", text):
        with suppress(ValueError):
            found, end = json.JSONDecoder().raw_decode(text, brace.start())
            spans += [(brace.start(), end)] * (found == value)
    return spans


def _around_numbers(text: str, count: int) -> list[str]:
    """The text before each key, between it and its number, and after the last number."""
    parts = re.split(f"{_KEY}|{_NUMBER}", text)
    if len(parts) != 2 * count + 1:
        raise _NotDerived
    return parts


def _notations(value: Any, quote: str) -> Iterator[tuple[str, str]]:
    yield "json", json.dumps(value)
    yield "python", repr(value)
    yield "bare", json.dumps(value).replace(f'"{KEYS[1]}": ', f"{KEYS[1]}:").replace('"', quote)
