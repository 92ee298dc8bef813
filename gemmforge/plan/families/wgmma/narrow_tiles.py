"""The tile shapes on offer where the operands are not plain 16-bit ones."""

from collections.abc import Iterator
from dataclasses import replace

from ....recipe.model import Recipe
from ....targets import Backend, Target
from ...plan import Plan
from . import tiles
from .feeds import PROMOTION, in_fours, way_of
from .tiles import _Shapes


def roles(recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
    way, make = way_of(recipe, backend), _Shapes(recipe, target, backend)
    if way == "decoded":
        return _decoded_roles(make, recipe)
    if way == "widened":
        wide = [make.cooperative(128, 256), make.cooperative(128, 128), make.swapped(64, 128)]
        return [wide, [make.swapped(64, 128), make.swapped(64, 64)], [make.swapped(16, 64), make.swapped(32, 64)]]
    offered = _promoted_roles(make, recipe) if way == "promoted" else tiles.roles(recipe, target, backend)
    if recipe.b.transform != "none":
        # Pre-tiled rows are slow to copy, and this tile copies the fewest of `b`.
        offered = [[make.paired(make.cooperative(256, 128)), *offered[0]], *offered[1:]]
    return offered if recipe.b.dtype.bits == 16 else [[_deep(shape) for shape in role] for role in offered]


def _promoted_roles(make: _Shapes, recipe: Recipe) -> list[list[Plan]]:
    # Measured: block scales cost less in the wide tile, and the epilogue's column inputs in the tall one.
    best = ((128, 256), (256, 128)) if recipe.a.scale or recipe.b.scale else ((256, 128), (128, 256))
    large = (*best, (128, 192), (128, 128)) if make.clusters else ((128, 128), (128, 256))
    offered = [
        [*(make.paired(make.cooperative(*tile), along_m=tile[0] < 256) for tile in large), make.swapped(64, 128)],
        [make.split(128, 128), make.split(128, 256), make.split(128, 192)],
        [make.split(64, 128), make.swapped(64, 64)],
        [make.swapped(16, 64), make.swapped(32, 64)],
    ]
    if make.clusters and not recipe.b.scale:  # it would cut through the blocks of b's scales
        offered.insert(1, [make.paired(make.cooperative(128, 192))])
    return offered


def _decoded_roles(make: _Shapes, recipe: Recipe) -> list[list[Plan]]:
    """A step ends in a wait for its MMAs, so steps are as deep as the ring allows."""
    deep, shallow = 1024 // recipe.b.dtype.bits, 512 // recipe.b.dtype.bits
    sizes = [
        [(256, 128, shallow), (128, 256, shallow), (128, 128, 64)],
        [(128, 256, shallow), (128, 128, shallow)],
        [(64, 256, 128), (64, 128, 128), (64, 64, 128)],
        [(32, 128, deep), (32, 128, 128), (32, 64, 128)],
        [(16, 128, deep), (16, 128, 128), (16, 64, 128)],
        [(16, 64, deep)],
    ]
    return [[_weights(make, recipe, *size) for size in role] for role in sizes]


def shapes(recipe: Recipe, target: Target, backend: Backend) -> Iterator[Plan]:
    way, make = way_of(recipe, backend), _Shapes(recipe, target, backend)
    plain = tiles.shapes(recipe, target, backend)
    if way == "decoded":
        for m in (16, 32, 64, 96, 128, 160, 192, 224, 256):
            yield from (
                _weights(make, recipe, m, n, k) for n in (64, 128, 256) for k in ((128, 256) if m <= 64 else (64, 128))
            )
    elif way == "widened":
        yield from (replace(shape, tile_k=k) for shape in plain for k in (64, 128))
    else:
        yield from plain if recipe.b.dtype.bits == 16 else map(_deep, plain)


def _deep(shape: Plan) -> Plan:
    """128 bytes of K, which is the width of the swizzle and the run between promotions."""
    return replace(shape, tile_k=PROMOTION)


def _weights(make: _Shapes, recipe: Recipe, m: int, n: int, k: int) -> Plan:
    """Decoding needs two warpgroups on a processor: of two small blocks, or of one wide block.

    A small block's ring takes a third of shared memory, which was measured to be 7% faster than half.
    """
    shape = replace(make.swapped(m, n, k), split_k=m <= 128)
    if shape.tile_n >= 256 and shape.tile_n // make.program.parts % 128 == 0:
        return replace(shape, warps=8)
    stages = 4 if shape.tile_n == 64 and not in_fours(recipe, shape) else 3
    return replace(shape, stages=stages) if m <= 32 and k == 256 else shape
