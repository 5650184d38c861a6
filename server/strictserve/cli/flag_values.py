"""Reads the values of `strictserve serve`'s flags, and names what is wrong with them."""

import argparse
import json
import math
import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from strictserve.core.errors import StartError

# vLLM's counts too, so that a deployment that moves here stays guarded.
KEY_VARIABLES = ("STRICTSERVE_API_KEY", "VLLM_API_KEY")


def api_keys(from_flags: list[str] | None) -> tuple[str, ...]:
    variable = next((name for name in KEY_VARIABLES if name in os.environ), None)
    if from_flags:
        source, keys = "--api-key", [key.strip() for key in from_flags]
    elif variable:
        source, keys = variable, os.environ[variable].split()
    else:
        return ()
    # Most likely a secret that was not filled in, and serving without it would leave the server open.
    if not (keys and all(keys)):
        raise StartError(f"{source} is empty. Give it a key, or leave it out to serve without one.")
    return tuple(keys)


def constraints_in(path: str) -> list[tuple[str, dict[str, Any]]]:
    files = sorted(Path(path).glob("*.json")) if Path(path).is_dir() else [Path(path)]
    if not files:
        raise argparse.ArgumentTypeError(f"{path} holds no *.json file")
    return [(str(file), _constraint_fields(file)) for file in files]


def _constraint_fields(file: Path) -> dict[str, Any]:
    try:
        value = json.loads(file.read_bytes())
    except (OSError, ValueError, RecursionError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {file} as JSON: {error}") from None
    if not isinstance(value, dict):
        raise argparse.ArgumentTypeError(f"{file} must hold a JSON object")
    if fields := {name: value[name] for name in ("response_format", "structured_outputs") if name in value}:
        return fields
    return {"response_format": value} if value.get("type") == "json_schema" else {"json_schema": value}


def seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, 0 or more")


def positive(text: str) -> float:
    with suppress(ValueError):
        if 0 < float(text) <= 1e6:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number above 0 and up to a million")


def natural(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number of 0 or more")
    return int(text)


def port(text: str) -> int:
    if (port := natural(text)) > 65535:
        raise argparse.ArgumentTypeError(f"{port} is above 65535")
    return port


def text_of(path: str) -> str:
    try:
        return Path(path).read_text(encoding="utf-8-sig")
    except (OSError, UnicodeDecodeError) as error:
        raise argparse.ArgumentTypeError(f"cannot read {path}: {error}") from None
