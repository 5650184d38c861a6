"""A request that only weighs a few next tokens. It is masked to them, so that their logprobs are the top ones."""

from strictserve_grammar import Matcher, MatcherInputs, Vocabulary
from strictserve_grammar.analysis import Mask, allow


class BranchMatcher(Matcher):
    def __init__(self, tokens: list[int], vocabulary: Vocabulary, max_drafts: int) -> None:
        super().__init__(vocabulary, MatcherInputs(max_rollback=max_drafts))
        self._tokens = tokens

    def _fill(self, out: Mask) -> None:
        out[:] = 0
        allow(out, self._tokens)

    def _advance(self, token: int) -> bool:
        return token in self._tokens

    _end = _advance
