"""Guesses a JSON value from the prompt, and from what earlier answers had in the same field."""

import re
from bisect import bisect_left
from collections.abc import Callable, Iterator
from functools import cached_property

from strictserve.engine.drafts import copying
from strictserve.engine.drafts.acceptance import Rule
from strictserve.engine.drafts.guesses import BREAK, MAX_MATCH_BYTES, Guess, Piece
from strictserve.engine.drafts.history import History, Words
from strictserve.engine.drafts.places import ITEM, Place

# A shorter stretch between special tokens is taken for the chat template's own words.
_MIN_MESSAGE_BYTES = 16
_MAX_MESSAGE_BYTES = 2048
_MAX_EXAMPLES = 4

_OPENINGS = (b'"', b"[", b"{")
_SCALAR = re.compile(rb'\s*("(?:[^"\\\n\0]|\\.){0,200}"|-?\d[\d.]*|true|false|null)')
_NUMBER = re.compile(rb"(?<![\w.])-?\d+(?:,\d{3}\b)*(?:\.\d+)?")
_NAME_START = re.compile(rb"""(?<=[a-z,:] )[A-Z]|(?<= ['"])\w""")

_GIVEN, _EXAMPLE = Rule("given in the message", 0.75), Rule("an example's value", 0.3)
_EXAMPLE_MENTIONED, _MENTIONED = Rule("an example's value, mentioned", 0.65), Rule("mentioned", 0.6)
_CUES = tuple(Rule(f"cue {number}", prior) for number, prior in enumerate((0.1, 0.25, 0.4, 0.55, 0.8)))
_LABELLED = Rule("labelled", 0.6)
_NEXT_NUMBER, _NEXT_NAME = Rule("next number", 0.7), Rule("next name", 0.3)
_OPENS_BY_TYPE = Rule("opening by type", 0.95)
_SOME_STRING = (Rule("some string", 0.4), Rule("some string, which the message suggests", 0.7))
_AGAIN = Rule("as earlier in the answer", 0.4)
_ALWAYS, _USUAL = Rule("always", 0.75), Rule("usual", 0.5)
_USUAL_DESPITE = Rule("usual, though the message suggests another", 0.2)
_REST_OF_KNOWN, _REST_OF_NUMBER = Rule("rest of a known value", 0.6), Rule("rest of a number", 0.85)


