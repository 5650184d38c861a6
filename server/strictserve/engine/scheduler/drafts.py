"""Adds each request's draft to the pass that vLLM has planned."""

import hashlib
import logging
from dataclasses import dataclass, field

from cachetools import LRUCache
from vllm.config import VllmConfig
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.kv_cache_interface import FullAttentionSpec, MLAAttentionSpec, SlidingWindowSpec
from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.drafts.proposer import Draft, History, Proposer
from strictserve.engine.messages import DraftCounts, HookedSchedulerOutput
from strictserve.engine.scheduler.jumps import with_certain_rows
from strictserve.engine.scheduler.seam import Seam, grammar_of
from strictserve.engine.worker.runners import RunnerHooks
from strictserve_grammar import Vocabulary

logger = logging.getLogger(__name__)

_MAX_HISTORIES = 256
# vLLM has set memory aside for as many rows of logits as it has sequences. A few more do no harm.
_MIN_ROWS = 64
# A rejected token's entry in these is simply written over. Any other cache may keep state that cannot be taken back.
_REWINDABLE = (FullAttentionSpec, MLAAttentionSpec, SlidingWindowSpec)


@dataclass(slots=True)
class _Drafting:
    request: Request
    proposer: Proposer
    has_history: bool
    read_tokens: int
    draft: Draft | None = None
    """The draft that a pass is verifying."""
    counts: DraftCounts = field(default_factory=DraftCounts)

    def catch_up(self) -> None:
        self.proposer.extend(self.request.all_token_ids[self.read_tokens :])
        self.read_tokens = self.request.num_tokens


class Drafts:
    """Drafts get only the tokens and blocks that a pass has left over, so they never delay or preempt a request.

    vLLM is not told of them through a speculative config, which would refuse `min_p` and `logit_bias`, turn
    asynchronous scheduling off, and give a seed other tokens under other load. Our workers verify them.
    """

    def __init__(self, seam: Seam, config: VllmConfig, runner: type[RunnerHooks], vocabulary: Vocabulary) -> None:
        self.are_possible = all(type(spec) in _REWINDABLE for spec in seam.cache_specs)
        self.max_rows: int = max(config.scheduler_config.max_num_seqs, _MIN_ROWS)
        """The most rows of logits that a pass may have."""
        self._seam, self._runner, self._vocabulary = seam, runner, vocabulary
        self._context_tokens: int = config.model_config.max_model_len
        self._uses_mrope: bool = config.model_config.uses_mrope
        self._is_async: bool = config.scheduler_config.async_scheduling
        self._drafting: dict[str, _Drafting] = {}
        self._histories: LRUCache[tuple[int | None, bytes], History] = LRUCache(_MAX_HISTORIES)

    def start(
        self, request: Request, ending: GrammarEnding | None, api_key_number: int | None, prediction: str | None
    ) -> None:
        params = request.sampling_params
        if request.max_tokens == 1 or not self._runner.can_verify(params):
            return
        opening = ending.opening if ending else ()
        history = self._history(api_key_number, request.cache_salt, ending.grammar) if ending else History()
        prompt = request.prompt_token_ids[: request.num_prompt_tokens - len(opening)]
        proposer = Proposer(self._vocabulary, prompt, prediction, history, params.stop or ())
        self._drafting[request.request_id] = _Drafting(request, proposer, bool(ending), len(prompt))

    def add_to(self, output: SchedulerOutput, max_tokens: int, share: float) -> list[Request]:
        """Returns the requests that must sit out the next pass, because its input depends on this one's samples."""
        scheduled, held = output.num_scheduled_tokens, []
        rows = self.max_rows - len(scheduled)
        for request_id in scheduled:
            if (drafting := self._drafting.get(request_id)) is None:
                continue
            request, drafting.draft = drafting.request, None
            tokens_left = max_tokens - output.total_num_scheduled_tokens
            room = share and min(self._room(request, scheduled[request_id]), tokens_left, rows)
            if room <= 0:
                continue
            drafting.catch_up()
            try:
                draft = drafting.proposer.propose(grammar_of(request), int(room), share)
            except Exception:
                logger.exception("A proposer failed, and its request goes on without drafts")
                del self._drafting[request_id]
                continue
            # An asynchronous scheduler is a token behind. A draft has to make up for the pass that is sat out.
            if not draft.tokens or (self._is_async and draft.expected_hits < 1):
                continue
            if request.num_output_placeholders:
                held.append(request)
            elif self._seam.add_draft(request, draft.tokens, output):
                held += [request] if self._is_async else []
                drafting.draft = draft
                rows -= self._runner.rows_for(draft)
        return held

    def tell_workers(self, output: HookedSchedulerOutput) -> None:
        for request_id in output.scheduled_spec_decode_tokens if self._drafting else ():
            if draft := self._drafting[request_id].draft:
                output.sampled_places[request_id] = draft.sampled

    def count(self, output: EngineCoreOutput) -> None:
        """Notes how much of the request's draft the output has accepted."""
        if (drafting := self._drafting.get(output.request_id)) is None:
            return
        if draft := drafting.draft:
            drafting.draft, tokens = None, output.new_token_ids
            accepted = sum(map(int.__eq__, draft.tokens, tokens))
            guessed = sum(place < accepted for place in draft.sampled)
            predicted = sum(place < accepted for place in draft.predicted)
            drafting.counts += DraftCounts(len(draft.sampled) - 1, guessed, predicted, len(draft.predicted) - predicted)
            if grammar := grammar_of(drafting.request):
                grammar.jumped_tokens += accepted - guessed
            if output.new_logprobs is not None:
                forced = [place for place in range(len(tokens)) if place not in draft.sampled]
                output.new_logprobs = with_certain_rows(output.new_logprobs, tokens, forced)
        if drafting.counts.drafted:
            drafting.counts.store_in(output)

    def remember(self, request_id: str) -> None:
        """Keeps an answer that has ended, for the drafts of later ones."""
        if (drafting := self._drafting.get(request_id)) and drafting.has_history:
            drafting.catch_up()
            drafting.proposer.finish()

    def forget(self, request_id: str) -> None:
        self._drafting.pop(request_id, None)

    def _room(self, request: Request, scheduled: int) -> int:
        """How long a draft may be. The token sampled after it must be within the limits too."""
        if request.num_computed_tokens + scheduled < request.num_tokens:
            return 0
        reads_prompt = request.num_computed_tokens < request.num_prompt_tokens
        # Both of these count on a prompt's pass ending with the prompt.
        if reads_prompt and (self._uses_mrope or request.sampling_params.prompt_logprobs is not None):
            return 0
        return int(min(request.max_tokens - request.num_output_tokens, self._context_tokens - request.num_tokens) - 1)

    def _history(self, api_key_number: int | None, cache_salt: str | None, grammar: bytes) -> History:
        """What one answer wrote is drafted only for the same API key, salt and constraint."""
        key = (api_key_number, hashlib.sha256(b"%a%b" % (cache_salt, grammar)).digest())
        if key not in self._histories:
            self._histories[key] = History()
        return self._histories[key]
