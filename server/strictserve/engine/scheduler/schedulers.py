"""vLLM's scheduler, with our masks, jumps and drafts. This module holds the order in which they act in a step."""

import gc
import math
import time
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any

from vllm.platforms import current_platform
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.engine import EngineCoreOutput, EngineCoreOutputs
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request

from strictserve.core.generation import GrammarEnding
from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.drafts.draft import MAX_DRAFT_TOKENS
from strictserve.engine.messages import (
    HookedSchedulerOutput,
    HookSettings,
    KeptStates,
    PassReport,
    TimedGrammarOutput,
    store_retractions,
    take_batch_mark,
    take_branch,
    take_draft_hints,
    take_ending,
)
from strictserve.engine.scheduler.backups import Backups
from strictserve.engine.scheduler.batch_work import BatchWork
from strictserve.engine.scheduler.costs import Costs
from strictserve.engine.scheduler.drafts import Drafts
from strictserve.engine.scheduler.grammar import VllmGrammar, engine_loop
from strictserve.engine.scheduler.jumps import Jumps
from strictserve.engine.scheduler.masks import Masks
from strictserve.engine.scheduler.overrulings import Overrulings
from strictserve.engine.scheduler.pacing import Pacing
from strictserve.engine.scheduler.seam import Seam, grammar_of, hook_engine_core
from strictserve.engine.scheduler.slow_masks import SlowMasks
from strictserve.engine.scheduler.tails import Tails
from strictserve.engine.vocabulary import load_vocabulary
from strictserve.engine.watchdog import report_worker_deaths
from strictserve.engine.worker.runners import hooks_for
from strictserve_grammar import Compiler
from strictserve_grammar.analysis import mask_words, matcher_among

_LOADING_THREADS = 4
# An engine with nothing else to run waits this long for a grammar, where vLLM would take an empty step and sleep.
_LOADING_SECONDS = 0.005
# A new grammar's states are many small objects that stay. At Python's usual threshold, going through them again and
# again took a sixth of the scheduler's time.
_OBJECTS_BETWEEN_COLLECTIONS = 20_000


