"""How a tile of `a` or `b` reaches shared memory."""

from dataclasses import dataclass, replace
from itertools import product
from typing import NamedTuple

from ....dtypes import Dtype
from ....runtime.launch import View
from ....targets import Backend
from ...arguments import KernelArgument, mapped, pointed, windowed
from ...plan import Plan
from ...problem import Route

_SWIZZLE_BYTES = 128
TILE_ROWS, TILE_BYTES = 16, 32  # of a pre-tiled operand


class Copy(NamedTuple):
    """One TMA instruction of a stage."""

    part: int
    row: int
    k: int
    offset: int  # bytes into this operand's share of the stage
    line: int = 0  # within the small tiles of a pre-tiled operand


class Descriptor(NamedTuple):
    """How an instruction finds a K-major operand in a stage. All are bytes."""

    row: int  # from one row to the next, taken over whole instructions
    depth: int  # from one instruction to the next along K
    eight_rows: int
    half: int = 16  # to the second 16 bytes of K, which only matters without a swizzle
    swizzle: int = 0

    @property
    def words(self) -> tuple[int, int]:
        """The low one lacks the address."""
        return self.half >> 4 << 16, self.eight_rows >> 4 | {0: 0, 128: 1, 64: 2, 32: 3}[self.swizzle] << 30


