"""The engine's settings follow the machine."""

import pytest

from strictserve.engine.cpu.machine import Machine

GIB = 1 << 30


def machine(flags="avx2", cores=2, core_quota=None, free_bytes=16 * GIB):
    return Machine(frozenset(flags.split()), cores, core_quota, free_bytes)


@pytest.mark.parametrize(
    ("flags", "dtype"),
    [("avx2 f16c", "float32"), ("avx512f", "float32"), ("avx512_bf16", "bfloat16"), ("asimd bf16", "bfloat16")],
)
def test_bfloat16_only_where_it_is_native(flags, dtype):
    assert machine(flags).engine_defaults()["dtype"] == dtype


@pytest.mark.parametrize(("free_gib", "cache_gib"), [(1.5, 0.5), (4, 1), (64, 8)])
def test_the_kv_cache_fits_the_free_memory(free_gib, cache_gib):
    assert machine(free_bytes=int(free_gib * GIB)).engine_defaults()["kv_cache_memory_bytes"] == cache_gib * GIB


def test_no_core_is_held_back_on_a_small_machine():
    assert machine(cores=2).thread_variables() == {"VLLM_CPU_NUM_OF_RESERVED_CPU": "0"}
    assert machine(cores=64).thread_variables() == {}


def test_a_containers_limits_are_read(tmp_path):
    cgroup = tmp_path / "sys/fs/cgroup"
    cgroup.mkdir(parents=True)
    (cgroup / "cpu.max").write_text("50000 100000\n")
    (cgroup / "memory.max").write_text("3000\n")
    limited = Machine.detect(tmp_path)
    assert limited.free_bytes == 3000
    assert limited.thread_variables()["OMP_NUM_THREADS"] == "1"

    (cgroup / "cpu.max").write_text("max 100000\n")
    assert Machine.detect(tmp_path).core_quota is None


def test_workers_that_share_a_memory_node_share_its_cores():
    machine = Machine(frozenset(), cores=16, core_quota=None, free_bytes=1 << 34, memory_nodes=2)
    assert machine.thread_variables(workers=2) == {}
    assert machine.thread_variables(workers=4) == {"VLLM_CPU_OMP_THREADS_BIND": "nobind", "OMP_NUM_THREADS": "4"}
