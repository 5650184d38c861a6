"""Adds each request's draft to the pass that vLLM has planned."""

import hashlib
import logging
from collections.abc import Callable
from dataclasses import dataclass, field

from cachetools import LRUCache
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.kv_cache_interface import FullAttentionSpec, MambaSpec, MLAAttentionSpec, SlidingWindowSpec
from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.drafts.draft import Draft
from strictserve.engine.drafts.history import History
from strictserve.engine.drafts.proposer import Proposer
from strictserve.engine.messages import DraftCounts, HookedSchedulerOutput, Jump, prompt_ending, store_guessed_places
from strictserve.engine.scheduler.backups import Backups
from strictserve.engine.scheduler.jumps import with_certain_rows
from strictserve.engine.scheduler.pacing import DraftPrices, Pacing
from strictserve.engine.scheduler.seam import Seam, grammar_of
from strictserve.engine.worker.runners import RunnerHooks
from strictserve_grammar import Vocabulary

logger = logging.getLogger(__name__)

_MAX_HISTORIES = 256
# A rejected token's entry in these is written over, or restored from a backup. Another cache may not forget it.
_REWINDABLE = (FullAttentionSpec, MambaSpec, MLAAttentionSpec, SlidingWindowSpec)
# However poor its guesses have been, a request is taken to gain this many tokens from a proposal.
_LEAST_HITS = 0.02
# The weight of the latest proposal in a request's average, and in the averages over all requests.
_OWN_WEIGHT, _SHARED_WEIGHT = 0.25, 0.02


@dataclass(slots=True)
class _Drafting:
    request: Request
    proposer: Proposer
    has_history: bool
    read_tokens: int
    hits: float
    """The tokens that its latest proposals were expected to gain, on average."""
    rested_steps: int = 0
    draft: Draft | None = None
    """The draft that a pass is verifying."""
    counts: DraftCounts = field(default_factory=DraftCounts)
    guessed_places: list[int] = field(default_factory=list)
    """Those of the accepted guesses, if the request asked for logprobs."""

    def catch_up(self) -> None:
        self.proposer.extend(self.request.all_token_ids[self.read_tokens :])
        self.read_tokens = self.request.num_tokens


