"""The tile shapes on offer, for each kind of mainloop."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import chain
from typing import Any

from ....epilogue.ir import Reduce, in_order
from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...epilogue.lower import lower
from ...mainloop.formats import FORMATS
from ...mainloop.kinds import PROMOTION_K, choose_mma
from ...plan import Plan
from ...scheduler import problem_of, suited_to_problem
from .dynamic import LEAST_STEP, is_plain

_GROUP_ROWS = 2048  # makes a wave of large tiles about square, so that it asks DRAM for the least


def has_four_ctas_per_sm(recipe: Recipe, plan: Plan) -> bool:
    """Such a tile keeps few registers and stages, to reach that occupancy."""
    slow = recipe.b.dtype.name in FORMATS and FORMATS[recipe.b.dtype.name].four_ctas_per_sm
    return slow and not recipe.b.packed and (plan.tile_m, plan.tile_n, plan.tile_k) == (16, 64, 256)


def _dynamic(shape: Plan, least_width: int = LEAST_STEP) -> Plan:
    return replace(shape, least_width=least_width)


class TileShapes:
    """`clusters` is whether the DSL's kernel can multicast and split K, and `most_k` its deepest 16-bit step."""

    def __init__(self, recipe: Recipe, target: Target, backend: Backend, *, clusters: bool, most_k: int) -> None:
        self.recipe, self.target, self.backend = recipe, target, backend
        self.clusters, self.most_k = clusters, most_k
        self.mma, self.program = choose_mma(recipe, target, backend), lower(recipe, target)
        self.dynamic = clusters and is_plain(recipe)

    def defaults(self) -> list[list[Plan]]:
        """As `Planner.default_shapes`."""
        if self.mma.kind == "direct" and not self.recipe.reads_acc:
            offered = self._without_product_defaults()
        elif self.mma.kind == "dequantised_in_registers":
            offered = self._register_defaults()
        elif self.mma.kind == "dequantised_in_shared":
            offered = [[self._as_deep_in_32_bits(shape) for shape in shapes] for shapes in self._shared_defaults()]
        elif self.mma.converted:
            offered = self._int4_as_fp8_defaults()
        elif self.dynamic:
            offered = self._dynamic_defaults()
        else:
            offered = self._promoted_defaults() if self.mma.kind == "promoted" else self._direct_defaults()
            if self.recipe.b.transform != "none":
                # Pre-tiled rows are slow to copy, and this tile copies the fewest of `b`.
                offered[0].insert(0, self._multicast(self._cooperative(256, 128)))
            offered = [[self._one_swizzle_deep(shape) for shape in shapes] for shapes in offered]
        if self.mma.kind == "direct" and not self.recipe.b_k_major:
            # A tile that is no whole number of 128-byte lines wide is then slow at long K.
            offered = [[shape for shape in shapes if shape.tile_n % 64 == 0] for shapes in offered]
        if problem_of(self.recipe).ragged_k:  # M is a side of the weights there, and never a few tokens
            offered = [[shape for shape in shapes if shape.tile_m > 32] for shapes in offered]
        return [[suited_to_problem(self.recipe, shape) for shape in shapes] for shapes in offered]

    def all(self) -> Iterator[Plan]:
        """As `Planner.all_shapes`."""
        shapes: Iterator[Plan]
        if self.mma.kind == "dequantised_in_registers":
            shapes = (
                self._for_weights(m, n, k)
                for m in (16, 32, 48, 64, 96, 128, 160, 192, 224, 256)
                for n in (64, 128, 256)
                for k in ((128, 256) if m <= 64 else (64, 128))
            )
        elif self.mma.kind == "dequantised_in_shared":
            shapes = (replace(shape, tile_k=k) for shape in self._direct_shapes() for k in (32, 64, 128))
        elif self.mma.converted:
            shapes = (self._for_int4_as_fp8(m, n) for m in (16, 32, 64, 96, 128, 160, 176, 192) for n in (64, 128, 256))
        elif self.mma.kind == "promoted":
            shapes = map(self._one_swizzle_deep, chain(self._direct_shapes(), self._promoted_shapes()))
        else:
            shapes = map(self._one_swizzle_deep, self._direct_shapes())
        if self.dynamic:
            shapes = chain(shapes, self._dynamic_shapes())
        return (suited_to_problem(self.recipe, shape) for shape in shapes)

    def _dynamic_defaults(self) -> list[list[Plan]]:
        """Each list ends in fixed tiles, for the groups that leave a dynamic one no choice of width."""
        pingpong = [_dynamic(replace(self._pingpong(m, 128), swap_ab=True), 32) for m in (192, 160)]
        others = [self._multicast(self._pingpong(128, 192)), self._swapped_pingpong(192, 128)]
        others += [self._multicast(self._pingpong(128, n)) for n in (128, 160)]
        others += [self._cooperative(128, 256), self._multicast(self._pingpong(64, 256))]
        if self.program.granule(1) == 128 // self.program.parts:  # without swap_ab, no reduction spans warps
            others.insert(0, _dynamic(self._pingpong(192, 128), 64))
        wide, narrow = self._swapped(256, 128), self._swapped(128, 64)
        fixed = [self._cooperative(128, n) for n in (256, 192, 224, 160)]
        unswapped = [[self._split_k(128, 128)], [self._multicast(self._one_consumer(64, 128))]]
        return [
            [*pingpong, *(self._swapped_pingpong(m, 128) for m in (192, 160))],
            others,
            [_dynamic(wide), _dynamic(self._swapped(128, 256)), *fixed, self._cooperative(256, 128)],
            [_dynamic(replace(narrow, tile_k=128 if narrow.tile_n == 64 else 64)), self._split_k(128, 128)],
            *(unswapped if self._reduces_along_n else [[self._swapped(16, 64, 128)] * (narrow.tile_n == 64)]),
            [self._for_decoding(16), self._swapped(16, 64), self._swapped(32, 64)],
        ]

    def _without_product_defaults(self) -> list[list[Plan]]:
        """Such a kernel is called with K = 0, and is bound by DRAM. One tile suits every M, taken row by row."""
        shapes = (self._one_consumer(m, n) for m, n in ((128, 128), (128, 256), (64, 128), (64, 256)))
        return [[replace(self._one_swizzle_deep(shape), stages=2, group_m=1, stream_k=False) for shape in shapes]]

    @property
    def _reduces_along_n(self) -> bool:
        """With swap_ab that spans warps, in each subtile."""
        nodes = in_order(self.recipe.program.results.values())
        return any(isinstance(node, Reduce) and node.group.axis == "n" for node in nodes)

    def _dynamic_shapes(self) -> Iterator[Plan]:
        yield from (shape for shapes in self._dynamic_defaults() for shape in shapes if shape.least_width)
        yield _dynamic(replace(self._pingpong(208, 128), swap_ab=True), 32)
        yield _dynamic(self._split_k(64, 128, 128))

    def _direct_defaults(self) -> list[list[Plan]]:
        sizes = ((128, 256), (128, 192), (128, 224), (256, 160), (256, 128), (128, 128))
        wide = [self._cooperative(*size) for size in sizes]
        square = [self._split_k(128, 128), self._split_k(128, 256), self._split_k(128, 192)]
        decode = [self._for_decoding(16), self._swapped(16, 64), self._swapped(32, 64)]
        if not self.clusters:  # the others would seldom be chosen, and fewer binaries keep builds short
            return [wide, square, decode]
        pingpong = ((128, 192), (128, 128), (128, 160), (64, 256), (64, 128))
        return [
            wide,
            [self._multicast(self._pingpong(*size)) for size in pingpong],
            [self._swapped_pingpong(m, 128) for m in (192, 176, 160) if not self.program.ragged],
            square,
            [self._multicast(self._one_consumer(64, n)) for n in (128, 256)],
            [self._split_k(64, 64, 128), self._for_decoding(64), self._swapped(64, 64)],
            decode,
        ]

    def _promoted_defaults(self) -> list[list[Plan]]:
        """No one width fills the last wave at most sizes. Experts have tiles enough, but often few rows."""
        tall = self._multicast(self._cooperative(256, 128), along_m=False)
        large = [self._cooperative(128, 256), tall, self._cooperative(128, 192), self._cooperative(128, 128)]
        square = [self._split_k(128, 128), self._split_k(128, 256), self._split_k(128, 192)]
        short = [self._split_k(64, 128), self._swapped(64, 64)]
        decode = [self._swapped(16, 64), self._swapped(32, 64)]
        if not self.clusters:
            return [[self._cooperative(128, 128), large[0], self._swapped(64, 128)], square, short, decode]
        offered = [[*large, self._swapped(64, 128)], [self._multicast(self._cooperative(128, 192))]]
        if self.program.ragged:
            return [*offered, square, short, [self._swapped(32, 128)], decode]
        return [
            *offered,
            [self._multicast(self._cooperative(128, 160))],
            square,
            [self._split_k(128, 96), *square],
            [self._multicast(self._one_consumer(64, 128))],
            [self._split_k(64, 64), *short],
            short,
            decode,
        ]

    def _register_defaults(self) -> list[list[Plan]]:
        """A step ends in a wait for its MMAs, so steps are as deep as shared memory allows."""
        deep, shallow = 1024 // self.recipe.b.dtype.bits, 512 // self.recipe.b.dtype.bits
        if self.program.ragged or self.program.parts > 1:  # experts have tiles enough, and parts need the width
            between = [
                [(160, 128, shallow)] * (self.program.parts == 1),
                [(128, 256, shallow), (128, 128, shallow)],
                [(96, 256, shallow)],
                [(64, 256, 128), (64, 128, 128), (64, 64, 128)],
                [(48, 256, 128)],
                [(32, 256, deep), (32, 128, deep), (32, 128, 128), (32, 64, 128)],
            ]
        else:
            between = [
                *([(rows, 128, shallow)] for rows in (224, 160, 128, 96)),
                [(64, 128, deep), (64, 128, 128), (64, 64, 128)],
                [(32, 64, deep), (32, 64, 128)],
            ]
        large = [(256, 128, shallow), (128, 256, shallow), (128, 128, 64)]
        decode = [[(16, 128, deep), (16, 128, 128), (16, 64, 128)], [(16, 64, deep)]]
        return [[self._for_weights(*size) for size in some] for some in (large, *between, *decode)]

    def _int4_as_fp8_defaults(self) -> list[list[Plan]]:
        sizes = [
            [(192, 128), (176, 128)],
            [(160, 128)],
            [(128, 128)],
            [(96, 128), (96, 64)],
            [(64, 128), (64, 64)],
            [(32, 64)],
            [(16, 64)],
        ]
        return [[self._for_int4_as_fp8(*size) for size in some] for some in sizes]

    def _shared_defaults(self) -> list[list[Plan]]:
        return [
            [self._cooperative(128, 256), self._cooperative(128, 128), self._swapped(64, 128)],
            [self._swapped(64, 128), self._swapped(64, 64)],
            [self._swapped(16, 64), self._swapped(32, 64)],
        ]

    def _direct_shapes(self) -> Iterator[Plan]:
        yield from (self._cooperative(128, n) for n in (256, 224, 192, 160))
        yield from (self._multicast(self._cooperative(256, n), along_m=False) for n in (128, 160, 192))
        yield from (self._multicast(self._pingpong(128, n)) for n in (208, 192, 176, 160, 128))
        yield from (self._pingpong(128, 192), self._multicast(self._pingpong(64, 256)), self._pingpong(64, 128))
        if self.clusters and not self.program.ragged:
            yield from (self._swapped_pingpong(m, 128) for m in (208, 192, 176))
        for size in ((128, 128), (128, 96), (64, 128), (64, 96, 128)):
            yield self._multicast(self._one_consumer(*size))
        yield from (self._split_k(128, n) for n in (256, 128, 112, 64))
        yield from (self._split_k(64, n, 128) for n in (128, 96, 64, 48, 32))
        yield from map(self._for_decoding, (16, 32, 64))
        yield from (self._swapped(16, 64, 128), self._swapped(96, 64), self._swapped(192, 64))
        if self.program.granule(0) > 16 or not self.clusters:  # some groups along m fit no other tile
            yield from (self._swapped(m, n) for m in (32, 64, 96, 128, 160, 192, 224, 256) for n in (64, 128))

    def _promoted_shapes(self) -> Iterator[Plan]:
        yield from (self._multicast(self._cooperative(128, n)) for n in (256, 192, 160))
        yield from (self._split_k(128, n) for n in (192, 160, 96))
        yield from (self._swapped(m, 128) for m in (16, 32, 64, 96, 192))

    def _plan(self, m: int, n: int, k: int = 64, **fields: Any) -> Plan:
        group_m = round(_GROUP_ROWS / m)
        shape = Plan(self.target, self.backend, m, n, min(k, self.most_k), stages=0, group_m=group_m, **fields)
        # Decoding has tiles enough once a cluster splits K.
        return replace(shape, stream_k=self.clusters and shape.consumers == 1 and m > 32)

    def _one_swizzle_deep(self, shape: Plan) -> Plan:
        """An 8-bit step takes 128 bytes of K, which is also the run between promotions."""
        return replace(shape, tile_k=PROMOTION_K) if self.mma.bits == 8 else self._as_deep_in_32_bits(shape)

    def _as_deep_in_32_bits(self, shape: Plan) -> Plan:
        """In bytes."""
        return replace(shape, tile_k=shape.tile_k // 2) if self.mma.bits == 32 else shape

    def _one_consumer(self, m: int, n: int, k: int = 64) -> Plan:
        return self._plan(m, n, k, warps=4 if m == 64 else 8)

    def _cooperative(self, m: int, n: int) -> Plan:
        return self._plan(m, n, warps=8)

    def _pingpong(self, m: int, n: int) -> Plan:
        return self._plan(m, n, warps=4, consumers=2)

    def _swapped_pingpong(self, m: int, n: int) -> Plan:
        """Groups along n then need not divide 192, and each store writes longer rows."""
        return self._multicast(replace(self._pingpong(m, n), swap_ab=True), along_m=False)

    def _multicast(self, shape: Plan, along_m: bool = True) -> Plan:
        """A cluster of two CTAs, each of which loads half of the operand that they share."""
        if not self.clusters:
            return shape
        return replace(shape, cluster_m=2, group_m=shape.group_m // 2) if along_m else replace(shape, cluster_n=2)

    def _split_k(self, m: int, n: int, k: int = 64) -> Plan:
        return replace(self._one_consumer(m, n, k), split_k=self.clusters)

    def _swapped(self, m: int, n: int, k: int = 64) -> Plan:
        """At least `n` wide: each part needs the MMA's 64 rows, and whole groups."""
        part = math.lcm(max(64, n // self.program.parts), self.program.granule(1))
        warps = 8 if m >= 64 and part % 128 == 0 else 4
        return self._plan(m, part * self.program.parts, k, warps=warps, swap_ab=True, split_k=self.clusters)

    def _for_decoding(self, m: int) -> Plan:
        """For a few rows: the narrowest tile, and as deep as leaves room for four stages."""
        width = self._swapped(m, 64).tile_n
        return self._swapped(m, 64, next((k for k in (256, 128) if (m + width) * k <= 96 * 256), 64))

    def _for_int4_as_fp8(self, m: int, n: int) -> Plan:
        """A tall tile loads three times as much of `a` as of `b`, so two CTAs share that."""
        shape = self._swapped(m, n, PROMOTION_K)
        return self._multicast(replace(shape, split_k=False), along_m=False) if m > 128 else shape

    def _for_weights(self, m: int, n: int, k: int) -> Plan:
        """Dequantising in registers needs two warpgroups on an SM: of two small CTAs, or of one wide one.

        A small CTA's pipeline takes a third of shared memory, which was measured to be 7% faster than half.
        """
        shape = self._swapped(m, n, k)
        if shape.tile_n >= 256 and shape.tile_n // self.program.parts % 128 == 0:
            return replace(shape, warps=8)
        stages = 4 if shape.tile_n == 64 and not has_four_ctas_per_sm(self.recipe, shape) else 3
        return replace(shape, stages=stages) if m <= 32 and k == 256 else shape
