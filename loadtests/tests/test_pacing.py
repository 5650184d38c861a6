"""How the scheduler paces passes on the modelled H100. The host takes no time here, so every run is the same."""

from types import SimpleNamespace

import pytest

from loadtests.h100 import costs, prose
from loadtests.workloads import flat
from strictserve.core.settings import Settings
from tests.support.models import MODEL, tokenizer


@pytest.fixture(scope="module")
def engine():
    tokenizer()
    from loadtests.h100.engines import FLAGS, Ours
    from strictserve.engine.config import configure

    engine = Ours(configure([MODEL, *FLAGS.split()], Settings()))
    # These stand in for the server's warm-up.
    run(engine, flat, range(4), 1)
    run(engine, flat, range(4, 36), 32)
    yield engine
    engine.scheduler.shutdown()


def run(engine, workload, numbers, at_once):
    from loadtests.h100 import loop

    return loop.run(engine, [engine.job(workload(number)) for number in numbers], at_once, host_factor=0)


def test_a_lone_request_meets_no_sleep_loses_no_sample_and_stays_in_full_graphs(engine):
    counts = run(engine, flat, range(100, 108), 1).counts
    assert counts["idle_sleeps"] == counts["dropped_rows"] == 0
    assert counts["full_graphs"] == counts["passes"] < 8 * 4


def test_a_full_batch_keeps_the_device_at_its_arithmetic(engine):
    result = run(engine, flat, range(200, 456), 128)
    assert result.counts["idle_sleeps"] == result.counts["dropped_rows"] == 0
    assert result.counts["tokens"] * costs.TOKEN > 0.9 * result.milliseconds


def test_prose_runs_ahead_and_hides_the_launch_of_each_pass(engine):
    result = run(engine, prose.workloads()["prose"], range(2), 1)
    assert result.milliseconds / result.counts["passes"] < costs.WEIGHTS + costs.SAMPLING + costs.PREPARING / 2


@pytest.mark.parametrize("shape", [(1, 1, 200), (1000, 32, 5000)])
def test_the_scheduler_has_learnt_the_devices_costs(engine, shape):
    tokens, _, context = shape
    modelled = costs.pass_milliseconds(tokens, context) + costs.SAMPLING
    assert engine.scheduler.costs.fitted.seconds(*shape) * 1e3 == pytest.approx(modelled, rel=0.1)


@pytest.mark.parametrize(("support", "mode"), [("ALWAYS", "FULL"), ("UNIFORM_BATCH", "FULL_AND_PIECEWISE")])
def test_full_graphs_are_kept_only_where_the_attention_backend_supports_them(engine, support, mode):
    from vllm.config import CompilationConfig
    from vllm.v1.attention.backend import AttentionCGSupport

    from strictserve.engine.config import prefer_full_graphs

    compilation = CompilationConfig(mode="VLLM_COMPILE", cudagraph_mode="FULL_AND_PIECEWISE")
    compilation.set_splitting_ops_for_v1(all2all_backend="")
    prefer_full_graphs(SimpleNamespace(compilation_config=compilation))
    resolved = compilation.resolve_cudagraph_mode_and_sizes(AttentionCGSupport[support], "", use_v2_model_runner=True)
    assert resolved.name == mode
