"""The four ways in which a stage's operands reach the MMA. Each has a main loop of its own.

| way      | operands                             | the main loop                                                |
|----------|--------------------------------------|--------------------------------------------------------------|
| direct   | 16 bits, i8, fp8 with `fast_accum`   | multiplies straight from the ring                            |
| promoted | fp8, with no scales or coarse ones   | adds each step's product, scaled, to an f32 sum              |
| decoded  | 16 bits by scaled weights (CuTeDSL)  | decodes `b` in registers, as the instruction's first operand |
| widened  | all others (Gluon)                   | rewrites a stage as plain 16-bit tiles in shared memory      |
"""

import math
from dataclasses import dataclass, replace
from typing import Literal

from ....dtypes import BF16, E2M1, E4M3, E5M2, E8M0, F16, I8, U4, Dtype
from ....errors import Unsupported
from ....recipe.model import Operand, Recipe
from ....runtime.integers import ceil_div
from ....targets import Backend
from ...arguments import KernelArgument
from ...epilogue.lower import lower
from ...plan import Plan
from ...problem import route_of
from .operands import ColumnLoader, Loader, TiledLoader
from .scales import Scales, scales_of
from .widening import Widening

Way = Literal["direct", "promoted", "decoded", "widened"]

PROMOTION = 128  # the most of K that the tensor core may sum in fp8's short accumulator
_QUAD = 4  # lanes that hold the same rows, and so can share the loads of their scales
_MOST_REGISTERS = 212  # of a thread, for sums, operands and scales together
_FP8 = (E4M3, E5M2)
_EXACT_IN = {BF16: (BF16, E8M0, E4M3), F16: (F16, E4M3)}


@dataclass(frozen=True)
class Feed:
    way: Way
    types: dict[str, Dtype]  # of `a` and `b`, as the instruction takes them
    sums: Dtype
    scales: dict[str, Scales]
    granule: int  # no scale changes within an aligned run of K this long
    wave_n: int  # the instruction's width. A promoted tile may take two waves, to keep its short sums few
    widenings: dict[str, Widening]
    packed: bool  # weights are scaled two at a time, in 16 bits
    chunk: int  # how much of K is decoded at a time

    @property
    def arguments(self) -> list[KernelArgument]:
        return [argument for scales in self.scales.values() for argument in scales.arguments]

    @property
    def views(self) -> list[str]:
        """What the main loop reads scales through."""
        gathered = any(scales.gathered for scales in self.scales.values())
        return [argument.name for argument in self.arguments] + ["gather"] * gathered

    @property
    def scratch_bytes(self) -> int:
        return 2 * sum(widening.bytes for widening in self.widenings.values())

    @property
    def instruction(self) -> str:
        return "IGMMA" if self.types["a"] == I8 else "QGMMA" if self.types["a"].bits == 8 else "HGMMA"


def way_of(recipe: Recipe, backend: Backend) -> Way:
    """Raises Unsupported where the backend has none."""
    _check_routes(recipe)
    a, b, (a_k_major, b_k_major) = recipe.a, recipe.b, _k_majors(recipe)
    readable = _is_readable(a, a_k_major, backend) and _is_readable(b, b_k_major, backend)
    if readable and not (a.scale or b.scale):
        return "promoted" if a.dtype in _FP8 and not recipe.fast_accum else "direct"
    if readable and _promotes(a) and _promotes(b):
        return "promoted"
    if backend == "gluon":
        return "widened"
    decodes = a.dtype.bits == 16 and b.scale is not None
    if a.transform == "ldmatrix" or b.transform == "ldmatrix":
        key, problem = f"{'a' if a.transform == 'ldmatrix' else 'b'}.transform", "reads no operand in ldmatrix order"
    elif decodes and b.transform != "none":
        key, problem = "b.transform", "decodes no pre-tiled weights"
    elif decodes and b_k_major:
        return "decoded"
    elif recipe.problem == "ragged_k":
        key, problem = "problem", "takes only 16-bit operands with a ragged K"
    elif not (b_k_major and (a_k_major or a.dtype.bits == 16)):
        key, problem = "layout", "takes 8-bit operands only with K contiguous"
    else:
        key = "b" if _promotes(a) else "a"
        problem = f"scales two quantised operands only if both are fp8, in blocks of a multiple of {PROMOTION} along K"
    raise Unsupported(recipe.position(key), f"on sm_90a, cutedsl {problem}", "Use the gluon backend.")


def _k_majors(recipe: Recipe) -> tuple[bool, bool]:
    """As the ring holds them."""
    return route_of(recipe, "a").k_major(recipe.a_k_major), route_of(recipe, "b").k_major(recipe.b_k_major)


def _check_routes(recipe: Recipe) -> None:
    """A route that starts at any row or any place along K cannot cut through what is stored together."""
    for name, operand in (("a", recipe.a), ("b", recipe.b)):
        route, tiled = route_of(recipe, name), operand.transform != "none"
        if route.ranged and (tiled or operand.scale or operand.dtype.bits == 4):
            problem = "an expert's range of K may start inside a block of scales, a byte or a stored tile"
            hint = "With ragged_k, use plain 16-bit or 8-bit operands."
        elif route.ragged and tiled:
            problem, hint = "an expert's rows may start inside a stored tile", "Pre-tile only b."
        elif route.gathered and operand.dtype.bits == 4:
            problem, hint = "on sm_90a, rows of 4-bit codes cannot be gathered", "Use a 16-bit or 8-bit a."
        elif route.gathered and operand.scale and operand.scale.block[0] > 1:
            problem = "on sm_90a, each gathered row needs scales of its own"
            hint = f"Use block: [1, {operand.scale.block[1]}]."
        else:
            continue
        raise Unsupported(recipe.position(name), problem, hint)


