from itertools import product
from types import SimpleNamespace

from gemmforge.recipe.model import Size
from gemmforge.runtime.launch import Launch
from gemmforge.tune.choose import Winner, entries_of
from gemmforge.tune.search import TuneTrial
from tests.support.fake_machine import plan
from tests.support.inline import inline


def boxes(*sizes):
    def winner(size):
        tile = 16 if size.m <= 16 else 128
        launch, recipe = Launch((), (), (tile, 128, 64)), inline()
        return Winner(
            TuneTrial(SimpleNamespace(plan=plan(tile), launch=launch, recipe=recipe, sha256=size), 1), 1, 1, 1
        )

    return [entry.ranges[0] for entry in entries_of({size: winner(size) for size in sizes}, "GPU")]


def test_each_size_is_in_its_own_range_and_ranges_never_overlap():
    sizes = [Size(*each) for each in product((1, 16, 64, 128, 129, 4096, 5000), (4096, 4100, 6144), (4096, 5120))]
    ranges = boxes(*sizes)
    assert [[box.holds(size) for box in ranges].index(True) for size in sizes] == list(range(len(sizes)))
    for box in ranges:
        for corner in product(box.m, box.n, box.k):
            assert sum(other.holds(Size(*corner)) for other in ranges) == 1


def test_a_range_ends_before_another_wave_unless_there_are_many():
    few, many = boxes(Size(500, 4096, 4096), Size(8192, 8192, 8192))
    assert (few.m, few.n) == ((375, 512), (3072, 4096))
    assert many.holds(Size(10000, 7168, 11008))


def test_neighbours_meet_in_the_middle():
    assert [box.m for box in boxes(Size(1, 64, 64), Size(16, 64, 64))] == [(1, 4), (9, 16)]
