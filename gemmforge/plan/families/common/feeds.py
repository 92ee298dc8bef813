"""An operand as a main loop takes it: its views, the tile that one step copies, and the threads that copy it."""

from dataclasses import dataclass

from ....dtypes import BF16, F16, F32, Dtype
from ....errors import Unsupported
from ....recipe.model import Operand, Recipe
from ....runtime.launch import View
from ...arguments import KernelArgument, pointed
from ...epilogue.layout import Axis, Layout
from ...epilogue.lower import lower
from ...plan import Plan
from ...problem import Route, route_of

VECTOR_BYTES = 16
_PRETILED_ROWS = 16
# A pre-tiled operand's tile has the digits (upper 8 rows, row of 8, half of K, word of 4, element of a word).
# This is the order in which each transform stores them.
STORED_DIGITS = {
    ("inter_warp", "a"): (0, 1, 2, 3, 4),
    ("inter_warp", "b"): (0, 1, 2, 3, 4),
    ("intra_warp", "a"): (2, 0, 1, 3, 4),
    ("intra_warp", "b"): (0, 2, 1, 3, 4),
    ("ldmatrix", "a"): (1, 3, 2, 0, 4),
    ("ldmatrix", "b"): (1, 3, 0, 2, 4),
}


@dataclass(frozen=True)
class Feed:
    side: str
    operand: Operand
    multiplied: Dtype  # what the instruction takes in its place
    storage: str
    k_major: bool
    rows: int  # along M or N, in each part
    depth: int
    parts: int = 1
    transposed: bool = False  # it is stored the other way round from `k_major`, so the runtime copies it
    stacked: bool = False
    gathered: bool = False
    ranged: bool = False
    aligned: bool = True  # a tile's first row is a multiple of `rows`

    @property
    def item_bytes(self) -> int:
        return self.operand.dtype.storage_bytes

    @property
    def vector(self) -> int:
        return VECTOR_BYTES // self.item_bytes

    @property
    def packing(self) -> int:
        """Elements of K in one stored item."""
        return 2 if self.operand.dtype.bits == 4 else 1

    @property
    def widened(self) -> bool:
        return self.multiplied is not self.operand.dtype

    @property
    def pretiled(self) -> bool:
        return self.operand.transform != "none"

    @property
    def shape(self) -> tuple[int, int]:
        """One part's tile as it is stored, in items. A row of a pre-tiled one is a row of its small tiles."""
        if self.pretiled:
            return self.rows // _PRETILED_ROWS, self.depth * _PRETILED_ROWS
        return (self.rows, self.depth // self.packing) if self.k_major else (self.depth, self.rows)

    @property
    def row_bytes(self) -> int:
        return self.shape[1] * self.item_bytes

    @property
    def bytes(self) -> int:
        return self.parts * self.shape[0] * self.row_bytes

    @property
    def digit_order(self) -> list[int]:
        """The permutation of [tile row, digits 0 and 1, tile column, digits 2 to 4] into the order of memory."""
        places = (1, 2, 4, 5, 6)
        return [0, 3, *(places[digit] for digit in STORED_DIGITS[self.operand.transform, self.side])]

    def names(self, role: str = "") -> list[str]:
        return [f"{self.side}{role}{part if self.parts > 1 else ''}" for part in range(self.parts)]

    def views(self, widest_stride: int = 0) -> list[View]:
        dim = -4 if self.pretiled else -2 if self.k_major != self.transposed else -1
        return [
            View(name, self.side, False, VECTOR_BYTES, part, self.parts, dim, self.transposed, widest_stride)
            for part, name in enumerate(self.names())
        ]

    def pointers(self, widest_stride: int = 0) -> list[KernelArgument]:
        rank = self.stacked + (4 if self.pretiled else 2)
        return [pointed(view, self.storage, self.item_bytes, rank) for view in self.views(widest_stride)]

    @property
    def scale_roles(self) -> list[str]:
        return ["_scale"] * bool(self.operand.scale) + ["_zero"] * self.operand.zero

    @property
    def scale_names(self) -> list[list[str]]:
        """What each part's scales are read through. The indices come last, where rows are gathered."""
        indices = ["gather"] * (self.gathered and bool(self.scale_roles))
        return [[self.names(role)[part] for role in self.scale_roles] + indices for part in range(self.parts)]

    @property
    def scale_storage(self) -> str:
        assert self.operand.scale
        return self.operand.scale.dtype.name if self.operand.scale.dtype in (F32, BF16, F16) else "u8"

    def one_scale_for(self, rows: int) -> bool:
        """Whether each aligned run of so many rows has a single row of scales."""
        assert self.operand.scale
        return self.aligned and not self.gathered and self.operand.scale.block[0] % rows == 0

    def scales(self) -> list[KernelArgument]:
        item = self.operand.scale.dtype.storage_bytes if self.operand.scale else 1
        views = [
            View(name, self.side + role, False, item, part, self.parts, -2)
            for role in self.scale_roles
            for part, name in enumerate(self.names(role))
        ]
        return [pointed(view, self.scale_storage, item, self.stacked + 2) for view in views]


def feeds_of(recipe: Recipe, plan: Plan, a_as: Dtype, b_as: Dtype) -> tuple[Feed, Feed]:
    def feed(side: str, operand: Operand, multiplied: Dtype, stored_k_major: bool, rows: int, parts: int) -> Feed:
        dtype, route = operand.dtype, route_of(recipe, side)
        _check_route(recipe, plan, side, operand, route)
        k_major = route.k_major(stored_k_major)
        as_bytes = dtype.bits == 4 or (dtype.bits == 8 and dtype.kind == "float" and not plan.target.fp8)
        return Feed(
            *(side, operand, multiplied, "u8" if as_bytes else dtype.name, k_major, rows, plan.tile_k, parts),
            transposed=k_major != stored_k_major,
            stacked=route.stacked,
            gathered=route.gathered,
            ranged=route.ranged,
            aligned=not route.ragged,
        )

    parts = lower(recipe, plan.target).parts
    return (
        feed("a", recipe.a, a_as, recipe.a_k_major, plan.tile_m, 1),
        feed("b", recipe.b, b_as, recipe.b_k_major, plan.tile_n // parts, parts),
    )


def _check_route(recipe: Recipe, plan: Plan, side: str, operand: Operand, route: Route) -> None:
    if route.ranged and (operand.scale or operand.dtype.bits == 4):
        problem = f"on {plan.target} a range of K starts anywhere, so it cannot follow blocks of scales or packed pairs"
        raise Unsupported(recipe.position(side), problem, "Use 16-bit or 8-bit operands without block scales.")
    if operand.transform != "none" and (route.ranged or route.ragged):
        problem = f"an expert's share of {side} starts anywhere, so it cannot follow the tiles of a pre-tiled operand"
        raise Unsupported(recipe.position(f"{side}.transform"), problem, "Remove the transform.")


def refuse_pretiled(recipe: Recipe, target: object) -> None:
    for side, operand in (("a", recipe.a), ("b", recipe.b)):
        if operand.transform != "none":
            problem = f"pre-tiled operands follow the registers of mma.sync, which the kernel for {target} does not use"
            raise Unsupported(recipe.position(f"{side}.transform"), problem, "Remove the transform.")


def powers(first: int, limit: int) -> list[int]:
    return [first << shift for shift in range((limit // first).bit_length() - 1)]


def dealt(shape: tuple[int, int], threads: int, across: list[int], down: list[int]) -> Layout:
    """The lowest bits of a thread's index step `across` the columns, and the next ones `down` the rows."""
    bits = iter(range(threads.bit_length() - 1))
    cols = {bit: stride for stride, bit in zip(across, bits, strict=False)}
    rows = {bit: stride for stride, bit in zip(down, bits, strict=False)}
    return Layout(Axis.of(shape[0], rows), Axis.of(shape[1], cols))


def coalesced(shape: tuple[int, int], threads: int, run: int) -> Layout:
    """Each thread holds runs of adjacent columns, and its neighbours hold the next runs."""
    return dealt(shape, threads, powers(run, shape[1]), powers(1, shape[0]))
