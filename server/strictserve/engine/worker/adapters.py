"""Tells a LoRA model's output layer which adapter each of its rows belongs to.

vLLM sets that map before each pass, for the rows that it expects. With any other rows, a CPU raises an error and a GPU
writes out of bounds.
"""

from typing import Any

from vllm.lora.layers import LoRAMapping
from vllm.lora.request import LoRARequest


def map_rows_to_adapter(runner: Any, adapter: LoRARequest | None, rows: int) -> None:
    """For use between passes. It loads the adapter again if it has been evicted, and the next pass sets its own map."""
    if runner.lora_config:
        ids = (adapter.lora_int_id if adapter else 0,) * rows
        runner.lora_manager.set_active_adapters({adapter} if adapter else set(), LoRAMapping(ids, ids, is_prefill=True))
