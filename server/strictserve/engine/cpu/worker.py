"""The worker for CPUs. It has a module of its own because importing vLLM's CPU worker disables torch.cuda."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm.v1.kv_cache_interface import MambaSpec

from strictserve.engine.cpu.fused_layers import fuse_layers
from strictserve.engine.cpu.half_weights import half_weights
from strictserve.engine.cpu.lora import replace_lora_kernels
from strictserve.engine.cpu.narrow_head import NarrowHead
from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.worker.masking import MaskingWorker
from strictserve.engine.worker.v1 import V1Hooks


class MaskingCpuWorker(MaskingWorker, CPUWorker):
    def load_model(self, *args: Any, **kwargs: Any) -> None:
        if self.lora_config:
            replace_lora_kernels()
        is_eager = self.model_config.enforce_eager
        with half_weights() if is_eager else nullcontext():
            super().load_model(*args, **kwargs)
        if is_eager:
            fuse_layers(self.model_runner.model)
        sleep_while_waiting()
        if isinstance(self._hooks, V1Hooks) and self.parallel_config.world_size == 1 and not self.speculative_config:
            self._hooks.narrow_head = NarrowHead.of(self.model_runner.model)

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """vLLM's CPU kernel for Mamba 2 cannot save a state in mid-pass, so passes must end where one is saved."""
        unsaved = {"num_prefill_checkpoint_blocks": 0, "prefill_checkpoint_alignment": None}
        specs = super().get_kv_cache_spec()
        return {name: replace(spec, **unsaved) if isinstance(spec, MambaSpec) else spec for name, spec in specs.items()}

    def sample_tokens(self, grammar_output: Any) -> Any:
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
