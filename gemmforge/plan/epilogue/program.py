"""The tile program as a whole: what the tiles store, and what later launches finish."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

from ...epilogue import ir
from .finish import Finish
from .values import ACCUMULATOR, STRUCTURAL, Domain, OutputStore, TensorChunk, Value


@dataclass(frozen=True, eq=False)
class TileProgram:
    parts: int
    segments: int
    stores: tuple[OutputStore, ...]
    names: Mapping[Value, str]
    origins: Mapping[Domain, ir.Node]  # a node that needs each domain, for errors
    finish: Finish
    scatter: bool = False  # the recipe's own, which moves every output that has no row list
    ragged: bool = False  # a tile's last rows may be another expert's, and must not be stored

    def scatters(self, output: TensorChunk) -> bool:
        return (self.scatter and not output.workspace) or output.row_list is not None

    def moves(self, output: TensorChunk) -> bool:
        """Whether each of its rows has a destination, which may be none."""
        return self.ragged or self.scatters(output)

    @cached_property
    def moves_rows(self) -> bool:
        return any(self.moves(store.tensor) for store in self.stores)

    @cached_property
    def values(self) -> list[Value]:
        return ir.in_order(
            root for store in self.stores for root in (store.value, *store.index, *store.tensor.swizzled)
        )

    @cached_property
    def domains(self) -> list[Domain]:
        used = {value.domain for value in self.values if value.domain} | {store.domain for store in self.stores}
        return sorted(used | {ACCUMULATOR})

    @cached_property
    def last_reductions(self) -> dict[Domain, Domain]:
        """The domains that only reductions of one other domain lead into, and nothing leads out of. With that other."""
        moves = [value for value in self.values if value.op in STRUCTURAL]
        left = {arg.domain for value in moves for arg in value.args}
        found: dict[Domain, Domain] = {}
        for domain in self.domains:
            ways = {(value.op, value.args[0].domain) for value in moves if value.domain == domain}
            if domain not in {*left, ACCUMULATOR} and len(ways) == 1:
                op, source = ways.pop()
                found |= {domain: source} if op == "reduce" and source else {}
        return found

    @property
    def combiners(self) -> list[str]:
        """The functions that its reductions combine with. An interleaved split is a sum."""
        return list(dict.fromkeys([*(value.detail[1] for value in self.values if value.op == "reduce"), "add"]))

    @property
    def finish_combiners(self) -> list[str]:
        return list(dict.fromkeys(value.detail for value in self.finish.values if value.op == "total"))

    @property
    def all_values(self) -> list[Value]:
        return [*self.values, *self.finish.values]

    def granule(self, axis: int) -> int:
        """The fewest accumulator rows, or columns of a part, that hold whole elements of every value."""
        return math.lcm(*(domain.period(axis).numerator for domain in self.domains))
