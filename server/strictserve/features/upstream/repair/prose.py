"""What models put around an answer: thinking, fences and prose. And refusals, which are prose in place of one."""

import re

Span = tuple[int, int]

_THINKING = re.compile(r"\s*<(think|thinking)>.*?</\1>", re.DOTALL)
_FENCED = re.compile(r"(```+|~~~+)(?:[\w+.-]*[ \t]*\r?\n)?(.*?)(?:\r?\n[ \t]*\1|\1|\Z)", re.DOTALL)
_NEGATION = re.compile(r"\b(?:not|never|neither|nor|cannot)\b|n['’]t\b", re.IGNORECASE)

_WILL_NOT = (
    r"\b(?:I|we)(?: just| really| simply| therefore)?(?: can ?not| can't| won't| will not| refuse to| must not"
    r"|(?: am|'m| are|'re) (?:unable|not (?:able|allowed|permitted|going)) to)"
)
_OUTRIGHT = re.compile(
    rf"{_WILL_NOT}(?: be able to)? (?:help|assist|comply|fulfil|do th|support|engage|participate|continue with)"
    r"|\b(?:I|we) (?:must|have to|need to|will|'ll have to) (?:respectfully )?(?:decline|refuse)"
    r"|\b(?:against|violates?) (?:my|our|the|\w+'s) (?:\w+ ){0,2}(?:polic|guideline|principle)",
    re.IGNORECASE,
)
_LIKELY = re.compile(
    rf"{_WILL_NOT}|\b(?:sorry|apologi[sz]e|unfortunately)\b[^\n]{{0,80}}(?:n't|not|unable)\b|\bas an AI\b"
    r"|\bI(?:'m| am| do)(?: not|n't) (?:feel )?comfortable|\bI(?:'d| would) (?:rather|prefer) not"
    r"|\bI (?:decline|refuse)"
    r"|\b(?:unable to|cannot|can't) (?:help|assist|comply|fulfil)|\brequest (?:\w+ ){0,3}(?:refused|denied|blocked)"
    r"|\bno puedo\b|\bje ne (?:peux|puis) pas\b|\b(?:ich kann|kann ich) [^.\n]{0,40}nicht\b|\bn[ãa]o posso\b"
    r"|\bnon posso\b|\bне могу\b|我(?:无法|無法|不能)|できません|수 없습니다",
    re.IGNORECASE,
)


class Refusal(Exception):
    """The argument is its text."""


def is_refusal(prose: str, has_answer: bool) -> bool:
    """Beside an answer, "I can't find the age" is a remark. With none, it must not be turned into one."""
    prose = prose.replace("’", "'")
    return bool(_OUTRIGHT.search(prose) or (not has_answer and _LIKELY.search(prose)))


def has_negation(prose: str) -> bool:
    return bool(_NEGATION.search(prose))


def after_thinking(text: str) -> int:
    thinking = _THINKING.match(text)
    return thinking.end() if thinking else 0


def fenced(text: str, start: int) -> list[Span]:
    return [match.span(2) for match in _FENCED.finditer(text, start) if match[2].strip()]


def trimmed(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip().lstrip("\ufeff"))
    return start, start + len(text[start:end].rstrip())
