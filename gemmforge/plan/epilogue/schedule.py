"""How given threads run the epilogue on one subtile: its layouts, its loads and stores, and what they cost."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property

from ...epilogue.ir import in_order
from ...runtime.integers import round_up
from ..arguments import SWIZZLE_BYTES, SWIZZLE_PERIOD, TmaCoordinate
from . import costs
from .lanes import Lanes, classify, period_of
from .layout import GroupOwners, Layout
from .preloads import EarlyReads, Preloading, is_lookup
from .program import TileProgram
from .values import Domain, OutputStore, TensorChunk, Value

_LONGEST_BOX = 256


@dataclass(frozen=True)
class StagedTile:
    """A subtile of a tensor that passes through shared memory, and is moved by TMA."""

    tensor: TensorChunk
    domain: Domain
    block: tuple[int, int]  # as stored: the second dimension is contiguous
    offset: int = 0  # in bytes, into a buffer that holds a subtile of each input, or of each output

    @property
    def row_bytes(self) -> int:
        """Of one copy, which is also the width of its swizzle."""
        whole = self.block[1] * self.tensor.dtype.storage_bytes
        return min(SWIZZLE_BYTES, whole & -whole)

    @property
    def box(self) -> tuple[int, int]:
        return self.block[0], self.row_bytes // self.tensor.dtype.storage_bytes

    @property
    def box_stride(self) -> int:
        return round_up(self.block[0] * self.row_bytes, SWIZZLE_PERIOD)

    @property
    def bytes(self) -> int:
        return self.block[0] * self.block[1] * self.tensor.dtype.storage_bytes

    @property
    def footprint(self) -> int:
        return self.block[1] // self.box[1] * self.box_stride

    @property
    def batched(self) -> bool:
        return self.tensor.rank > 2

    @property
    def corner(self) -> tuple[TmaCoordinate, ...]:
        """Its first row and column, in the order in which the tensor stores them."""
        corner = TmaCoordinate("m0", self.domain.rows), TmaCoordinate("n0", self.domain.cols)
        return corner[::-1] if self.tensor.transposed else corner

    @property
    def coordinates(self) -> tuple[TmaCoordinate, ...]:
        return (TmaCoordinate("batch"), *self.corner) if self.batched else self.corner

    @property
    def first_col(self) -> TmaCoordinate:
        return TmaCoordinate("n0", self.domain.cols)


def _is_about_full_size(domain: Domain) -> bool:
    return domain.rows <= 1 and domain.cols <= 4


def _side_by_side(tiles: Iterable[StagedTile]) -> list[StagedTile]:
    placed: list[StagedTile] = []
    for tile in tiles:
        placed.append(replace(tile, offset=sum(earlier.footprint for earlier in placed)))
    return placed


@dataclass(frozen=True)
class SegmentOutputs:
    """The staged outputs of one segment's tiles."""

    number: int
    suffix: str  # of the names of its functions
    outputs: list[StagedTile]
    scattered: list[StagedTile]  # threads copy these out by rows

    @property
    def by_tma(self) -> list[StagedTile]:
        return [tile for tile in self.outputs if tile not in self.scattered]


