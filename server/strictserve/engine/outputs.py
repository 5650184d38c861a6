"""Turns vLLM's outputs for one request into deltas."""

import codecs
import math
from typing import Any

from vllm.outputs import CompletionOutput, RequestOutput

from strictserve.core import metrics
from strictserve.core.errors import ApiError
from strictserve.core.generation import Delta, EngineRequest, GrammarEnding, TokenLogprob, Usage
from strictserve.engine.messages import DraftCounts, Outcome, read_guessed_places, read_overrulings, read_retractions
from strictserve_grammar import Vocabulary

# OpenAI's stand-in for minus infinity, which JSON cannot hold.
_LEAST_LOGPROB = -9999.0


class OutputReader:
    def __init__(self, request: EngineRequest, vocabulary: Vocabulary) -> None:
        self._request = request
        self._vocabulary = vocabulary
        self._is_constrained = isinstance(request.ending, GrammarEnding)
        self._unsent_opening = request.ending.opening if isinstance(request.ending, GrammarEnding) else ()
        self._decoded_tokens = self._overrulings = 0
        self._drafts = DraftCounts()
        self._decoder = codecs.getincrementaldecoder("utf-8")()
        self._tokens_left = request.max_tokens

    def read(self, output: RequestOutput) -> Delta:
        (completion,) = output.outputs
        outcome = Outcome.of(completion.stop_reason) if self._is_constrained else Outcome()
        raise_if_failed(completion, outcome)
        opening, self._unsent_opening = self._unsent_opening, ()
        metrics.forced_tokens.inc(len(opening) + outcome.forced_tokens)
        self._decoded_tokens += len(completion.token_ids)
        drafts = DraftCounts.read_from(output)
        if drafts.drafted > self._drafts.drafted:
            metrics.drafted_tokens.inc(drafts.drafted - self._drafts.drafted)
            metrics.accepted_tokens.inc(drafts.accepted - self._drafts.accepted)
            self._drafts = drafts
        if completion.finish_reason:
            metrics.sampled_tokens.inc(self._decoded_tokens - outcome.forced_tokens)
        # Only a closed document's end token can lie past the limit, and it is not charged.
        tokens = [*opening, *completion.token_ids][: self._tokens_left]
        self._tokens_left -= len(tokens)
        overrulings = read_overrulings(output, self._overrulings)
        self._overrulings += len(overrulings)
        prompt_tokens = len(self._request.prompt.tokens)
        cached_tokens = min(output.num_cached_tokens or 0, prompt_tokens)
        return Delta(
            text=self._document_text(tokens) if self._is_constrained else completion.text,
            tokens=tokens,
            logprobs=self._logprobs(opening, output),
            prompt_logprobs=self._prompt_logprobs(output),
            finish_reason=completion.finish_reason,
            stop_string=self._stop_string(completion),
            closed_early=completion.finish_reason == "stop" and outcome.closed_early,
            retractions=read_retractions(output, outcome),
            overrulings=overrulings,
            usage=Usage(
                prompt_tokens,
                self._request.max_tokens - self._tokens_left,
                cached_tokens,
                accepted_prediction_tokens=self._drafts.accepted_prediction,
                rejected_prediction_tokens=self._drafts.rejected_prediction,
            ),
        )

    def _stop_string(self, completion: CompletionOutput) -> str | None:
        """vLLM's `stop_reason` also carries a constrained answer's outcome, and the notice of a loop."""
        is_free_stop = completion.finish_reason == "stop" and not self._is_constrained
        return completion.stop_reason if is_free_stop and isinstance(completion.stop_reason, str) else None

    def _document_text(self, tokens: list[int]) -> str:
        """The very bytes that the matcher saw, and the names of markers. A tokenizer's decoding may tidy spaces."""
        return self._decoder.decode(b"".join(map(self._vocabulary.text_bytes, tokens)))

    def _prompt_logprobs(self, output: RequestOutput) -> list[TokenLogprob]:
        if not output.prompt_logprobs:
            return []
        wanted = self._request.sampling.prompt_logprobs or 0
        return [
            TokenLogprob(token, max(candidates[token].logprob, _LEAST_LOGPROB), _best(candidates, wanted))
            for token, candidates in zip(self._request.prompt.tokens[1:], output.prompt_logprobs[1:], strict=True)
        ]

    def _logprobs(self, opening: tuple[int, ...], output: RequestOutput) -> list[TokenLogprob]:
        wanted = self._request.sampling.logprobs
        if wanted is None:
            return []
        rows = [TokenLogprob.certain(token, wanted) for token in opening]
        (completion,), guessed = output.outputs, read_guessed_places(output)
        first_place = self._decoded_tokens - len(completion.token_ids)
        pairs = zip(completion.token_ids, completion.logprobs, strict=True)
        for place, (token, candidates) in enumerate(pairs, first_place):
            logprob = max(candidates[token].logprob, _LEAST_LOGPROB)
            rows.append(TokenLogprob(token, logprob, _best(candidates, wanted), is_drafted=place in guessed))
        if completion.finish_reason == "stop" and rows and rows[-1].token in self._vocabulary.end_tokens:
            rows.pop()  # The rows spell the text, of which the end token is no part.
        return rows


def _best(candidates: dict[int, Any], wanted: int) -> list[tuple[int, float]]:
    allowed = [(token, entry.logprob) for token, entry in candidates.items() if math.isfinite(entry.logprob)]
    return sorted(allowed, key=lambda pair: -pair[1])[:wanted]


def raise_if_failed(completion: CompletionOutput, outcome: Outcome) -> None:
    if completion.finish_reason in (None, "stop", "length", "repetition"):
        return
    if outcome.too_costly_because:
        # A 400, because clients retry a 500 and it would cost as much again.
        message = f"The constraint is too costly to enforce: {outcome.too_costly_because}"
        raise ApiError(message, code="schema_too_costly")
    raise ApiError(f"The engine ended the request with {completion.finish_reason!r}.", status=500)
