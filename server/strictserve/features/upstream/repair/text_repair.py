"""Repairs an original under a regex, a grammar or any other constraint on plain text."""

import json
import re
from collections.abc import Callable
from functools import cached_property

from strictserve.core.generation import GrammarEnding
from strictserve.features.upstream.repair import prose
from strictserve.features.upstream.repair.changes import Change, stripped
from strictserve.features.upstream.repair.outcomes import NoRoom, Repair, Room, Task
from strictserve.features.upstream.repair.prose import Span
from strictserve.features.upstream.repair.runs import Follower, Run
from strictserve.features.upstream.repair.values import folded
from strictserve_grammar import Compiler, Grammar

_MAX_CANDIDATES = 16
_EXCERPT_CHARACTERS = 400
_MARKED = re.compile(r"""`([^`\n]+)`|\*\*([^*\n]+)\*\*|(?<!\w)["“]([^"“”\n]+)["”](?!\w)|(?<!\w)'([^'\n]+)'(?!\w)""")


class TextRepair:
    def __init__(
        self, compiler: Compiler, kind: str, source: str, is_valid: Callable[[str], bool], text: str, room: Room
    ) -> None:
        self._compiler = compiler
        self._kind = kind
        self._value = json.loads(source)
        self._is_valid = is_valid
        self._text = text
        self._room = room

    def repair(self, is_cut: bool, may_refuse: bool) -> Repair:
        text, first = self._text, prose.after_thinking(self._text)
        fences, whole = prose.fenced(text, first), prose.trimmed(text, first, len(text))
        if repair := self._among([whole]):
            return repair
        outside = f"{text[first : fences[0][0]]}\n{text[fences[-1][1] :]}" if fences else text[first:]
        if may_refuse and prose.is_refusal(outside, has_answer=bool(fences)):
            raise prose.Refusal(text)
        if self._kind == "structural_tag":  # Prose and fences may be a part of it, and so would pass by themselves.
            return self._continued(self._follower.run(text, *whole), is_cut)
        if not fences:
            return self._from_prose(*whole, is_cut)
        bodies = [prose.trimmed(text, *span) for span in fences]
        return (
            self._among(fences)
            or self._among(bodies)
            or self._continued(_longest([self._follower.run(text, *span) for span in bodies]), is_cut)
        )

    def _from_prose(self, start: int, end: int, is_cut: bool) -> Repair:
        text = self._text
        runs = [run for run in self._follower.runs(text, start, end) if not self._is_denied(run.start)]
        longest = _longest([Run(start, start), *runs])
        # Quotes that the constraint itself takes set nothing apart.
        marks = (match for match in _MARKED.finditer(text, start) if not longest.start <= match.start() < longest.end)
        marked = [match.span(match.lastindex or 0) for match in marks]
        if repair := self._among([span for span in marked if not self._is_denied(span[0])]):
            return repair
        answers = [(run.start, run.whole_end) for run in runs if run.whole_end]
        if self._kind == "choice":
            answers += [word.span() for word in re.finditer(r"\w+", text) if self._respelled(word[0])]
            answers = [span for span in answers if not self._is_denied(span[0])]
        elif not longest.whole_end:
            answers = []  # A broken answer. Its valid parts are not what was meant.
        elif len(answers) > 1 and answers[0][0] == start:
            return self._continued(runs[0], is_cut)  # One answer that is broken in the middle.
        parts = [text[start:end] for start, end in answers[:_MAX_CANDIDATES]]
        answers = [span for span, part in zip(answers, parts, strict=False) if not _is_inside_another(part, parts)]
        return self._among(answers) or self._continued(longest, is_cut)

    def _is_denied(self, start: int) -> bool:
        """As in "It is not positive"."""
        return prose.has_negation(re.split(r"[.,;:!?\n]", self._text[max(0, start - 40) : start])[-1])

    def _among(self, spans: list[Span]) -> Repair | None:
        """The one answer that these parts of the text spell, or the model's choice among several."""
        text, spans = self._text, spans[:_MAX_CANDIDATES]
        found = {
            text[start:end]: (start, end) for start, end in spans if start < end and self._is_valid(text[start:end])
        }
        if not found or self._kind == "choice":
            others = [span for span in spans if text[slice(*span)] not in found]
            found |= {each: span for span in others for each in self._respelled(text[slice(*span)])}
        if len(found) > 1:
            task = _task(self._compiler.choice(list(found)), [], self._room)
            return Repair([Change("rewritten", was=text)], None, [task])
        for answer, (start, end) in found.items():
            converted = [] if answer == text[start:end] else [Change("converted", was=text[start:end])]
            return Repair([*stripped(text, start, end), *converted], answer)
        return None

    def _respelled(self, part: str) -> list[str]:
        if self._kind == "choice":
            return self._choices.get(folded(part.removesuffix(".")), [])
        lines = part.replace("\r\n", "\n")
        # In more than a word, letter case may be a part of what is said.
        cases = (part.lower(), part.upper()) if len(part.split()) == 1 else ()
        valid = [each for each in dict.fromkeys((lines, *cases)) if part and each != part and self._is_valid(each)]
        return valid or ([f"{lines}\n"] if part and self._is_valid(f"{lines}\n") else [])

    def _continued(self, run: Run, is_cut: bool) -> Repair:
        text = self._text
        kept = "" if self._kind == "choice" and not is_cut else text[run.start : run.end]  # It would decide the choice.
        changes = [Change("rewritten", was=text)]
        if kept:
            changes = [*stripped(text[: run.end], run.start, run.end), Change("completed", was=text[run.end :] or None)]
        opening = self._follower.encode(kept)
        if (answer := self._follower.only_answer(opening)) is not None:
            return Repair(changes, answer)
        excerpt = text[max(run.start, run.end - _EXCERPT_CHARACTERS // 4) :][:_EXCERPT_CHARACTERS]
        return Repair(changes, None, [_task(self._grammar, opening, self._room, excerpt)])

    @cached_property
    def _grammar(self) -> Grammar:
        return self._compiler.constraint(self._kind, self._value)

    @cached_property
    def _follower(self) -> Follower:
        return Follower(self._grammar, self._compiler.vocabulary, has_markers=self._kind == "structural_tag")

    @cached_property
    def _choices(self) -> dict[str, list[str]]:
        by_fold: dict[str, list[str]] = {}
        for value in self._value:
            by_fold.setdefault(folded(value), []).append(value)
        return by_fold


def _longest(runs: list[Run]) -> Run:
    return max(runs, key=lambda run: (run.end - run.start, bool(run.whole_end)))


def _is_inside_another(part: str, parts: list[str]) -> bool:
    return any(f" {part} " in f" {other} " for other in parts if other != part)


def _task(grammar: Grammar, opening: list[int], room: Room, excerpt: str = "") -> Task:
    needed = len(opening) + grammar.min_tokens
    # Closing what the opening has opened may take more than the shortest answer does.
    for budget in dict.fromkeys((min(needed + room.free, room.most), room.most)):
        if budget >= max(grammar.min_tokens, len(opening)) and all(map(grammar.matcher(budget).advance, opening)):
            return Task(GrammarEnding(grammar.dump(), tuple(opening), budget), excerpt)
    raise NoRoom(needed)