class Schedule:
    """Raises NoLayoutError where the subtile does not suit the program's groups."""

    def __init__(
        self,
        program: TileProgram,
        layout: Layout,
        warp_size: int,
        *,
        stage_reads: bool,
        stage_stores: bool,
        preloading: Preloading,
    ) -> None:
        self.program = program
        self.warp_size = warp_size
        self._with_copies = {domain: layout.of_domain(domain) for domain in program.domains}
        self.layouts = self._with_copies | {
            domain: self._with_copies[domain].reduce_scattered(self._with_copies[source], warp_size)
            for domain, source in program.last_reductions.items()
            if preloading.shuffles and not _is_about_full_size(domain)
        }
        reads = [value for value in program.values if value.op == "read"]
        self.staged_reads = self._staged_reads(reads) if stage_reads and program.segments == 1 else {}
        self.staged_stores = {
            store: staging
            for store in program.stores
            if stage_stores and (staging := self._staging(store.tensor, store.index, store.domain))
        }
        self.inputs = _side_by_side(self.staged_reads.values())
        self.output_buffers: list[StagedTile] = []
        self.segments = [self._segment_outputs(number) for number in range(program.segments)]
        self.outputs = [tile for segment in self.segments for tile in segment.outputs]
        self.tma_outputs = [tile for segment in self.segments for tile in segment.by_tma]
        self.direct_reads = {read: self._lanes(read) for read in reads if read not in self.staged_reads}
        self.direct_stores = {s: self._store_width(s) for s in program.stores if s not in self.staged_stores}
        self.early = EarlyReads(self.direct_reads, self.layouts, program.segments, preloading)

    def _staged_reads(self, reads: list[Value]) -> dict[Value, StagedTile]:
        """A tensor has one tensor map and one buffer, so its reads in further domains are direct."""
        first: dict[TensorChunk, tuple[Value, StagedTile]] = {}
        for read in reads:
            if read.domain and (staging := self._staging(read.detail, read.args, read.domain)):
                first.setdefault(staging.tensor, (read, staging))
        return dict(first.values())

    def _segment_outputs(self, number: int) -> SegmentOutputs:
        """A tile belongs to one segment, so an output may take the buffer of a like one of another segment."""
        tiles: list[StagedTile] = []
        free = list(self.output_buffers)
        for tile in (tile for store, tile in self.staged_stores.items() if store.segment == number):
            like = (each for each in free if (each.block, each.tensor.storage) == (tile.block, tile.tensor.storage))
            if buffer := next(like, None):
                free.remove(buffer)
            else:
                self.output_buffers.append(buffer := replace(tile, offset=self.output_bytes))
            tiles.append(replace(tile, offset=buffer.offset))
        scattered = [tile for tile in tiles if self.program.scatters(tile.tensor)]
        return SegmentOutputs(number, f"_{number}" * (self.program.segments > 1), tiles, scattered)

    def _staging(self, tensor: TensorChunk, index: tuple[Value, ...], domain: Domain) -> StagedTile | None:
        """Worth it for tensors about as large as the product, which are read or written in place."""
        axes = [value.detail if value.op == "position" else None for value in index[-2:]]
        in_place = axes == ([1, 0] if tensor.transposed else [0, 1]) and all(i.op == "batch" for i in index[:-2])
        if not in_place or (tensor.transposed and self.program.moves_rows) or not _is_about_full_size(domain):
            return None
        if tensor.swizzled:
            return None
        if tensor.workspace or (tensor.row_list and tensor.rank > 2):  # rows are copied out to one matrix only
            return None
        rows, cols = self.layouts[domain].shape
        staging = StagedTile(tensor, domain, (cols, rows) if tensor.transposed else (rows, cols))
        return staging if staging.row_bytes >= 32 and 8 <= staging.block[0] <= _LONGEST_BOX else None

    def _lanes(self, read: Value) -> Lanes:
        # Reduced tensors have odd widths so often that vectors would send many calls through a padded copy.
        fine = read.domain is not None and read.domain.cols <= 4
        lanes = classify(read, self.layouts[read.domain].cols.run if read.domain and fine else 1)
        if read.domain and lanes.kind != "uniform":
            return replace(lanes, period=period_of(read, self.layouts[read.domain].cols))
        return lanes

    def _store_width(self, store: OutputStore) -> int:
        if store.tensor.transposed or store.tensor.workspace or store.tensor.swizzled or store.domain.cols > 4:
            return 1
        return min(self.layouts[store.domain].cols.run, 16 // store.tensor.dtype.storage_bytes)

    @property
    def lookup_registers(self) -> int:
        """For a subtile's own reads whose index is itself read or computed, which are all in flight at once.

        It counts their rows' addresses, and the members of splits that threads exchange, which wait beside them.
        """
        reads = [
            read for read in self.direct_reads if read.domain and is_lookup(read) and read not in self.early.lookups
        ]
        rows = sum(len(self.layouts[read.domain].rows.offsets) for read in reads if read.domain)
        members = [value for value in self.reductions if value.op == "member" and self.owners(value).warps > 1]
        loaded = sum(map(self.early.words, reads))
        return loaded and loaded + 2 * rows + max(map(self.registers, members), default=0) * 2

    def registers(self, value: Value) -> int:
        """How many of its elements one thread holds."""
        if value.domain is None:
            return 1
        rows, cols = self.layouts[value.domain]
        return (len(rows.offsets) if value.varies[0] else 1) * (len(cols.offsets) if value.varies[1] else 1)

    def owners(self, value: Value) -> GroupOwners:
        """Of the groups that a reduction or an interleaved split draws from."""
        fine, coarse = value.args[0].domain, value.domain
        assert fine and coarse
        return GroupOwners.between(self.layouts[fine], self._with_copies[coarse], self.warp_size)

    @property
    def masks_edges(self) -> bool:
        return any(value.op == "in_bounds" for value in self.program.values)

    @cached_property
    def reductions(self) -> list[Value]:
        """With the members of interleaved splits, which are computed as sums."""
        return [value for value in self.program.values if value.op in ("reduce", "member")]

    @cached_property
    def exchanges(self) -> int:
        """The reductions that span warps."""
        return sum(self.owners(value).warps > 1 for value in self.reductions)

    @property
    def output_bytes(self) -> int:
        """Shared memory for one subtile of every staged output."""
        return sum(tile.footprint for tile in self.output_buffers)

    @property
    def staged_bytes(self) -> int:
        """What passes through shared memory in a subtile, as a mean over the segments."""
        return sum(tile.bytes for tile in self.outputs) // self.program.segments + self.input_transaction_bytes

    @property
    def least_tma_stores(self) -> int:
        """In one subtile, among the segments that have any."""
        return min((len(segment.by_tma) for segment in self.segments if segment.by_tma), default=0)

    @property
    def input_bytes(self) -> int:
        return sum(staging.footprint for staging in self.staged_reads.values())

    @property
    def input_transaction_bytes(self) -> int:
        """What TMA delivers of that: a buffer also has padding."""
        return sum(tile.bytes for tile in self.inputs)

    @cached_property
    def direct_bytes(self) -> int:
        """What threads load and store themselves in a subtile, of tensors that vary along both axes."""
        reads = [(read.detail, read.domain) for read in self.direct_reads if read.domain and all(read.varies)]
        moved = [*reads, *((store.tensor, store.domain) for store in self.direct_stores)]
        return sum(math.prod(self.layouts[domain].shape) * tensor.dtype.storage_bytes for tensor, domain in moved)

    @property
    def uses_buffers(self) -> bool:
        return bool(self.inputs or self.outputs)

    @cached_property
    def reduction_bytes(self) -> int:
        """Shared memory through which warps exchange their partial results."""
        sizes = [0]
        for value in self.reductions:
            if value.domain and (warps := self.owners(value).warps) > 1:
                rows, cols = self.layouts[value.domain].shape
                sizes.append(warps * rows * cols * (8 if value.register == "i64" else 4))
        return max(sizes)

    @cached_property
    def issue_slots(self) -> int:
        """An estimate of the instructions that each warp issues for one subtile, as a mean over the segments."""
        return sum(map(self._issue_slots, range(self.program.segments))) // self.program.segments

    def _issue_slots(self, segment: int) -> int:
        stores = [store for store in self.program.stores if store.segment == segment]
        values = in_order(root for store in stores for root in (store.value, *store.index))
        slots = sum(costs.issue_slots(value.op) * self.registers(value) for value in values)
        slots += sum(map(self._reduction_slots, set(values).intersection(self.reductions)))
        for store in stores:
            slots += self.layouts[store.domain].registers * (1 if store in self.staged_stores else 6)
        return slots

    def _reduction_slots(self, value: Value) -> int:
        assert value.domain
        owners, kept = self.owners(value), self.registers(value)
        copies = self._with_copies[value.domain].registers // self.layouts[value.domain].registers
        butterflies = (owners.lanes // copies).bit_length() - 1
        exchanges = 6 * (copies - 1) + 4 * butterflies + (2 * owners.warps if owners.warps > 1 else 0)
        return kept * (copies * (owners.registers - 1) + exchanges)
