"""The choices that make one binary. None of them changes what a recipe means."""

from dataclasses import dataclass

from ..targets import Backend, Target


@dataclass(frozen=True)
class Plan:
    """Apart from the target, its fields are plain values, which tuning tables store by name."""

    target: Target
    backend: Backend
    tile_m: int
    tile_n: int
    tile_k: int
    stages: int  # depth of the operand ring
    warps: int  # in a team: the warps that share one tile
    teams: int = 1  # two take turns, so that one's epilogue hides behind the other's MMAs
    swap: bool = False  # compute the transposed product, so that `b` fills the instruction's wide side
    cluster_m: int = 1
    cluster_n: int = 1
    split_k: bool = False  # a launch may share one tile's K among the blocks of a cluster
    slice_n: int = 64  # accumulator columns that the epilogue handles at a time
    slice_m: int = 0  # with `swap`, the rows that it handles at a time instead; 0 is all
    buffers: int = 2  # slices of output in flight
    prefetch: int = 2  # slices of full-size input in flight
    band: int = 8  # tile rows that the scheduler walks together, to share operands in L2
    may_spill: bool = False  # a last resort, for epilogues that no tile can keep in registers

    @property
    def slice_rows(self) -> int:
        return self.slice_m or self.tile_m

    @property
    def mma_sides(self) -> tuple[int, int]:
        """The tile as the instruction sees it."""
        return (self.tile_n, self.tile_m) if self.swap else (self.tile_m, self.tile_n)

    def slices(self, parts: int) -> int:
        return self.tile_m // self.slice_rows * (self.tile_n // parts // self.slice_n)

    @property
    def label(self) -> str:
        """A short name for people and files. Plans that differ in a minor field may share it."""
        marks = {
            "pingpong": self.teams > 1,
            "swap": self.swap,
            f"c{self.cluster_m}x{self.cluster_n}": self.cluster_m * self.cluster_n > 1,
            "splitk": self.split_k,
        }
        tile = f"{self.tile_m}x{self.tile_n}x{self.tile_k}_s{self.stages}"
        return "_".join([tile, *(mark for mark, present in marks.items() if present)])