class Drafts:
    """Drafts get only the tokens and blocks that a pass has left over, so they never delay or preempt a request.

    vLLM is not told of them through a speculative config, which would refuse `min_p` and `logit_bias`, turn
    asynchronous scheduling off, and give a seed other tokens under other load. Our workers verify them.
    """

    def __init__(
        self,
        seam: Seam,
        pacing: Pacing,
        backups: Backups,
        config: VllmConfig,
        runner: type[RunnerHooks],
        vocabulary: Vocabulary,
    ) -> None:
        self.are_possible = all(type(spec) in _REWINDABLE for spec in seam.cache_specs)
        self.max_rows: int = runner.max_rows(config)
        """The most rows of logits that a pass may have."""
        self._seam, self._pacing, self._runner, self._vocabulary = seam, pacing, runner, vocabulary
        self._backups = backups if backups.are_needed else None
        self._context_tokens: int = config.model_config.max_model_len
        self._uses_mrope: bool = config.model_config.uses_mrope
        self._verifying: list[Request] = []  # Those with a draft in the latest pass
        self._resends_samples = runner.forgets_samples(config)
        self._unsent: dict[str, Jump] = {}
        self._usual_hits = 1.0
        self._passes = 0
        self._proposal_seconds = 0.0
        self._drafting: dict[str, _Drafting] = {}
        self._histories: LRUCache[tuple[int | None, bytes], History] = LRUCache(_MAX_HISTORIES)

    def start(
        self, request: Request, ending: GrammarEnding | None, api_key_number: int | None, prediction: str | None
    ) -> None:
        params = request.sampling_params
        if request.max_tokens == 1 or not self._runner.can_verify(params):
            return
        history = self._history(api_key_number, request.cache_salt, ending.grammar) if ending else History()
        prompt = request.prompt_token_ids[: request.num_prompt_tokens - len(prompt_ending(ending))]
        proposer = Proposer(self._vocabulary, prompt, prediction, history, params.stop or ())
        self._drafting[request.request_id] = _Drafting(request, proposer, bool(ending), len(prompt), self._usual_hits)

    def hold_verifying(self) -> None:
        """A request sits out while its draft is in flight, because its next input depends on how much is accepted."""
        for request in self._verifying:
            if request.num_in_flight_tokens:
                self._seam.hold(request)

    def add_to(self, output: SchedulerOutput, max_tokens: int, clock: Callable[[], float]) -> None:
        self._verifying = []
        if self._backups:
            self._backups.restore(output)
        if not (self._drafting and output.num_scheduled_tokens):
            return
        scheduled, prices = output.num_scheduled_tokens, self._pacing.draft_prices()
        # Proposing takes the host's time, so a request rests until the tokens that it may gain would pay for that.
        least_hits = self._proposal_seconds * prices.host_exposure / max(prices.plain_step_seconds, 1e-9)
        rows, proposals, started = self.max_rows - len(scheduled), 0, clock()
        # One request in each pass is tried even so, or a change in the text would never be noticed.
        self._passes += 1
        tried = list(scheduled)[self._passes % len(scheduled)]
        for request_id in scheduled:
            if (drafting := self._drafting.get(request_id)) is None:
                continue
            drafting.draft = None
            drafting.rested_steps += 1
            if (drafting.hits + _LEAST_HITS) * drafting.rested_steps < least_hits and request_id != tried:
                continue
            request, tokens_left = drafting.request, max_tokens - output.total_num_scheduled_tokens
            room = min(self._room(request, scheduled[request_id]), tokens_left, rows)
            if room <= 0 or not (prices.step_seconds and prices.token_seconds):
                continue
            proposals += 1
            if (draft := self._propose(drafting, scheduled[request_id], room, prices)) is None:
                continue
            if request.num_output_placeholders:
                # The draft would follow a token that is not known yet. The request waits, and gets one after that.
                self._pacing.make_wait(request, 2)
            elif (self._backups or self._seam).add_draft(request, draft.tokens, output):
                self._pacing.make_wait(request, 1)
                self._verifying.append(request)
                drafting.draft = draft
                rows -= self._runner.rows_for(draft)
        if proposals:
            seconds = (clock() - started) / proposals
            self._proposal_seconds += (seconds - self._proposal_seconds) * min(proposals * _SHARED_WEIGHT, 1)

    def tell_workers(self, output: HookedSchedulerOutput) -> None:
        for request_id in self._unsent.keys() & output.num_scheduled_tokens.keys():
            # A jump brings the same tokens, and more.
            output.jumps.setdefault(request_id, self._unsent.pop(request_id))
        for request_id in output.scheduled_spec_decode_tokens if self._drafting else ():
            if draft := self._drafting[request_id].draft:
                output.sampled_places[request_id] = draft.sampled

    def count(self, output: EngineCoreOutput) -> None:
        """Notes how much of the request's draft the output has accepted."""
        if (drafting := self._drafting.get(output.request_id)) is None:
            return
        if self._resends_samples and not drafting.request.num_output_placeholders:
            start = drafting.request.num_tokens - len(output.new_token_ids)
            self._unsent[output.request_id] = Jump(start, list(output.new_token_ids))
        if draft := drafting.draft:
            drafting.draft, tokens = None, output.new_token_ids
            accepted = sum(map(int.__eq__, draft.tokens, tokens))
            if self._backups:
                self._backups.settle(drafting.request, was_rejected=accepted < len(draft.tokens))
            guessed = sum(place < accepted for place in draft.sampled)
            predicted = sum(place < accepted for place in draft.predicted)
            first_place = drafting.request.num_output_tokens - len(tokens)
            drafting.counts += DraftCounts(len(draft.sampled) - 1, guessed, predicted, len(draft.predicted) - predicted)
            if grammar := grammar_of(drafting.request):
                grammar.jumped_tokens += accepted - guessed
            if output.new_logprobs is not None:
                forced = [place for place in range(len(tokens)) if place not in draft.sampled]
                output.new_logprobs = with_certain_rows(output.new_logprobs, tokens, forced)
                drafting.guessed_places += [first_place + place for place in draft.sampled if place < accepted]
        if drafting.counts.drafted:
            drafting.counts.store_in(output)
            if drafting.guessed_places:
                store_guessed_places(output, drafting.guessed_places)

    def remember(self, request_id: str) -> None:
        """Keeps an answer that has ended, for the drafts of later ones."""
        # An answer whose request has been resting is not worth the time to read it.
        if (drafting := self._drafting.get(request_id)) and drafting.has_history and drafting.rested_steps < 8:
            drafting.catch_up()
            drafting.proposer.finish()

    def forget(self, request_id: str) -> None:
        self._drafting.pop(request_id, None)
        self._unsent.pop(request_id, None)
        if self._backups:
            self._backups.forget(request_id)

    def _propose(self, drafting: _Drafting, scheduled: int, room: int, prices: DraftPrices) -> Draft | None:
        """None unless the draft is likely to gain."""
        request, share = drafting.request, prices.step_seconds / prices.token_seconds
        if self._backups:
            share = self._backups.share(share, scheduled)
        drafting.catch_up()
        try:
            draft = drafting.proposer.propose(grammar_of(request), room, share)
        except Exception:
            logger.exception("A proposer failed, and its request goes on without drafts")
            del self._drafting[request.request_id]
            return None
        # A request that runs ahead must sit out the pass after a draft, and the one before it if it is in flight.
        lost_passes = 1 + bool(request.num_output_placeholders) if self._pacing.runs_ahead(request) else 0
        hits = max(draft.expected_hits - lost_passes * prices.least_hits, 0)
        drafting.hits += (hits - drafting.hits) * _OWN_WEIGHT
        drafting.rested_steps = 0
        self._usual_hits += (hits - self._usual_hits) * _SHARED_WEIGHT
        return draft if hits else None

    def _room(self, request: Request, scheduled: int) -> int:
        """How long a draft may be. The token sampled after it must be within the limits too."""
        if request.num_computed_tokens + scheduled < request.num_tokens:
            return 0
        reads_prompt = request.num_computed_tokens < request.num_prompt_tokens
        # Both of these count on a prompt's pass ending with the prompt.
        if reads_prompt and (self._uses_mrope or request.sampling_params.prompt_logprobs is not None):
            return 0
        room = int(min(request.max_tokens - request.num_output_tokens, self._context_tokens - request.num_tokens) - 1)
        return min(room, self._backups.room(request, scheduled)) if self._backups else room

    def _history(self, api_key_number: int | None, cache_salt: str | None, grammar: bytes) -> History:
        """What one answer wrote is drafted only for the same API key, salt and constraint."""
        key = (api_key_number, hashlib.sha256(b"%a%b" % (cache_salt, grammar)).digest())
        if key not in self._histories:
            self._histories[key] = History()
        return self._histories[key]