class MaskingScheduler(Scheduler):
    """vLLM's core calls `schedule`, launches the pass, asks for its masks while it runs, and hands back its output."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if current_platform.is_cpu():
            sleep_while_waiting()
        report_worker_deaths()
        hook_engine_core()
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        config = self.vllm_config
        settings = HookSettings.read_from(config.additional_config)
        vocabulary = load_vocabulary(config.model_config)
        self._compiler = Compiler(vocabulary, cache_bytes=settings.grammar_cache_bytes)
        self._loader = ThreadPoolExecutor(_LOADING_THREADS, thread_name_prefix="grammar-loader")
        self._runner = hooks_for(config)
        self._constrained: dict[str, Request] = {}  # Unlike vLLM's own list, it keeps one until its last output.
        self._loading: Future[VllmGrammar] | None = None  # The latest request's grammar
        self.clock = time.perf_counter
        """Measures the host's share of a step. A benchmark that models a device puts its own clock here."""

        seam = self._seam = Seam(self)
        self.costs = Costs()
        # vLLM's own drafts are made on the device, for requests that are in every pass.
        adapts = settings.jump_forward and not config.speculative_config
        self.pacing = Pacing(seam, self.costs, config.scheduler_config.async_scheduling, adapts)
        self.jumps = Jumps(seam)
        self.overrulings = Overrulings()
        self.drafts = Drafts(seam, self.pacing, Backups(seam, self.jumps), config, self._runner, vocabulary)
        self.slow_masks = SlowMasks(seam, self.requests)
        self.tails = Tails(seam, self.block_size)
        self.batch_work = BatchWork(seam, self.requests, current_platform.is_cpu())
        self.jumps_forward = settings.jump_forward
        self.makes_drafts = settings.drafts and self.drafts.are_possible

        words = mask_words(vocabulary.size)
        if config.num_speculative_tokens:
            seam.give_vllm_masks(config.scheduler_config.max_num_seqs * (1 + config.num_speculative_tokens), words)
            self._fill_masks = super().get_grammar_bitmask
        else:
            self._fill_masks = Masks(self.requests, self.drafts.max_rows, words).fill
        seam.skip_idle_cache_work()
        seam.after_planning(self._add_drafts)
        seam.before_freeing(self._release)
        seam.adjust_prefixes(_cacheable_tokens, self.tails.extend)

    def add_request(self, request: Request) -> None:
        params = request.sampling_params
        max_drafts = MAX_DRAFT_TOKENS + 1 if self.makes_drafts else self.vllm_config.num_speculative_tokens
        if ending := take_ending(params):
            self._constrain(request, ending, max_drafts)
        elif tokens := take_branch(params):
            self._seam.constrain(request, VllmGrammar(matcher_among(tokens, self._compiler.vocabulary, max_drafts)))
        if request.use_structured_output:
            self._constrained[request.request_id] = request
        hints = take_draft_hints(params)
        if self.makes_drafts:
            self.drafts.start(request, ending, *hints)
        if take_batch_mark(params):
            self.batch_work.add(request)
        super().add_request(request)

    def wants_to_wait(self) -> bool:
        """Asked by the core while a pass is in flight. If so, the step only waits for that pass."""
        return self.pacing.waits_for_pass()

    def schedule(self, *args: Any, **kwargs: Any) -> HookedSchedulerOutput:
        if self._loading and not self.running:
            wait([self._loading], _LOADING_SECONDS)
        self._loading, started = None, self.clock()
        self.slow_masks.hold_unprepared()
        self.drafts.hold_verifying()
        with self.batch_work.giving_way():
            self.pacing.before_planning()
            output = HookedSchedulerOutput(**vars(super().schedule(*args, **kwargs)))
        self.jumps.tell_workers(output)
        self.drafts.tell_workers(output)
        for request_id in output.finished_req_ids:
            self._constrained.pop(request_id, None)
            self.jumps.forget(request_id)
            self.drafts.forget(request_id)
            self.overrulings.forget(request_id)
        if output.total_num_scheduled_tokens:
            now = self.clock()
            self.pacing.note_planned(output, _context_tokens(output), now)
            self.pacing.note_host(now - started)
        else:
            self.slow_masks.give_turn()
        return output

    def get_grammar_bitmask(self, scheduler_output: HookedSchedulerOutput) -> TimedGrammarOutput | None:
        started, began = time.monotonic(), self.clock()
        with engine_loop:
            masks = self._fill_masks(scheduler_output)
        ready_at, seconds = time.monotonic(), self.clock() - began
        if self.pacing.overlaps:  # Otherwise the pass hides this time.
            self.pacing.note_host(seconds)
            self.pacing.note_grammar(seconds)
        self.slow_masks.drop_unmasked()
        self.slow_masks.give_turn()
        if not masks:
            return None
        measures = self.overrulings.are_wanted(masks.structured_output_request_ids)
        return TimedGrammarOutput(**vars(masks), ready_at=ready_at, seconds=ready_at - started, measures=measures)

    def update_from_output(
        self, scheduler_output: SchedulerOutput, model_runner_output: ModelRunnerOutput
    ) -> dict[int, EngineCoreOutputs]:
        started, report = self.clock(), PassReport.read_from(model_runner_output)
        if tokens := scheduler_output.total_num_scheduled_tokens:
            self.pacing.note_ended(report.seconds, started)
            requests = len(scheduler_output.num_scheduled_tokens)
            # The time of an image's encoder says nothing about tokens.
            if report.seconds is not None and not scheduler_output.scheduled_encoder_inputs:
                self.costs.record(tokens, requests, _context_tokens(scheduler_output), report.seconds)
        self.slow_masks.fail_exceeded()
        with engine_loop:
            by_client: dict[int, EngineCoreOutputs] = super().update_from_output(scheduler_output, model_runner_output)
            jumps_began = self.clock()
            for outputs in by_client.values():
                for output in outputs.outputs:
                    self._complete(output, report)
                    self.pacing.note_step(output.request_id, len(output.new_token_ids))
        self.pacing.note_host((now := self.clock()) - started)
        self.pacing.note_grammar(now - jumps_began)
        return by_client

    def make_spec_decoding_stats(self, *args: Any, **kwargs: Any) -> Any:
        """vLLM's counts of drafts need its own speculative config. Ours travel with each request's output."""
        return None if self.makes_drafts else super().make_spec_decoding_stats(*args, **kwargs)

    def shutdown(self) -> None:
        self._loader.shutdown(wait=False, cancel_futures=True)
        self.slow_masks.shutdown()
        super().shutdown()

    def _constrain(self, request: Request, ending: GrammarEnding, max_drafts: int) -> None:
        supervision = self.slow_masks.supervision(request, ending)
        self._loading = self._loader.submit(VllmGrammar.start, self._compiler, ending, max_drafts, **supervision)
        self._seam.constrain(request, self._loading)
        if ending.watch:
            self.overrulings.watch(request, len(ending.opening))
        if self.jumps_forward and not self._runner.can_drop_sample(request.sampling_params):
            self.pacing.make_wait(request, math.inf)
        self.pacing.expect_jumps(request)

    def _add_drafts(self, output: SchedulerOutput) -> None:
        started = self.clock()
        with engine_loop:
            self.drafts.add_to(output, self.max_num_scheduled_tokens, self.clock)
        self.pacing.note_grammar(self.clock() - started)

    def _complete(self, output: EngineCoreOutput, report: PassReport) -> None:
        """Adds a jump to what the model wrote for one request, and what the front end needs to know."""
        self.drafts.count(output)
        self.overrulings.add_to(output, report)
        request = self._constrained.get(output.request_id)
        if request is None or (grammar := grammar_of(request)) is None:
            return
        if output.finish_reason is None and output.new_token_ids and self.jumps_forward:
            self.jumps.follow(request, grammar, output)
        if output.finish_reason is not None:
            output.stop_reason = grammar.outcome.as_stop_reason()
            self.drafts.remember(output.request_id)
        elif retractions := grammar.retractions:
            store_retractions(output, retractions)

    def _release(self, request: Request) -> None:
        self.slow_masks.forget(request.request_id)
        self.pacing.forget(request.request_id)
        self.batch_work.forget(request.request_id)
        self.tails.file(request)


class AsyncMaskingScheduler(MaskingScheduler, AsyncScheduler):
    """The same, on vLLM's scheduler that plans each pass before the last one's samples are known."""


def _context_tokens(output: SchedulerOutput) -> int:
    """The sum of the lengths of a pass's requests, which is how much of the KV cache the pass reads."""
    earlier = sum(output.scheduled_cached_reqs.num_computed_tokens)
    earlier += sum(request.num_computed_tokens for request in output.scheduled_new_reqs)
    return int(earlier + output.total_num_scheduled_tokens)


def _cacheable_tokens(request: Request) -> int | None:
    """A request whose hidden states are kept must compute its whole answer, even what the prefix cache holds."""
    kept = KeptStates.of(request.sampling_params)
    return kept.prompt_tokens if kept else None
