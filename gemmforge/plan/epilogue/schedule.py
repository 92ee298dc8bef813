"""How one slice of the epilogue runs on given threads: its layouts, its loads and stores, and what they cost."""

from dataclasses import dataclass
from functools import cached_property

from ...epilogue.ir import in_order
from ...runtime.integers import ceil_div, round_up
from . import costs
from .lanes import Lanes, classify
from .layout import Layout, Sharing
from .lower import TileProgram
from .values import STRUCTURAL, Domain, OutputStore, TensorChunk, Value

_SWIZZLE_PERIOD = 1024
_LONGEST_BOX = 256


@dataclass(frozen=True)
class StagedTile:
    """A slice of a tensor that passes through shared memory, and is moved by the copy engine."""

    tensor: TensorChunk
    domain: Domain
    block: tuple[int, int]  # as stored: the second dimension is contiguous

    @property
    def row_bytes(self) -> int:
        """Of one copy, which is also the width of its swizzle."""
        whole = self.block[1] * self.tensor.dtype.storage_bytes
        return min(128, whole & -whole)

    @property
    def box(self) -> tuple[int, int]:
        return self.block[0], self.row_bytes // self.tensor.dtype.storage_bytes

    @property
    def box_stride(self) -> int:
        return round_up(self.block[0] * self.row_bytes, _SWIZZLE_PERIOD)

    @property
    def bytes(self) -> int:
        return self.block[0] * self.block[1] * self.tensor.dtype.storage_bytes

    @property
    def footprint(self) -> int:
        return self.block[1] // self.box[1] * self.box_stride


class Schedule:
    """Raises NoLayoutError where the slice does not suit the program's groups."""

    def __init__(
        self,
        program: TileProgram,
        layout: Layout,
        warp_size: int,
        *,
        stage_reads: bool,
        stage_stores: bool,
        early_registers: int,
    ) -> None:
        self.program = program
        self.warp_size = warp_size
        self.layouts = {domain: layout.of_domain(domain) for domain in program.domains}
        reads = [value for value in program.values if value.op == "read"]
        self.staged_reads = {
            read: staging
            for read in reads
            if stage_reads and read.domain and (staging := self._staging(read.detail, read.args, read.domain))
        }
        self.staged_stores = {
            store: staging
            for store in program.stores
            if stage_stores and (staging := self._staging(store.tensor, store.index, store.domain))
        }
        self.direct_reads = {read: self._lanes(read) for read in reads if read not in self.staged_reads}
        self.direct_stores = {s: self._store_width(s) for s in program.stores if s not in self.staged_stores}
        self.early_reads = self._early_reads(early_registers)

    def _staging(self, tensor: TensorChunk, index: tuple[Value, ...], domain: Domain) -> StagedTile | None:
        """Worth it for tensors about as large as the product, which are read or written in place."""
        axes = [value.detail if value.op == "position" else None for value in index[-2:]]
        in_place = axes == ([1, 0] if tensor.transposed else [0, 1]) and all(i.op == "expert" for i in index[:-2])
        if not in_place or (tensor.transposed and self.program.moves_rows) or domain.rows > 1 or domain.cols > 4:
            return None
        rows, cols = self.layouts[domain].shape
        staging = StagedTile(tensor, domain, (cols, rows) if tensor.transposed else (rows, cols))
        return staging if staging.row_bytes >= 32 and 8 <= staging.block[0] <= _LONGEST_BOX else None

    def _lanes(self, read: Value) -> Lanes:
        # Reduced tensors have odd widths so often that vectors would send many calls through a padded copy.
        fine = read.domain is not None and read.domain.cols <= 4
        return classify(read, self.layouts[read.domain].cols.run if read.domain and fine else 1)

    def _store_width(self, store: OutputStore) -> int:
        if store.tensor.transposed or store.domain.cols > 4:
            return 1
        return min(self.layouts[store.domain].cols.run, 16 // store.tensor.dtype.storage_bytes)

    def _early_reads(self, most_registers: int) -> list[Value]:
        """Reads whose address is known from the tile alone, so that they can be issued one slice ahead."""
        early, registers = [], 0
        for read, lanes in self.direct_reads.items():
            if any(value.op in ("acc", "read", *STRUCTURAL) for value in in_order(read.args)):
                continue
            words = ceil_div(lanes.width * read.detail.dtype.storage_bytes, 4)
            registers += self.registers(read) // lanes.width * words
            if registers <= most_registers:
                early.append(read)
        return early

    def registers(self, value: Value) -> int:
        """How many of its elements one thread holds."""
        if value.domain is None:
            return 1
        rows, cols = self.layouts[value.domain]
        return (len(rows.offsets) if value.varies[0] else 1) * (len(cols.offsets) if value.varies[1] else 1)

    def sharing(self, value: Value) -> Sharing:
        """Of the groups that a reduction or an interleaved split draws from."""
        fine, coarse = value.args[0].domain, value.domain
        assert fine and coarse
        return Sharing.between(self.layouts[fine], self.layouts[coarse], self.warp_size)

    @property
    def masks_edges(self) -> bool:
        return any(value.op == "in_bounds" for value in self.program.values)

    @cached_property
    def gatherings(self) -> list[Value]:
        return [value for value in self.program.values if value.op in ("reduce", "member")]

    @property
    def output_bytes(self) -> int:
        """Shared memory for one slice of every staged output."""
        return sum(staging.footprint for staging in self.staged_stores.values())

    @property
    def input_bytes(self) -> int:
        return sum(staging.footprint for staging in self.staged_reads.values())

    @cached_property
    def exchange_bytes(self) -> int:
        """Shared memory through which the warps of a team pass parts of groups."""
        sizes = [0]
        for value in self.gatherings:
            if value.domain and (warps := self.sharing(value).warps) > 1:
                rows, cols = self.layouts[value.domain].shape
                sizes.append(warps * rows * cols * (8 if value.register == "i64" else 4))
        return max(sizes)

    @cached_property
    def issue_slots(self) -> int:
        """An estimate of the instructions that each warp issues for one slice."""
        slots = sum(costs.issue_slots(value.op) * self.registers(value) for value in self.program.values)
        for value in self.gatherings:
            sharing = self.sharing(value)
            exchanges = 4 * (sharing.lanes.bit_length() - 1) + (2 * sharing.warps if sharing.warps > 1 else 0)
            slots += self.registers(value) * (sharing.registers - 1 + exchanges)
        for store in self.program.stores:
            slots += self.layouts[store.domain].registers * (1 if store in self.staged_stores else 6)
        return slots
