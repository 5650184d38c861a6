"""The thinking at the start of one answer: its grammar, and how it is read back."""

from dataclasses import dataclass

from strictserve.chat.reasoning.tags import ReasoningTags
from strictserve.chat.structural_tags import Format, any_text, one_of, sequence, tag, text
from strictserve.core.scanning import split_at_mark


@dataclass(frozen=True)
class Thinking:
    tags: ReasoningTags
    is_open: bool
    """The prompt ends with the start mark. Otherwise it is for the model to write it, or to answer at once."""
    budget: int | None = None
    needs_grammar: bool = False
    """The marks are special tokens, which the text of a free answer leaves out."""

    def before(self, answer: Format) -> Format:
        start, end = "" if self.is_open else self.tags.start, self.tags.end
        thought = text(start + end) if self.budget == 0 else tag(start, any_text(max_tokens=self.budget), end)
        thought = sequence(thought, text(self.tags.gap))
        return sequence(thought if self.is_open else one_of(thought, text("")), answer)


class ThinkingReader:
    def __init__(self, thinking: Thinking) -> None:
        self.bytes_read = 0
        """How much of the model's text was thinking, its marks included."""
        self.answer_offset = 0
        """The same, with the gap that follows."""
        self._tags = thinking.tags
        self._place = "inside" if thinking.is_open else "start"
        self._unread = ""

    @property
    def is_over(self) -> bool:
        return self._place == "answer"

    def read(self, more: str, is_all: bool) -> tuple[str, str]:
        """More of the thinking, and more of what follows it."""
        tags, unread, thought = self._tags, self._unread + more, ""
        if self._place == "start":
            if unread.startswith(tags.start):
                self._place, unread = "inside", unread.removeprefix(tags.start)
                self.bytes_read += len(tags.start)
            elif is_all or not tags.start.startswith(unread):
                self._place = "answer"
        if self._place == "inside":
            thought, end, unread = split_at_mark(unread, [tags.end], is_all)
            self.bytes_read += len(thought.encode()) + len(end or "")
            self._place = "gap" if end else "inside"
        if self._place == "gap" and (is_all or unread == tags.gap or not tags.gap.startswith(unread)):
            self._place = "answer"
            with_gap = len(unread)
            for character in tags.gap:  # Without a grammar, the model may write less of it.
                unread = unread.removeprefix(character)
            self.answer_offset = self.bytes_read + with_gap - len(unread)
        answer, self._unread = (unread, "") if self.is_over else ("", unread)
        return thought, answer
