"""How time and memory grow with ten times the keys, the enum values or the output."""

import ctypes
import gc
import json
import sys
from collections.abc import Callable
from time import thread_time
from typing import Any

from loadtests.conformance.contained import Contained, CrashError
from loadtests.conformance.contenders import Compile, RefusedError
from strictserve_grammar import Vocabulary

_ROUNDS = 3
_SECONDS = 10
_PYTHON_BLOCK_BYTES = 64


def _keys(count: int) -> tuple[Any, Any]:
    names = [f"field_{number}" for number in range(count)]
    properties = {name: {"type": "integer"} for name in names}
    schema = {"type": "object", "properties": properties, "required": names[::2], "additionalProperties": False}
    return schema, dict.fromkeys(names, 7)


def _optional_keys(count: int) -> tuple[Any, Any]:
    schema, document = _keys(count)
    return schema | {"required": []}, dict.fromkeys(list(document)[:: count // 20], 7)


def _enum(count: int) -> tuple[Any, Any]:
    values = [f"{number * 7919 % 100_003} units" for number in range(count)]
    return {"type": "array", "items": {"enum": values}}, values[:20]


def _output(count: int) -> tuple[Any, Any]:
    item = {"type": "object", "additionalProperties": {"type": ["string", "integer"]}}
    return {"type": "array", "items": item}, [{"id": 7, "note": "a short remark"}] * count


WORKLOADS: dict[str, tuple[Callable[[int], tuple[Any, Any]], int]] = {
    "keys (100 to 1,000, all written)": (_keys, 100),
    "optional keys (100 to 1,000, 20 written)": (_optional_keys, 100),
    "enum values (1,000 to 10,000)": (_enum, 1000),
    "output (50 to 500 objects)": (_output, 50),
}


def growth(compile_schema: Compile, vocabulary: Vocabulary, workload: str) -> str:
    """Time to compile and decode, and the memory then held. Each round has a new process; the best one counts."""
    make, size = WORKLOADS[workload]

    def measure(count: int) -> tuple[float, int] | None:
        schema, document = make(count)
        tokens = vocabulary.encode(json.dumps(document).encode())
        memory, began = _heap_bytes(), thread_time()
        try:
            cursor = compile_schema(schema)(None)
        except RefusedError:
            return None
        for token in tokens:
            cursor.fill()
            if not cursor.advance(token):
                return None
        return thread_time() - began, _heap_bytes() - memory

    def best(count: int) -> tuple[float, int]:
        rounds = []
        for _ in range(_ROUNDS):
            child = Contained(measure)
            try:
                result = child.run(count, _SECONDS)
            finally:
                child.close()
            if result is None:
                raise CrashError
            rounds.append(result)
        return min(rounds)

    try:
        (small_time, small_memory), (time, memory) = best(size), best(10 * size)
    except TimeoutError:
        return "timed out"
    except CrashError:
        return "failed"
    return f"{time / small_time:.1f}x / {memory / small_memory:.1f}x"


class _MallocInfo(ctypes.Structure):
    _fields_ = [
        (name, ctypes.c_size_t)
        for name in ("arena", "ordblks", "smblks", "hblks", "hblkhd", "usmblks", "fsmblks", "uordblks", "free", "keep")
    ]


def _heap_bytes() -> int:
    """What glibc has handed out, plus Python's small objects. Resident size would hide what reuses freed memory."""
    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = _MallocInfo
    info = mallinfo2()
    return int(info.uordblks + info.hblkhd) + _PYTHON_BLOCK_BYTES * sys.getallocatedblocks()
