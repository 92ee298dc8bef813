"""A checked recipe: what a kernel computes. How it does so is a `Plan`."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from ..dtypes import Dtype
from ..epilogue.deciding import deciding_values
from ..epilogue.ir import Acc, Group, Input, Node, Program, in_order
from ..epilogue.parts import Segment, find_segments
from ..errors import Position
from ..runtime.shapes import WHOLE
from ..targets import Backend, Target

Layout = Literal["nn", "nt", "tn", "tt"]
Problem = Literal["dense", "batched", "ragged_m", "ragged_k"]
BackwardMode = Literal["", "save", "recompute"]
Transform = Literal["none", "inter_warp", "intra_warp", "ldmatrix"]

_LONGEST_STEM = 250  # in bytes, which leaves room for a suffix


@dataclass(frozen=True)
class Scale:
    dtype: Dtype
    block: tuple[int, int]  # rows, K; either may be WHOLE
    swizzled: bool = False


@dataclass(frozen=True)
class Operand:
    dtype: Dtype
    scale: Scale | None = None
    zero: bool = False  # its zero points are an argument
    transform: Transform = "none"
    parts: tuple[str, ...] = ()  # the arguments that `b` is the concatenation of
    zero_point: int = 0  # a constant, in place of that argument
    packed: bool = False  # its 4-bit codes are in the order that decodes fastest. It is not pre-tiled

    @property
    def plain(self) -> bool:
        """16-bit, and neither quantised nor pre-tiled."""
        return self.dtype.bits == 16 and not self.scale and self.transform == "none"


@dataclass(frozen=True)
class Output:
    name: str
    dtype: Dtype
    column_major: bool = False
    scatter: str = ""  # the input that lists its rows
    swizzled: bool = False


@dataclass(frozen=True)
class Size:
    """A problem size. `e` counts batches or experts; for `ragged_m`, `m` is the rows of all experts together."""

    m: int
    n: int
    k: int
    e: int = 1
    widths: tuple[int, ...] = field(default=(), repr=False)  # of the parts of `b`; `n` is their sum
    further: tuple[int, ...] = field(default=(), repr=False)  # the K of each term after the first

    def __post_init__(self) -> None:
        for name in ("widths", "further"):
            object.__setattr__(self, name, tuple(getattr(self, name)))  # JSON gives lists

    def to_json(self) -> dict[str, Any]:
        """`Size(**data)` reads it."""
        lists = {"widths": self.widths, "further": self.further}
        return {axis: getattr(self, axis) for axis in "mnke"} | {key: list(own) for key, own in lists.items() if own}


@dataclass(frozen=True)
class Wanted:
    """A target and backend to build for. If the recipe names one it must be supported; if not, it may be skipped."""

    target: Target
    backend: Backend
    target_named: bool
    backend_named: bool
    position: Position


@dataclass(frozen=True, eq=False)
class Recipe:
    name: str
    doc: str
    layout: Layout
    a: Operand
    b: Operand
    acc: Dtype
    problem: Problem
    gather: bool
    scatter: bool
    inputs: tuple[Input, ...]
    groups: tuple[Group, ...]
    epilogue: str  # as people read it; `program` is what is computed
    program: Program
    outputs: tuple[Output, ...]
    wanted: tuple[Wanted, ...]
    shapes: tuple[Size, ...]
    fast_math: bool
    fast_accum: bool
    batch_invariant: bool
    # Of keys, by dotted path such as "a", "groups.block.size" or "outputs.out"; "" is the recipe itself.
    positions: Mapping[str, Position]
    terms: int = 1  # the products that `acc` is the sum of
    backward: BackwardMode = ""
    derived_from: str = ""  # the recipe whose gradients it serves; a wheel then keeps it private
    text: str = ""  # the whole file, decoded; the recipes of a matrix share it, and one made from a program has none
    file_name: str = ""  # without its folder
    tuning_folder: Path | None = None  # holds its tuning tables; a recipe with none is never tuned

    def position(self, key: str) -> Position:
        """Where a key is written, or else its nearest parent."""
        while key not in self.positions:
            key = key.rpartition(".")[0]
        return self.positions[key]

    @property
    def stem(self) -> str:
        """Its name in files and folders, which may have 255 bytes."""
        encoded = self.name.encode()
        if len(encoded) <= _LONGEST_STEM:
            return self.name
        return f"{encoded[:64].decode(errors='ignore')}-{hashlib.sha256(encoded).hexdigest()[:16]}"

    def deciding_values(self) -> set[Node]:
        return deciding_values((self.program.results[output.name], output.dtype) for output in self.outputs)

    @cached_property
    def reads_acc(self) -> bool:
        return any(isinstance(node, Acc) for node in in_order(self.program.results.values()))

    @cached_property
    def segments(self) -> tuple[Segment, ...]:
        return find_segments(self.program.results, self.b.parts)

    def tensors(self, side: str) -> tuple[str, ...]:
        """The arguments that hold an operand."""
        return (self.b.parts if side == "b" else ()) or (side,)

    def further(self, side: str) -> list[str]:
        """The arguments that hold that side of the terms after the first."""
        return [f"{side}{term}" for term in range(2, self.terms + 1)]

    def widths(self, size: Size) -> dict[str, int]:
        """By the name of a part, as in `Extent.part`."""
        return {"": size.n, **dict(zip(self.b.parts, size.widths, strict=True))}

    def input(self, name: str) -> Input:
        return next(item for item in self.inputs if item.name == name)

    def scatters(self, output: Output) -> bool:
        return self.scatter or bool(output.scatter)

    @property
    def row_lists(self) -> list[str]:
        """The inputs that outputs are scattered by."""
        return list(dict.fromkeys(output.scatter for output in self.outputs if output.scatter))

    @property
    def a_k_major(self) -> bool:
        return self.layout[0] == "n"

    @property
    def b_k_major(self) -> bool:
        return self.layout[1] == "t"

    @property
    def offset_unit(self) -> int:
        """Under `ragged_k`, no expert may start or end inside a block of scales. One that does gets NaN."""
        blocks = [operand.scale.block[1] for operand in (self.a, self.b) if operand.scale]
        return math.lcm(*(block for block in blocks if block != WHOLE)) if self.problem == "ragged_k" else 1

    def stacks(self, side: str) -> bool:
        """Whether each expert has its own matrix of that operand, so that its first dimension counts experts."""
        return self.problem == "batched" or (self.problem, side) == ("ragged_m", "b")

    @property
    def stacks_outputs(self) -> bool:
        return self.problem in ("batched", "ragged_k")
