"""The cost of a pass is recovered from the times of passes, whatever the device."""

from random import Random

import pytest

from strictserve.engine.scheduler.costs import Costs, PassCost

GPU = PassCost(fixed=2e-4, per_token=2.3e-5, per_context_token=4.6e-8, free_tokens=243)
CPU = PassCost(fixed=0.025, per_token=1.5e-3, per_request=5e-4, per_context_token=2e-6)
SHAPES = [(1, 1, 200), (40, 1, 200), (64, 64, 20_000), (256, 256, 400_000), (1000, 40, 8000)]


def feed(costs, device, passes, noise=0.0):
    dice = Random(0)
    for _ in range(passes):
        requests = int(2 ** dice.uniform(0, 8))
        tokens = requests + int(2 ** dice.uniform(0, 11))
        context = tokens + requests * int(2 ** dice.uniform(5, 11))
        stall = 50 if dice.random() < noise else 1
        seconds = device.seconds(tokens, requests, context) * stall * (1 + noise * dice.random())
        costs.record(tokens, requests, context, seconds)


def assert_close(costs, device):
    for shape in SHAPES:
        assert costs.fitted.seconds(*shape) == pytest.approx(device.seconds(*shape), rel=0.1)


@pytest.mark.parametrize("device", [GPU, CPU])
def test_the_fit_finds_the_device_through_noise_and_stalls(device):
    feed(costs := Costs(), device, 600, noise=0.05)
    assert_close(costs, device)


def test_a_long_spell_of_one_load_does_not_erase_the_others():
    feed(costs := Costs(), GPU, 300)
    for _ in range(3000):
        costs.record(1, 1, 300, GPU.seconds(1, 1, 300))
    assert_close(costs, GPU)


def test_the_fit_follows_a_device_that_has_changed():
    feed(costs := Costs(), CPU, 200)
    feed(costs, GPU, 3000)
    assert_close(costs, GPU)


def test_one_pass_is_enough_for_a_first_fit():
    (costs := Costs()).record(1, 1, 1, 0.01)
    assert costs.fitted.seconds(1, 1, 1) == pytest.approx(0.01)
