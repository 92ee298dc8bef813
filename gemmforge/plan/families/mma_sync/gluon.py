"""mma.sync in Gluon."""

from dataclasses import replace

from ....recipe.model import Recipe
from ....targets import Target
from ...epilogue.schedule import Schedule
from ...mainloop.kinds import MmaChoice, choose_mma
from ...plan import Plan
from ..fragments import FragmentPlanner, MmaInstruction, TileShape
from .common import RATES, mma_pattern

_TWO_CTAS_OF_4_STAGES = 130 * 1024  # bytes of shared memory


class MmaSyncGluon(FragmentPlanner):
    rates = RATES
    mma_n = 8
    tuning_tiles = (TileShape(64, 64, 128, 4, 5), TileShape(32, 32, 256, 4, 5))

    def template(self, target: Target) -> str:
        return "gluon/mma_sync/kernel.py.j2"

    def tiles(self, target: Target) -> list[list[TileShape]]:
        """Two CTAs of the first tile share an SM, so that one's epilogue overlaps the other's mainloop."""
        stages = 4 if target.shared_bytes >= _TWO_CTAS_OF_4_STAGES else 3
        return [
            [TileShape(128, 128, 64, 4, stages), TileShape(128, 128, 128, 8, 3), TileShape(128, 256, 64, 8, 4)],
            [TileShape(32, 64, 256, 4, 4), TileShape(64, 128, 128, 4, 3), TileShape(64, 256, 64, 8, 4)],
        ]

    def default_shapes(self, recipe: Recipe, target: Target) -> list[list[Plan]]:
        """A step's scales may push the accumulator out of registers. A step of half the length has half as many."""
        large, small = super().default_shapes(recipe, target)
        if choose_mma(recipe, target, "gluon").kind != "direct":
            square = large[1]
            large.append(replace(square, tile_k=square.tile_k // 2, stages=4))
        return [large, small]

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        """It serves pre-tiled operands, whose orders were made for it."""

    def instruction(self, mma: MmaChoice, target: Target) -> MmaInstruction:
        if mma.bits == 8:
            return MmaInstruction(mma_pattern(mma), k=32, k_width=4, fragment_k=32)
        if mma.bits == 32:
            return MmaInstruction(r"HMMA\S*\.TF32", k=8, k_width=1, fragment_k=8)
        # A lane takes twice as many elements of a quantised operand, so that its loads stay whole words.
        k_width = 4 if mma.converted else 2
        return MmaInstruction(mma_pattern(mma), k=16, k_width=k_width, fragment_k=8 * k_width)

    def copy_patterns(self, target: Target, schedule: Schedule) -> list[str]:
        return [r"LDGSTS\S*\.128"]
