"""vLLM's two schedulers, with our matchers, jump-forward and drafts."""

import time
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import torch
from vllm.platforms import current_platform
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.engine import EngineCoreOutput
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output.request import StructuredOutputRequest

from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.drafts.proposer import MAX_DRAFT_TOKENS
from strictserve.engine.messages import HookSettings, TimedGrammarOutput, store_retractions, take_branch, take_ending
from strictserve.engine.scheduler.branches import BranchMatcher
from strictserve.engine.scheduler.drafts import DraftingScheduler
from strictserve.engine.scheduler.grammar import VllmGrammar
from strictserve.engine.scheduler.jumps import grammar_of
from strictserve.engine.scheduler.kept_states import StateKeepingScheduler
from strictserve.engine.scheduler.slow_masks import SlowMaskScheduler
from strictserve.engine.scheduler.tails import TailSharingScheduler
from strictserve.engine.vocabulary import load_vocabulary
from strictserve.engine.watchdog import report_worker_deaths
from strictserve_grammar import Compiler
from strictserve_grammar.analysis import mask_words

_LOADING_THREADS = 4


class MaskingScheduler(DraftingScheduler, StateKeepingScheduler, TailSharingScheduler, SlowMaskScheduler):
    """Gives each constrained request a matcher. vLLM's core then asks for masks while the forward pass runs."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if current_platform.is_cpu():
            sleep_while_waiting()
        report_worker_deaths()
        config = self.vllm_config
        settings = HookSettings.read_from(config.additional_config)
        self.jumps_forward = settings.jump_forward
        self._compiler = Compiler(load_vocabulary(config.model_config), cache_bytes=settings.grammar_cache_bytes)
        self._loader = ThreadPoolExecutor(_LOADING_THREADS, thread_name_prefix="grammar-loader")
        # The manager would allocate this through a backend of its own, and has none.
        rows = config.scheduler_config.max_num_seqs * (1 + config.num_speculative_tokens)
        words = mask_words(self._compiler.vocabulary.size)
        # Past 128 requests it would share our masks out among threads, which only fight over the GIL.
        self.structured_output_manager.fill_bitmask_parallel_threshold = rows
        self.structured_output_manager._grammar_bitmask = torch.zeros((rows, words), dtype=torch.int32)
        if settings.drafts:
            self.enable_drafts(self._compiler.vocabulary)

    def add_request(self, request: Request) -> None:
        max_drafts = MAX_DRAFT_TOKENS + 1 if self.makes_drafts else self.vllm_config.num_speculative_tokens
        if ending := take_ending(request.sampling_params):
            pacing = self.mask_pacing(request, ending)
            _constrain(request, self._loader.submit(VllmGrammar.start, self._compiler, ending, max_drafts, **pacing))
            request.status = RequestStatus.WAITING_FOR_STRUCTURED_OUTPUT_GRAMMAR
        elif tokens := take_branch(request.sampling_params):
            _constrain(request, VllmGrammar(BranchMatcher(tokens, self._compiler.vocabulary, max_drafts)))
        self.start_drafting(request, ending)
        super().add_request(request)

    def get_grammar_bitmask(self, scheduler_output: SchedulerOutput) -> TimedGrammarOutput | None:
        started = time.monotonic()
        masks = (self.masks_with_drafts if self.makes_drafts else super().get_grammar_bitmask)(scheduler_output)
        ready_at = time.monotonic()
        self.after_masks()
        return masks and TimedGrammarOutput(**vars(masks), ready_at=ready_at, seconds=ready_at - started)

    def _after_sampling(self, output: EngineCoreOutput) -> None:
        super()._after_sampling(output)
        grammar = None if output.finished else grammar_of(self.requests[output.request_id])
        if grammar and (retractions := grammar.retractions):
            store_retractions(output, retractions)

    def _free_request(self, request: Request, *args: Any, **kwargs: Any) -> Any:
        if grammar := grammar_of(request):
            request.stop_reason = grammar.outcome.as_stop_reason()
        return super()._free_request(request, *args, **kwargs)

    def shutdown(self) -> None:
        self._loader.shutdown(wait=False, cancel_futures=True)
        super().shutdown()


class AsyncMaskingScheduler(MaskingScheduler, AsyncScheduler):
    """Launches each pass before the last one's sample is known, so a jump wastes the pass that is in flight."""

    def get_grammar_bitmask(self, scheduler_output: SchedulerOutput) -> TimedGrammarOutput | None:
        masks = super().get_grammar_bitmask(scheduler_output)
        if masks and self.jumps_forward:
            for request_id in masks.structured_output_request_ids:
                request = self.requests[request_id]
                # On the V1 runner, a pass that a jump drops would still draw from a seed's generator.
                draws = not self.use_v2_model_runner and request.sampling_params.seed is not None
                if (grammar := grammar_of(request)) and (grammar.jump_is_likely or draws):
                    # Sit out one step, so that the sample and the jump go into a single pass.
                    request.next_decode_eligible_step = self.current_step + 2
        return masks


def _constrain(request: Request, grammar: VllmGrammar | Future[VllmGrammar]) -> None:
    # vLLM wants some constraint named here, and reads only the grammar.
    structured = StructuredOutputRequest(StructuredOutputsParams(json_object=True), reasoning_ended=True)
    structured.grammar = grammar
    request.structured_output_request = structured
