"""Dynamic tiles: one binary holds a mainloop for each width of its tile, and a launch chooses among them.

The tile can then fit M, or make the last wave full, and no partial sums have to be added up. A narrower tile uses the
first registers of the accumulator and the first subtiles of the epilogue, and has more stages in the same memory.
"""

from dataclasses import replace

from ....dtypes import F32
from ....recipe.model import Recipe
from ....runtime.integers import round_up
from ....runtime.launch import DynamicTile
from ...arguments import SWIZZLE_BYTES, KernelArgument, chosen
from ...mainloop import Mainloop, mainloop_of
from ...mainloop.operands import OperandTile
from ...mainloop.tma import TmaLoad
from ...plan import Plan
from ...scheduler import problem_of

MOST_STAGES = 12
LEAST_STEP = 16  # of a width, which stmatrix needs


def is_plain(recipe: Recipe) -> bool:
    """Dense or batched, with two 16-bit operands as they are, an f32 accumulator, and rows that stay in place."""
    operands = recipe.a.plain and recipe.b.plain
    routed = problem_of(recipe).reads_offsets or recipe.gather or recipe.scatter
    return operands and recipe.acc is F32 and not (routed or recipe.b.parts or recipe.terms > 1)


def dynamic_rules(recipe: Recipe, plan: Plan, mainloop: Mainloop) -> dict[str, bool]:
    if not plan.least_width:
        return {}
    narrowed = _narrowed_operand(plan, mainloop)
    return {
        "a dynamic tile needs a dense or batched product of two plain 16-bit operands": is_plain(recipe),
        "the chunks of a split need a tile of fixed width": narrowed.parts == 1,
        "its tile is no whole number of TMA boxes": all(tile.rows % _box_unit(tile) == 0 for tile in mainloop.operands),
        "a launch chooses a dynamic tile's cluster": plan.cluster == 1,
        "a dynamic tile's first operand is one TMA box deep": plan.tile_k == 64 or plan.swap_ab or not plan.subtile_m,
    }


def dynamic_tiles(recipe: Recipe, plan: Plan, load: TmaLoad) -> tuple[DynamicTile, ...]:
    """`load` is that of the operand which a narrower tile has less of."""
    memory, tiles = plan.stages * mainloop_of(recipe, plan).stage_bytes, []
    for width in plan.widths if plan.least_width else ():
        own = plan.narrowed(width)
        loaded = mainloop_of(recipe, plan.narrowed(round_up(width, _box_unit(load.tile))))
        a_bytes, b_bytes = loaded.a.bytes, loaded.b.bytes
        stages = min(MOST_STAGES, memory // loaded.stage_bytes)
        box_rows = replace(load, tile=_narrowed_operand(plan, loaded)).box[0]
        subtiles = width // plan.width_step
        group_m = round(plan.group_m * plan.tile_m / own.tile_m)  # as many rows as the widest tile's group
        layout = (stages, a_bytes, b_bytes, stages * a_bytes, box_rows)
        tiles.append(DynamicTile(own.tile_m, own.tile_n, subtiles, *layout, group_m))
    return tuple(tiles)


def dynamic_arguments(plan: Plan) -> tuple[KernelArgument, ...]:
    if not plan.least_width:
        return ()
    names = ("tile_m", "a_bytes", "b_stages") if plan.subtiles_along_m else ("tile_n", "b_bytes", "b_stages")
    of_tile = (chosen(name, "tile") for name in (*names, "subtiles", "stages", "box_rows"))
    return *of_tile, *(chosen(name, "geometry") for name in ("cluster_m", "cluster_n", "group_m"))


def dynamic_loads(plan: Plan, a: TmaLoad, b: TmaLoad) -> tuple[TmaLoad, TmaLoad]:
    if not plan.least_width:
        return a, b
    along_m = plan.subtiles_along_m
    if a.method == "tma_strips" and b.tile.k_major and b.tile.parts == 1:
        b = replace(b, method="tma_strips")  # a large cluster often has whole tiles past N
    return replace(a, dynamic=True, narrows=along_m), replace(b, dynamic=True, narrows=not along_m)


def _narrowed_operand(plan: Plan, mainloop: Mainloop) -> OperandTile:
    return mainloop.a if plan.subtiles_along_m else mainloop.b


def _box_unit(tile: OperandTile) -> int:
    """An operand that is not K-major comes in whole swizzles of its rows, since TMA is slow on shorter runs."""
    return LEAST_STEP if tile.k_major else SWIZZLE_BYTES // tile.item_bytes
