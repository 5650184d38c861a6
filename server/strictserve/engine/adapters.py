"""LoRA adapters, which `--lora-modules` names and a request's `model` picks."""

import json
from collections.abc import Sequence

from vllm.lora.request import LoRARequest

from strictserve.core.errors import StartError


def read_adapters(modules: Sequence[str], base_names: Sequence[str]) -> dict[str, LoRARequest]:
    adapters: dict[str, LoRARequest] = {}
    for number, module in enumerate(modules, 1):
        name, path = _name_and_path(module)
        if name in adapters or name in base_names:
            raise StartError(f"--lora-modules names {name!r}, which another model has. Give each a name of its own.")
        adapters[name] = LoRARequest(name, number, path)
    return adapters


def _name_and_path(module: str) -> tuple[str, str]:
    name, _, path = module.partition("=")
    if module.startswith("{"):
        try:
            fields = json.loads(module)
            name, path = str(fields["name"]), str(fields["path"])
        except (ValueError, KeyError):
            name = ""
    if not (name and path):
        raise StartError(f"--lora-modules takes NAME=PATH, or JSON with a name and a path, not {module!r}.")
    return name, path
