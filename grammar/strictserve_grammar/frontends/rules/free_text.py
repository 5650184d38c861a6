"""Text that is free but for some words."""

from collections.abc import Sequence

from strictserve_grammar.ir.scalars.terms import ANYTHING, Term, both, concat, negate, words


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
