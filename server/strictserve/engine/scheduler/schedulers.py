"""vLLM's scheduler, with our masks, jumps and drafts. This module holds the order in which they act in a step."""

import time
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.drafts.acceptance import CPU_PASS, GPU_PASS
from strictserve.engine.drafts.proposer import MAX_DRAFT_TOKENS
from strictserve.engine.messages import (
    HookedSchedulerOutput,
    HookSettings,
    KeptStates,
    TimedGrammarOutput,
    store_retractions,
    take_branch,
    take_draft_hints,
    take_ending,
)
from strictserve.engine.scheduler.drafts import Drafts
from strictserve.engine.scheduler.grammar import VllmGrammar
from strictserve.engine.scheduler.jumps import Jumps
from strictserve.engine.scheduler.masks import Masks
from strictserve.engine.scheduler.seam import Seam, grammar_of
from strictserve.engine.scheduler.slow_masks import SlowMasks
from strictserve.engine.scheduler.tails import Tails
from strictserve.engine.vocabulary import load_vocabulary
from strictserve.engine.watchdog import report_worker_deaths
from strictserve.engine.worker.runners import hooks_for
from strictserve_grammar import Compiler
from strictserve_grammar.analysis import mask_words, matcher_among

_LOADING_THREADS = 4


class MaskingScheduler(Scheduler):
    """vLLM's core calls `schedule`, launches the pass, asks for its masks while it runs, and hands back its output."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if current_platform.is_cpu():
            sleep_while_waiting()
        report_worker_deaths()
        config = self.vllm_config
        settings = HookSettings.read_from(config.additional_config)
        vocabulary = load_vocabulary(config.model_config)
        self._compiler = Compiler(vocabulary, cache_bytes=settings.grammar_cache_bytes)
        self._loader = ThreadPoolExecutor(_LOADING_THREADS, thread_name_prefix="grammar-loader")
        self._runner = hooks_for(config)
        self._constrained: dict[str, Request] = {}  # Unlike vLLM's own list, it keeps one until its last output.
        self._held: list[Request] = []

        seam = self._seam = Seam(self)
        self.jumps = Jumps(seam)
        self.drafts = Drafts(seam, config, self._runner, vocabulary)
        self.slow_masks = SlowMasks(seam, self.requests)
        self.tails = Tails(seam, self.block_size)
        self.jumps_forward = settings.jump_forward
        self.makes_drafts = settings.drafts and self.drafts.are_possible
        self.pass_cost = CPU_PASS if current_platform.is_cpu() else GPU_PASS

        words = mask_words(vocabulary.size)
        if config.num_speculative_tokens:
            seam.give_vllm_masks(config.scheduler_config.max_num_seqs * (1 + config.num_speculative_tokens), words)
            self._fill_masks = super().get_grammar_bitmask
        else:
            self._fill_masks = Masks(self.requests, self.drafts.max_rows, words).fill
        seam.after_planning(self._add_drafts)
        seam.before_freeing(self._release)
        seam.adjust_prefixes(_cacheable_tokens, self.tails.extend)

    def add_request(self, request: Request) -> None:
        params = request.sampling_params
        max_drafts = MAX_DRAFT_TOKENS + 1 if self.makes_drafts else self.vllm_config.num_speculative_tokens
        if ending := take_ending(params):
            pacing = self.slow_masks.pacing(request, ending)
            loading = self._loader.submit(VllmGrammar.start, self._compiler, ending, max_drafts, **pacing)
            self._seam.constrain(request, loading)
        elif tokens := take_branch(params):
            self._seam.constrain(request, VllmGrammar(matcher_among(tokens, self._compiler.vocabulary, max_drafts)))
        if request.use_structured_output:
            self._constrained[request.request_id] = request
        hints = take_draft_hints(params)
        if self.makes_drafts:
            self.drafts.start(request, ending, *hints)
        super().add_request(request)

    def schedule(self, *args: Any, **kwargs: Any) -> HookedSchedulerOutput:
        self.slow_masks.hold_unprepared()
        output = HookedSchedulerOutput(**vars(super().schedule(*args, **kwargs)))
        for request in self._held:
            self._seam.hold(request)
        self.jumps.tell_workers(output)
        self.drafts.tell_workers(output)
        for request_id in output.finished_req_ids:
            self._constrained.pop(request_id, None)
            self.jumps.forget(request_id)
            self.drafts.forget(request_id)
        if not output.total_num_scheduled_tokens:
            self.slow_masks.give_turn()
        return output

    def get_grammar_bitmask(self, scheduler_output: HookedSchedulerOutput) -> TimedGrammarOutput | None:
        started = time.monotonic()
        masks = self._fill_masks(scheduler_output)
        ready_at = time.monotonic()
        self.slow_masks.drop_unmasked()
        self.slow_masks.give_turn()
        if masks and self.jumps_forward and self.scheduler_config.async_scheduling:
            self._hold_likely_jumps(masks.structured_output_request_ids)
        return masks and TimedGrammarOutput(**vars(masks), ready_at=ready_at, seconds=ready_at - started)

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> dict[int, EngineCoreOutputs]:
        self.slow_masks.fail_exceeded()
        by_client: dict[int, EngineCoreOutputs] = super().update_from_output(scheduler_output, model_runner_output)
        for outputs in by_client.values():
            for output in outputs.outputs:
                self._complete(output)
        return by_client

    def make_spec_decoding_stats(self, *args: Any, **kwargs: Any) -> Any:
        """vLLM's counts of drafts need its own speculative config. Ours travel with each request's output."""
        return None if self.makes_drafts else super().make_spec_decoding_stats(*args, **kwargs)

    def shutdown(self) -> None:
        self._loader.shutdown(wait=False, cancel_futures=True)
        self.slow_masks.shutdown()
        super().shutdown()

    def _add_drafts(self, output: SchedulerOutput) -> None:
        share = self.pass_cost.share(len(output.num_scheduled_tokens))
        self._held = self.drafts.add_to(output, self.max_num_scheduled_tokens, share)

    def _hold_likely_jumps(self, request_ids: list[str]) -> None:
        """A request that sits out one pass gets its sample and its jump into a single one."""
        for request in map(self.requests.__getitem__, request_ids):
            grammar = grammar_of(request)
            if grammar and (grammar.jump_is_likely or not self._runner.can_drop_sample(request.sampling_params)):
                self._seam.hold(request)

    def _complete(self, output: EngineCoreOutput) -> None:
        """Adds a jump to what the model wrote for one request, and what the front end needs to know."""
        self.drafts.count(output)
        request = self._constrained.get(output.request_id)
        if request is None or (grammar := grammar_of(request)) is None:
            return
        if output.finish_reason is None and output.new_token_ids and self.jumps_forward:
            self.jumps.follow(request, grammar, output)
        if output.finish_reason is not None:
            output.stop_reason = grammar.outcome.as_stop_reason()
            if len(self.running) <= self.pass_cost.max_requests:
                self.drafts.remember(output.request_id)
        elif retractions := grammar.retractions:
            store_retractions(output, retractions)

    def _release(self, request: Request) -> None:
        self.slow_masks.forget(request.request_id)
        self.tails.file(request)


class AsyncMaskingScheduler(MaskingScheduler, AsyncScheduler):
    """The same, on vLLM's scheduler that plans each pass before the last one's samples are known."""


def _cacheable_tokens(request: Request) -> int | None:
    """A request whose hidden states are kept must compute its whole answer, even what the prefix cache holds."""
    kept = KeptStates.of(request.sampling_params)
    return kept.prompt_tokens if kept else None
