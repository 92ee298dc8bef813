import random
from dataclasses import replace
from functools import partial
from types import SimpleNamespace

import pytest

from benchmarks.fit import fitted_plans
from gemmforge.plan.candidates import kernel_spec
from gemmforge.runtime.binary import Binary, choose
from gemmforge.runtime.device import Call
from gemmforge.runtime.dispatch import MULTICASTS, Chip, Pins, Work, geometries, geometry
from gemmforge.runtime.integers import ceil_div
from gemmforge.verify.cases import each_dynamic_grid
from tests.support.inline import inline

H100 = {1: 132, 2: 66, 3: 39, 4: 30, 5: 22, 6: 17, 7: 15, 8: 15}


@pytest.fixture(scope="module")
def binaries():
    recipe = inline()
    launches = [kernel_spec(recipe, plan).launch for plan in fitted_plans(recipe) if plan.backend == "cutedsl"]
    return [Binary(launch, "sm_90a", "cutedsl") for launch in launches]


def resident(binary, cluster):
    return H100[cluster] * binary.launch.cost.ctas_per_sm


CHIP, DEVICE = Chip(132, H100.get), SimpleNamespace(model="", sms=132, resident=resident)


def sizes(count):
    draw = random.Random(0)
    return [
        Work(round(16384 ** draw.random()), 8 * draw.randint(1, 4000), 8 * draw.randint(1, 2000)) for _ in range(count)
    ]


def tiles_of(launch, grid, work):
    rows, cols = (grid.tile.tile_m, grid.tile.tile_n) if grid.tile else launch.tile[:2]
    return ceil_div(work.m, rows * grid.cluster_m) * ceil_div(work.n, cols * grid.cluster_n)


def test_pruning_never_loses_the_least_estimate(binaries):
    for work in sizes(60):
        every = [
            grid for each in binaries for grid in geometries(each.launch, work, Chip(132, partial(resident, each)))
        ]
        assert choose(binaries, work, DEVICE).geometry.nanoseconds == min(grid.nanoseconds for grid in every)


def test_a_split_has_a_cluster_for_each_tile_and_other_grids_have_equal_waves(binaries):
    for work in sizes(40):
        for binary in binaries:
            for grid in geometries(binary.launch, work, CHIP):
                clusters, tiles = grid.blocks // grid.cluster, tiles_of(binary.launch, grid, work)
                assert grid.blocks % grid.cluster == 0 and clusters <= H100[grid.cluster]
                if grid.splits > 1:
                    assert clusters == tiles and grid.cluster_m == grid.cluster_n == 1
                if grid.stream_k.shared_tiles:
                    assert tiles % clusters == grid.stream_k.shared_tiles and grid.splits == 1
                    continue
                assert clusters == 1 or ceil_div(tiles, clusters - 1) > ceil_div(tiles, clusters)


@pytest.mark.parametrize("size", [(160, 5120, 25600), (5000, 1280, 8192), (700, 7168, 4096), (3000, 2304, 4096)])
def test_the_chosen_tile_wastes_little_on_padding_and_on_the_last_wave(binaries, size):
    work = Work(*size)
    choice = choose(binaries, work, DEVICE)
    grid = choice.geometry
    waves = ceil_div(tiles_of(choice.binary.launch, grid, work), grid.blocks // grid.cluster)
    if grid.stream_k.shared_tiles:
        waves += grid.stream_k.longest(0) / work.steps(choice.binary.launch.tile[2]) - 1
    assert work.m * work.n / (waves * grid.blocks / grid.splits * grid.tile.tile_m * grid.tile.tile_n) > 0.85


def test_a_part_of_a_gpu_gets_no_cluster_that_it_cannot_hold(binaries):
    part = SimpleNamespace(model="", sms=14, resident=lambda _, cluster: 14 * (cluster == 1))
    for work in sizes(20):
        for pins in (Pins(), Pins(splits=8), Pins(multicast=(2, 2))):
            assert choose(binaries, work, part, pins).geometry.cluster == 1


def test_ctas_that_share_an_sm_form_no_cluster_that_waits_for_other_kernels(binaries):
    decoding = [binary.launch for binary in binaries if binary.launch.tile[0] == 16]
    splits = {each.cost.ctas_per_sm: geometry(each, Work(8, 64, 4096), CHIP, Pins(8)).splits for each in decoding}
    assert splits == {1: 8, 2: 5}


def test_boxes_follow_the_launch(binaries):
    binary, work = binaries[0], Work(300, 1000, 512)
    tile = next(at for at, each in enumerate(binary.launch.dynamic_tiles) if each.tile_m == 112)
    grid = geometry(binary.launch, work, CHIP, Pins(tile=tile, multicast=(2, 2)))
    call = Call(binary, grid, work, {}, {})
    boxes = {each.name: call.box(each) for each in binary.launch.parameters if each.name[0] in "ab" and each.box}
    assert boxes == {"a": (56, 64), "a_strips": (300 - 224, 64), "b": (64, 64), "b_strips": (1000 - 896, 64)}


def test_verification_forces_every_dynamic_tile_and_multicast(binaries):
    dynamic = [binary.launch for binary in binaries if binary.launch.dynamic_tiles]
    assert len(dynamic) >= 3 and not each_dynamic_grid(replace(dynamic[0], dynamic_tiles=()))
    for launch in dynamic:
        every_tile, grids = set(range(len(launch.dynamic_tiles))), each_dynamic_grid(launch)
        assert {grid.tile for grid in grids if grid.splits == 1} == every_tile
        assert {grid.multicast for grid in grids if grid.splits == 1} == set(MULTICASTS)
        assert {grid.tile for grid in grids if grid.splits > 1} == (every_tile if launch.most_splits > 1 else set())
