"""The worker for CPUs. It has a module of its own because importing vLLM's CPU worker disables torch.cuda."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

from vllm.v1.core.sched.output import SchedulerOutput
from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from strictserve.engine.cpu.fused_layers import fuse_layers
from strictserve.engine.cpu.half_weights import half_weights
from strictserve.engine.cpu.narrow_head import NarrowHead
from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.worker.masking import MaskingWorker


class MaskingCpuWorker(MaskingWorker, CPUWorker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        is_eager = self.model_config.enforce_eager
        with half_weights() if is_eager else nullcontext():
            super().load_model(*args, **kwargs)
        if is_eager:
            fuse_layers(self.model_runner.model)
        sleep_while_waiting()
        is_plain = not self.use_v2_model_runner and self.parallel_config.world_size == 1 and not self.speculative_config
        self._narrow_head = NarrowHead.of(self.model_runner.model) if is_plain else None

    def execute_model(self, scheduler_output: SchedulerOutput) -> Any:
        if not (self._narrow_head and scheduler_output.has_structured_output_requests):
            return super().execute_model(scheduler_output)
        with self._narrow_head.postponed():
            return super().execute_model(scheduler_output)

    def sample_tokens(self, grammar_output: Any) -> Any:
        runner = self.model_runner
        if self._narrow_head and (state := runner.execute_model_state) and state.logits is None:
            masks = grammar_output.grammar_bitmask if self._masks_every_sample(grammar_output) else None
            logits = self._narrow_head.logits(state.sample_hidden_states, masks)
            runner.execute_model_state = state._replace(logits=logits)
        with self._idle_seeds_set_aside():
            return super().sample_tokens(grammar_output)

    @contextmanager
    def _idle_seeds_set_aside(self) -> Iterator[None]:
        """vLLM rewinds the generator of a row whose sample it throws away. A CPU's cannot, and the engine would die."""
        runner = self.model_runner
        generators = {} if self.use_v2_model_runner else runner.input_batch.generators
        idle = {row: generators.pop(row) for row in list(generators) if runner.discard_request_mask.np[row]}
        try:
            yield
        finally:
            generators.update(idle)

    def _masks_every_sample(self, grammar_output: Any) -> bool:
        if grammar_output is None:
            return False
        masked = set(grammar_output.structured_output_request_ids)
        # A request that is still reading its prompt has a row too, whose sample is thrown away.
        discarded = self.model_runner.discard_request_mask.np
        return all(each in masked or discarded[row] for row, each in enumerate(self.model_runner.input_batch.req_ids))