@dataclass(frozen=True)
class Loader:
    """`rows` counts along M or N, in each part. Parts lie one after another, so that one MMA spans them."""

    name: str
    dtype: Dtype
    k_major: bool
    rows: int
    depth: int
    parts: int = 1
    sharers: int = 1  # blocks of a cluster that need the same tile; each loads its share for all
    route: Route = Route()  # noqa: RUF009
    transposed: bool = False  # its route needs it the other way round than it is stored

    @property
    def item_bytes(self) -> int:
        return self.dtype.storage_bytes

    @property
    def packing(self) -> int:
        """Elements of K in a stored one. `depth`, blocks and copies count the latter."""
        return max(1, 8 // self.dtype.bits)

    @property
    def storage(self) -> str:
        return self.dtype.name if self.packing == 1 else "u8"

    @property
    def bytes(self) -> int:
        return self.parts * self.rows * self.depth * self.item_bytes

    @property
    def swizzle(self) -> int:
        contiguous = (self.depth if self.k_major else self.rows) * self.item_bytes
        return min(_SWIZZLE_BYTES, contiguous & -contiguous)

    @property
    def atom(self) -> str:
        """CuTe's name for the layout that an instruction reads it in."""
        return f"{'K' if self.k_major else 'MN'}_SW{self.swizzle}"

    @property
    def descriptor(self) -> Descriptor:
        """For a stage that is one swizzle deep."""
        return Descriptor(self.swizzle, TILE_BYTES, 8 * self.swizzle, swizzle=self.swizzle)

    @property
    def block(self) -> tuple[int, ...]:
        return (self.rows, self.depth) if self.k_major else (self.depth, self.rows)

    @property
    def box(self) -> tuple[int, ...]:
        halves = self.sharers if self.k_major and self.parts == 1 else 1
        return self.block[0] // halves, self.swizzle // self.item_bytes

    @property
    def copies(self) -> list[Copy]:
        rows, depth = self.box if self.k_major else self.box[::-1]
        tile_rows = self.parts * self.rows
        copies = []
        for k in range(0, self.depth, depth):
            for row in range(0, tile_rows, rows):
                elements = k * tile_rows + row * depth
                copies.append(Copy(*divmod(row, self.rows), k, elements * self.item_bytes))
        return copies

    @property
    def strip_rows(self) -> int:
        """The height of the copies that load a tile which hangs over the edge, or 0 to load it whole.

        The copy engine takes about three times as long over a row outside the tensor as over one inside.
        """
        plain = self.k_major and self.packing == 1 and not (self.route.gathered or self.route.ranged)
        return 0 if not plain else 8 if self.rows <= 32 else 16

    def strips(self) -> KernelArgument:
        (whole,) = self.arguments("cutedsl")
        assert whole.view
        box = (*(1,) * self.route.stacked, self.strip_rows, self.box[1])
        return mapped(
            replace(whole.view, name=f"{self.name}_strips"), self.storage, self.item_bytes, box, box, "cutedsl"
        )

    def arguments(self, backend: Backend) -> list[KernelArgument]:
        names = [f"{self.name}{part}" for part in range(self.parts)] if self.parts > 1 else [self.name]
        dim = -2 if self.k_major != self.transposed else -1
        views = [
            View(name, self.name, False, 16, part, self.parts, dim, self.transposed) for part, name in enumerate(names)
        ]
        if self.route.gathered:
            return [pointed(views[0], self.storage, self.item_bytes, 2)]
        make, ones = windowed if self.route.ranged else mapped, (1,) * self.route.stacked
        maps = [
            make(view, self.storage, self.item_bytes, ones + self.block, ones + self.box, backend) for view in views
        ]
        # DRAM serves 256 bytes of a row faster than twice 128, and the next step needs the other half.
        return [replace(x, parameters=(replace(x.parameters[0], l2_promotion=256), *x.parameters[1:])) for x in maps]


class TiledLoader(Loader):
    """Of a pre-tiled operand, whose small tiles are copied as they are."""

    @property
    def strip_rows(self) -> int:
        return 0

    @property
    def swizzle(self) -> int:
        return TILE_BYTES

    @property
    def block(self) -> tuple[int, ...]:
        width = TILE_BYTES // self.item_bytes
        return self.rows // TILE_ROWS, self.depth // width, TILE_ROWS, width

    @property
    def box(self) -> tuple[int, ...]:
        return self.block

    def arguments(self, backend: Backend) -> list[KernelArgument]:
        plain = super().arguments(backend)
        return [replace(each, view=replace(each.view, chunk_dim=-4)) for each in plain if each.view]


@dataclass(frozen=True)
class ColumnLoader(TiledLoader):
    """Copies each column of small tiles by itself, which leaves them in a layout that an instruction reads.

    A tile of `inter_warp` is rows of 32 bytes, so it takes the narrowest swizzle. One of `intra_warp` is four of the
    unswizzled layout's matrices, of 8 rows by 16 bytes. Those must lie at even steps down the rows, which in `b` they
    do. In `a` they do once the tile's two halves are copied apart.
    """

    in_matrices: bool = False

    @property
    def atom(self) -> str:
        return "K_INTER" if self.in_matrices else "K_SW32"

    @property
    def descriptor(self) -> Descriptor:
        column = self.parts * self.rows * TILE_BYTES
        if not self.in_matrices:
            return Descriptor(32, column, 256, swizzle=32)
        return Descriptor(16, column, 128, column // 2) if self.name == "a" else Descriptor(32, column, 256, 128)

    @property
    def box(self) -> tuple[int, ...]:
        down, _, lines, width = self.block
        return down, 1, lines // 2 if self.in_matrices and self.name == "a" else lines, width

    @property
    def copies(self) -> list[Copy]:
        down, _, lines, width = self.box
        corners = product(range(0, self.depth, width), range(0, TILE_ROWS, lines), range(self.parts))
        size = down * lines * TILE_BYTES
        return [Copy(part, 0, k, i * size, line) for i, (k, line, part) in enumerate(corners)]

    def arguments(self, backend: Backend) -> list[KernelArgument]:
        swizzle = 0 if self.in_matrices else TILE_BYTES
        maps = super().arguments(backend)
        return [replace(each, parameters=(replace(each.parameters[0], swizzle=swizzle),)) for each in maps]


def accumulator_strides(plan: Plan) -> tuple[dict[int, int], dict[int, int]]:
    """Along m and along n, by bit of a thread's number. A warp holds 16 rows: lanes take 8 by 4 pairs of columns."""
    down = {2: 1, 3: 2, 4: 4, 5: 16, 6: 32} | ({7: 64} if plan.warps == 8 else {})
    across = {0: 2, 1: 4}
    return (across, down) if plan.swap_ab else (down, across)
