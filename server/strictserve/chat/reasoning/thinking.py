"""The thinking at the start of one answer: its grammar, and how it is read back."""

from dataclasses import dataclass, field

from strictserve.chat.reasoning.tags import ReasoningTags, Wrapping
from strictserve.chat.structural_tags import Format, any_text, one_of, sequence, tag, text
from strictserve.core.scanning import split_at_mark, split_before_ending


@dataclass(frozen=True)
class Thinking:
    tags: ReasoningTags
    is_open: bool
    """The prompt ends with the start mark. Otherwise it is for the model to write it, or to answer at once."""
    budget: int | None = None
    needs_grammar: bool = False
    """The marks are special tokens, which the text of a free answer leaves out."""
    wrapping: Wrapping = field(default_factory=Wrapping)
    """Around all that follows the thinking."""

    @property
    def starts(self) -> list[str]:
        """What a free answer may not start with, or a thought that has run out of budget could go on as one."""
        return [] if self.is_open else list(dict.fromkeys((self.tags.start, self.tags.lead + self.tags.start)))

    def before(self, answer: Format) -> Format:
        start, end = "" if self.is_open else self.tags.lead + self.tags.start, self.tags.end
        thought = text(start + end) if self.budget == 0 else tag(start, any_text(max_tokens=self.budget), end)
        thought = sequence(thought, text(self.tags.gap))
        thought = thought if self.is_open else one_of(thought, text(""))
        return sequence(thought, text(self.wrapping.opening), answer, text(self.wrapping.closing))


class ThinkingReader:
    def __init__(self, thinking: Thinking) -> None:
        self.bytes_read = 0
        """How much of the model's text was thinking, its marks included."""
        self.answer_offset = 0
        """The same, with all that leads up to the answer."""
        self._tags, self._wrapping = thinking.tags, thinking.wrapping
        self._place = "inside" if thinking.is_open else "start"
        self._gap = thinking.wrapping.opening
        self._unread = ""

    @property
    def is_over(self) -> bool:
        return self._place == "answer"

    def read(self, more: str, is_all: bool) -> tuple[str, str]:
        """More of the thinking, and more of what follows it."""
        tags, unread, thought = self._tags, self._unread + more, ""
        if self._place == "start":
            if unread.lstrip().startswith(tags.start):
                space, _, unread = unread.partition(tags.start)
                self._place, self.bytes_read = "inside", len((space + tags.start).encode())
            elif is_all or not tags.start.startswith(unread.lstrip()):
                self._place = "gap"
        if self._place == "inside":
            thought, end, unread = split_at_mark(unread, [tags.end], is_all)
            self.bytes_read += len((thought + (end or "")).encode())
            if end:
                self._place, self._gap = "gap", tags.gap + self._gap
        if self._place == "gap" and (is_all or unread == self._gap or not self._gap.startswith(unread)):
            self._place = "answer"
            with_gap = len(unread.encode())
            for character in self._gap:  # Without a grammar, the model may write less of it.
                unread = unread.removeprefix(character)
            self.answer_offset = self.bytes_read + with_gap - len(unread.encode())
        answer, self._unread = split_before_ending(unread, self._wrapping.closing) if self.is_over else ("", unread)
        return thought, answer