class ValueGuesser:
    """For one request. The guesses come with those first that are most often right, so that the rest can be saved."""

    def __init__(self, prompt: bytes, history: History) -> None:
        self._prompt, self._history = prompt, history
        end = len(prompt)
        while (start := prompt.rfind(BREAK, 0, end)) > 0 and end - start < _MIN_MESSAGE_BYTES:
            end = start
        self._start = start + 1
        self._message = prompt[self._start : min(end, self._start + _MAX_MESSAGE_BYTES)]
        """The start of the last message."""

    def starts(
        self, place: Place, space: bytes, written: bytes, allows: Callable[[bytes], bool] | None
    ) -> Iterator[Guess]:
        """For a value of which at most the opening quote is written. `space` is the layout that comes before it.

        `allows` asks the grammar, which tells the value's type where no earlier answer does.
        """
        field, known = place.field, self._history.values.get(place.field, {})
        takes_strings = bool(written) or not (known or allows) or any(value[:1] == b'"' for value in known)
        if allows and not (known or written):
            opening = next((each for each in _OPENINGS if allows(space + each)), None)
            if opening and not allows(space + b"null"):
                yield iter([Piece(space + opening, _OPENS_BY_TYPE)])
                return
            takes_strings = opening == b'"'
        elif allows and not takes_strings and b"null" in known:
            takes_strings = allows(space + b'"')

        def whole(value: bytes, rule: Rule) -> Iterator[Guess]:
            if value.startswith(written):
                yield iter([Piece(space + value[len(written) :], rule)])

        def copied(start: int, rule: Rule) -> Iterator[Guess]:
            if takes_strings:
                lead = b"" if written else space + b'"'
                yield copying.copy_from(self._prompt, start, lead, rule, field, self._history.ends)
            elif number := _NUMBER.match(self._prompt, start):
                yield from whole(number[0].replace(b",", b""), rule)

        votes, start = self._likely_starts.get(field, (0, 0))
        if votes:
            yield from copied(start, _CUES[min(int(votes * len(_CUES)), len(_CUES) - 1)])
        if mentioned := [value for value in known if self._mentions(value)]:
            yield from whole(max(mentioned, key=len), _MENTIONED)
        if example := self._example(field):
            yield from whole(*example)
        is_suggested = votes >= 0.4 or bool(mentioned) or (example is not None and example[1] is not _EXAMPLE)
        if known:
            usual, rule = max(known, key=known.__getitem__), _USUAL_DESPITE if is_suggested else _USUAL
            yield from whole(usual, _ALWAYS if len(known) == 1 and known[usual] > 1 and not is_suggested else rule)
        if earlier := [value for key, value in place.values if key == field and not field.endswith(ITEM)]:
            yield from whole(earlier[-1], _AGAIN)
        label = field.replace(b"_", b" ")[1:] + b": "  # Without the first letter, whose case may differ.
        if len(label) > 4 and (start := self._prompt.rfind(label)) >= 0:
            yield from copied(start + len(label), _LABELLED)
        # Values tend to come in the message's order.
        if not (takes_strings and (known or allows)) and (number := self._next(_NUMBER, place)):
            yield from whole(number[0].replace(b",", b""), _NEXT_NUMBER)
        if takes_strings and not votes and (name := self._next(_NAME_START, place)):
            yield from copied(name.start(), _NEXT_NAME)
        if takes_strings and not written:
            yield from whole(b'"', _SOME_STRING[is_suggested])

    def rests(self, place: Place, written: bytes) -> Iterator[Guess]:
        """For a value that has been started."""
        if place.string_start is not None:
            if guess := self._rest_of_copy(place, written[1:]):
                yield guess
        elif written[-1:].isdigit():
            numbers = [number.replace(b",", b"") for number in _NUMBER.findall(self._message)]
            if written not in numbers and (longer := [each for each in numbers if each.startswith(written)]):
                yield iter([Piece(longer[0][len(written) :], _REST_OF_NUMBER)])
        known = self._history.values.get(place.field, {}) if len(written) < MAX_MATCH_BYTES else {}
        if written not in known and (longer := [value for value in known if value.startswith(written)]):
            yield iter([Piece(max(longer, key=known.__getitem__)[len(written) :], _REST_OF_KNOWN)])

    def learn(self, place: Place) -> None:
        """Tells the history where in the message the finished answer's values were."""
        fields: dict[int, bytes] = {}
        ends: list[int] = []
        for field, value in place.values:
            text = copying.unescaped(value[1:-1]) if value[:1] == b'"' else value if value[:1].isdigit() else b""
            if text and (
                found := copying.find_value(self._prompt, text, self._start, self._start + len(self._message))
            ):
                fields[bisect_left(self._words.starts, found[0])] = field
                ends += copying.end_signs(self._prompt, found[0] + len(text), field)
        if fields:
            fields.pop(len(self._words.starts), None)  # Such a value starts inside the last word.
            self._history.add_copies(self._words, fields, ends)

    def _rest_of_copy(self, place: Place, written: bytes) -> Guess | None:
        prompt, value = self._prompt, copying.unescaped(written[-2 * MAX_MATCH_BYTES :])[-MAX_MATCH_BYTES:]
        starts = copying.find_value(prompt, value, self._start, len(prompt))
        if not (starts := starts or copying.find_value(prompt, value, 0, self._start)[-1:]):
            return None
        start, is_doubtful = starts[0], False
        if len(starts) > 1:
            cued, read = self._likely_starts.get(place.field, (0, -1))[1], self._read_up_to(place)
            start = min(starts, key=lambda each: (each != cued, each < read))
            is_doubtful = len({prompt[each + len(value) : each + len(value) + 2] for each in starts}) > 1
        return copying.copy_on(prompt, start, start + len(value), is_doubtful, place.field, self._history.ends)

    def _example(self, field: bytes) -> tuple[bytes, Rule] | None:
        """What the last JSON in the prompt has under this key. An earlier one counts if the message mentions it."""
        key, end, last = b'"%b":' % field, len(self._prompt), None
        for _ in range(_MAX_EXAMPLES):
            if (end := self._prompt.rfind(key, 0, end)) < 0:
                break
            if value := _SCALAR.match(self._prompt, end + len(key)):
                if end >= self._start:
                    return value[1], _GIVEN
                if self._mentions(value[1]):
                    return value[1], _EXAMPLE_MENTIONED
                last = last or (value[1], _EXAMPLE)
        return last

    def _mentions(self, value: bytes) -> bool:
        return len(value) > 4 and value[0] == ord('"') and value[1:-1].lower() in self._lower_message

    def _next(self, pattern: re.Pattern[bytes], place: Place) -> re.Match[bytes] | None:
        """The first match after the last value that was copied, or else the first that the answer has not used."""
        end = self._start + len(self._message)
        if match := pattern.search(self._prompt, self._read_up_to(place), end):
            return match
        used = {value for _, value in place.values}
        return next((each for each in pattern.finditer(self._prompt, self._start, end) if each[0] not in used), None)

    def _read_up_to(self, place: Place) -> int:
        """Where in the prompt the last copied value ends, taking each to follow the one before."""
        at, end = self._start, self._start + len(self._message)
        for _, value in place.values[-4:]:
            text = value[1:-1] if value[:1] == b'"' else value.removesuffix(b".0")
            if text and (starts := copying.find_value(self._prompt, text, self._start, end)):
                at = next((start for start in starts if start >= at), starts[0]) + len(text)
        return at

    @cached_property
    def _lower_message(self) -> bytes:
        return self._message.lower()

    @cached_property
    def _words(self) -> Words:
        return Words(self._message, self._start)

    @cached_property
    def _likely_starts(self) -> dict[bytes, tuple[float, int]]:
        return self._history.likely_starts(self._words) if self._history.has_cues else {}