def _is_readable(operand: Operand, k_major: bool, backend: Backend) -> bool:
    """Whether copies alone put it in a layout that an instruction reads. Only 16-bit operands transpose."""
    orders = ("none", "inter_warp", "intra_warp") if backend == "cutedsl" else ("none",)
    return operand.transform in orders and (operand.dtype.bits == 16 or (operand.dtype.bits == 8 and k_major))


def _promotes(operand: Operand) -> bool:
    return operand.dtype in _FP8 and (operand.scale is None or operand.scale.block[1] % PROMOTION == 0)


def feed_of(recipe: Recipe, plan: Plan, parts: int) -> Feed:
    way, a, b = way_of(recipe, plan.backend), recipe.a, recipe.b
    wide = a.dtype if a.dtype in (F16, I8) else BF16
    types = {"a": a.dtype, "b": b.dtype} if way in ("direct", "promoted") else {"a": wide, "b": wide}
    scales = scales_of(recipe, plan, parts)
    granule = math.gcd(plan.tile_k, *(each.block[1] for each in scales.values()))
    mma_m, mma_n = plan.mma_sides
    halved = way == "promoted" and (mma_n > 208 or (mma_n > 128 and mma_m > 16 * plan.warps))
    halved |= plan.backend == "gluon" and wide == I8 and mma_n > 224  # the widest that Triton prints
    sides = zip("ab", (a, b), _k_majors(recipe), (plan.tile_m, plan.tile_n), strict=True)
    widenings = {
        name: Widening(name, operand, k_major, rows, plan.tile_k, plan.warps, wide)
        for name, operand, k_major, rows in sides
        if way == "widened" and not (_is_readable(operand, k_major, plan.backend) and operand.dtype == wide)
    }
    packed = way == "decoded" and _scales_in_16_bits(b, wide)
    chunk = (64 if mma_m == 16 * plan.warps and not in_fours(recipe, plan) else 32) if way == "decoded" else 0
    return Feed(way, types, recipe.acc, scales, granule, mma_n // (1 + halved), widenings, packed, chunk)


def in_fours(recipe: Recipe, plan: Plan) -> bool:
    """e2m1 takes so long to decode that its smallest blocks keep few registers and stages, to fit four a processor."""
    return recipe.b.dtype == E2M1 and (plan.tile_m, plan.tile_n, plan.tile_k) == (16, 64, 256)


def _scales_in_16_bits(weights: Operand, wide: Dtype) -> bool:
    """fp8 converts only to f16. u4 reaches bf16 as 64ths, for which an e8m0 scale has no room."""
    assert weights.scale
    if wide == BF16 and (weights.dtype in _FP8 or (weights.dtype, weights.scale.dtype) == (U4, E8M0)):
        return False
    return weights.scale.dtype in _EXACT_IN[wide]


def stored_as(recipe: Recipe, loader: Loader, backend: Backend) -> Loader:
    """A loader of the bytes that the operand really has."""
    operand = recipe.a if loader.name == "a" else recipe.b
    if operand.transform != "none" and backend == "cutedsl":
        return ColumnLoader(**vars(loader), in_matrices=operand.transform == "intra_warp")
    if operand.transform != "none":
        return TiledLoader(**vars(loader))
    return replace(loader, depth=loader.depth // loader.packing)


def feed_rules(recipe: Recipe, plan: Plan, parts: int) -> dict[str, bool]:
    way, b_bits = way_of(recipe, plan.backend), recipe.b.dtype.bits
    depths = {
        "direct": (64, 128, 256) if b_bits == 16 else (128,),
        "promoted": (PROMOTION,),
        "decoded": (64, 128, 256),
        "widened": (64, 128),
    }[way]
    rules = {
        f"its depth must be {' or '.join(map(str, depths))}": plan.tile_k in depths,
        "Gluon copies at most 128 bytes of a row of b": plan.backend != "gluon" or plan.tile_k * b_bits <= 1024,
        "teams take turns only where the MMA reads the ring as it is": way == "direct" or plan.consumers == 1,
        "only the instruction's first operand can be decoded in registers": way != "decoded" or plan.swap_ab,
    }
    if way != "direct" and all(rules.values()):
        feed = feed_of(recipe, plan, parts)
        rules["its waves are no whole number of MMAs"] = feed.wave_n % 16 == 0
        rules["its sums and scales do not fit in registers"] = registers(plan, feed) <= _MOST_REGISTERS
    return rules


def is_crowded(recipe: Recipe, plan: Plan) -> bool:
    """Whether the main loop leaves no registers for an epilogue's inputs, which are otherwise read before it."""
    feed = feed_of(recipe, plan, lower(recipe, plan.target).parts)
    return feed.way != "direct" and registers(plan, feed) > (127 if plan.backend == "gluon" else 192)


def registers(plan: Plan, feed: Feed) -> int:
    """What the main loop keeps in each thread."""
    sums = plan.tile_m * plan.tile_n // (32 * plan.warps)
    blocks = (plan.tile_n if plan.swap_ab else plan.tile_m) // (16 * plan.warps)
    if plan.backend == "gluon":
        return sums + (blocks * feed.wave_n // 2 if feed.way == "promoted" else 0)
    loads = ceil_div(plan.tile_k, feed.granule * _QUAD)
    scales = 2 * loads * sum(len(each.places) * len(each.arguments) for each in feed.scales.values())
    return sums + scales + {"promoted": feed.wave_n // 2, "decoded": 24 * max(2, blocks)}.get(feed.way, 0)
