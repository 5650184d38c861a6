"""The worker for CPUs. It has a module of its own because importing vLLM's CPU worker disables torch.cuda."""

from contextlib import nullcontext
from dataclasses import replace
from typing import Any

from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from vllm.v1.kv_cache_interface import MambaSpec

from strictserve.engine.cpu.fused_layers import fuse_layers
from strictserve.engine.cpu.half_weights import half_weights
from strictserve.engine.cpu.lora import replace_lora_kernels
from strictserve.engine.cpu.waiting import sleep_while_waiting
from strictserve.engine.worker.masking import MaskingWorker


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
        self._hooks.adapt_to_cpu()

    def get_kv_cache_spec(self) -> dict[str, Any]:
        """vLLM's CPU kernel for Mamba 2 cannot save a state in mid-pass, so passes must end where one is saved."""
        unsaved = {"num_prefill_checkpoint_blocks": 0, "prefill_checkpoint_alignment": None}
        specs = super().get_kv_cache_spec()
        return {name: replace(spec, **unsaved) if isinstance(spec, MambaSpec) else spec for name, spec in specs.items()}
