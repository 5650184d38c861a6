"""The worker for CPUs. It has a module of its own because importing vLLM's CPU worker disables torch.cuda."""

from vllm.v1.worker.cpu_worker import CPUWorker

# isort: split
from strictserve.engine.worker import MaskingWorker


class MaskingCpuWorker(MaskingWorker, CPUWorker):
    pass
