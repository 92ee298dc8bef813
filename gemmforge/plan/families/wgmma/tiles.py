"""The tile shapes on offer."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...epilogue.lower import lower
from ...plan import Plan

_BAND_ROWS = 2048  # makes a wave of large tiles about square, so that it asks DRAM for the least


class _Shapes:
    """Shapes with their stages still open. Only CuTeDSL kernels use clusters."""

    def __init__(self, recipe: Recipe, target: Target, backend: Backend) -> None:
        self.program = lower(recipe, target)
        self.clusters = backend == "cutedsl"
        self.target, self.backend = target, backend

    def plan(self, tile_m: int, tile_n: int, k: int = 64, **fields: Any) -> Plan:
        depth, band = k if self.clusters else 64, round(_BAND_ROWS / tile_m)
        return Plan(self.target, self.backend, tile_m, tile_n, depth, stages=0, group_m=band, **fields)

    def single(self, m: int, n: int, k: int = 64) -> Plan:
        return self.plan(m, n, k, warps=4 if m == 64 else 8)

    def cooperative(self, m: int, n: int) -> Plan:
        return self.plan(m, n, warps=8)

    def pingpong(self, m: int, n: int) -> Plan:
        return self.plan(m, n, warps=4, consumers=2)

    def turned(self, m: int, n: int) -> Plan:
        """Ping-pong on the transposed tile. Groups along n need not divide 192, and each store writes longer rows."""
        return self.paired(replace(self.pingpong(m, n), swap_ab=True), along_m=False)

    def paired(self, shape: Plan, along_m: bool = True) -> Plan:
        """Two blocks side by side, each of which loads half of the operand that they share."""
        if not self.clusters:
            return shape
        return replace(shape, cluster_m=2, group_m=shape.group_m // 2) if along_m else replace(shape, cluster_n=2)

    def split(self, m: int, n: int, k: int = 64) -> Plan:
        return replace(self.single(m, n, k), split_k=self.clusters)

    def swapped(self, m: int, n: int, k: int = 64) -> Plan:
        """At least `n` wide: each part needs 64 rows of the instruction, and whole groups."""
        part = math.lcm(max(64, n // self.program.parts), self.program.granule(1))
        warps = 8 if m >= 64 and part % 128 == 0 else 4
        return self.plan(m, part * self.program.parts, k, warps=warps, swap_ab=True, split_k=self.clusters)

    def streaming(self, m: int) -> Plan:
        """For a few rows: the narrowest tile, and as deep as leaves room for four stages."""
        width = self.swapped(m, 64).tile_n
        return self.swapped(m, 64, next((k for k in (256, 128) if (m + width) * k <= 96 * 256), 64))


def roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    """Gluon's are fewer, to keep builds short: without clusters and split-K its others would seldom be chosen."""
    make = _Shapes(recipe, target, backend)
    wide = [
        make.cooperative(*tile) for tile in ((128, 256), (128, 192), (128, 224), (256, 160), (256, 128), (128, 128))
    ]
    square = [make.split(128, 128), make.split(128, 256), make.split(128, 192)]
    fewest = [make.streaming(16), make.swapped(16, 64), make.swapped(32, 64)]
    if backend == "gluon":
        return [wide, square, fewest]
    turns = [make.pingpong(*tile) for tile in ((128, 192), (128, 128), (128, 160), (64, 256), (64, 128))]
    return [
        wide,
        [make.paired(shape) for shape in turns],
        [make.turned(m, 128) for m in (192, 176, 160) if not make.program.moves_rows],
        square,
        [make.paired(make.single(64, n)) for n in (128, 256)],
        [make.split(64, 64, 128), make.streaming(64), make.swapped(64, 64)],
        fewest,
    ]


def shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    make = _Shapes(recipe, target, backend)
    yield from (make.cooperative(128, n) for n in (256, 224, 192, 160))
    yield from (make.paired(make.cooperative(256, n), along_m=False) for n in (128, 160, 192))
    yield from (make.paired(make.pingpong(128, n)) for n in (208, 192, 176, 160, 128))
    yield from (make.pingpong(128, 192), make.paired(make.pingpong(64, 256)), make.pingpong(64, 128))
    if make.clusters and not make.program.moves_rows:
        yield from (make.turned(m, 128) for m in (208, 192, 176))
    yield from (make.paired(make.single(*tile)) for tile in ((128, 128), (128, 96), (64, 128), (64, 96, 128)))
    yield from (make.split(128, n) for n in (256, 128, 112, 64))
    yield from (make.split(64, n, 128) for n in (128, 96, 64, 48, 32))
    yield from (
        *map(make.streaming, (16, 32, 64)),
        make.swapped(16, 64, 128),
        make.swapped(96, 64),
        make.swapped(192, 64),
    )
    if make.program.granule(0) > 16 or not make.clusters:  # some groups along m fit no other tile
        yield from (make.swapped(m, n) for m in (32, 64, 96, 128, 160, 192, 224, 256) for n in (64, 128))
