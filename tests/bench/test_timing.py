from collections import Counter
from itertools import pairwise

import pytest

from gemmforge.bench.timing import Method, Timing, race, rotation, turn_order
from tests.support.fake_clock import FakeClock

MIB = 1 << 20


def test_a_race_gives_the_time_of_one_call_and_keeps_to_its_budget():
    clock = FakeClock()
    costs = {"a": 16, "b": 20, "c": 31, "d": 17, "e": 18}
    result = race({name: clock.contender(cost) for name, cost in costs.items()}, [()] * 6, twice="a", clock=clock)
    assert {name: timing.microseconds for name, timing in result.timings.items()} == pytest.approx(costs)
    assert result.noise == 0
    assert 0.27 < clock.seconds < 0.33
    assert clock.released == 1


def test_a_device_that_slows_down_affects_all_contenders_alike():
    clock = FakeClock(drift=0.6)
    result = race({name: clock.contender(200) for name in "abcde"}, [(), ()], twice="a", clock=clock)
    medians = [timing.microseconds for timing in result.timings.values()]
    assert max(medians) / min(medians) < 1.004
    assert min(timing.spread for timing in result.timings.values()) > 0.03
    assert 0 < result.noise < 0.004


def test_slow_contenders_still_get_enough_rounds():
    clock = FakeClock()
    result = race({"slow": clock.contender(200_000)}, [()], Method(seconds=0.1, least_rounds=7), clock=clock)
    assert result.timings["slow"].samples == 7


def test_every_call_gets_the_next_set():
    clock, seen = FakeClock(), []
    race({"a": lambda value: (seen.append(value), clock.spend(50))}, [(0,), (1,), (2,)], clock=clock)
    assert len(seen) > 3
    assert seen == [0, 1, 2] * (len(seen) // 3)


def test_a_contender_that_raises_leaves_the_others():
    clock = FakeClock()
    result = race({"bad": lambda: 1 / 0, "good": clock.contender(9)}, [()], twice="bad", clock=clock)
    assert list(result.timings) == ["good"]
    assert "ZeroDivisionError" in result.failures["bad"]
    assert race({"bad": lambda: 1 / 0}, [()], clock=clock).timings == {}


def test_a_burst_rests_for_most_of_the_budget():
    clock = FakeClock()
    race({"a": clock.contender(100), "b": clock.contender(100)}, [()], Method(1.0, "burst"), clock=clock)
    assert clock.rests == pytest.approx(0.75, rel=0.02)


@pytest.mark.parametrize("count", range(2, 9))
def test_each_contender_follows_every_other_equally_often(count):
    orders = [turn_order(count, index) for index in range(2 * count)]
    assert all(sorted(order) == list(range(count)) for order in orders)
    follows = Counter(pair for order in orders for pair in pairwise(order))
    assert len(follows) == count * (count - 1)
    assert set(follows.values()) == {2}


@pytest.mark.parametrize(("mebibytes", "sets"), [(1, 200), (32, 7), (235, 2), (1000, 1), (0, 256)])
def test_sets_rotate_past_the_cache(mebibytes, sets):
    assert rotation(lambda seed: seed, mebibytes * MIB, 50 * MIB) == list(range(sets))


def test_the_median_ignores_an_outlier():
    assert Timing.of([9, 10, 10, 11, 500]) == Timing(10, 0.1, 5)


@pytest.mark.gpu(alone=True)
def test_twice_the_work_takes_twice_as_long_on_a_gpu():
    import torch

    sets = [(torch.randn(4096, 4096, device="cuda", dtype=torch.bfloat16),) for _ in range(4)]
    result = race({"once": lambda x: x @ x.T, "twice": lambda x: (x @ x.T, x @ x.T)}, sets, twice="once")
    assert result.timings["twice"].microseconds / result.timings["once"].microseconds == pytest.approx(2, rel=0.1)
