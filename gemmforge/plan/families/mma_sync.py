"""Ampere, Ada and consumer Blackwell: cp.async fills a ring of stages, and every warp multiplies from it."""

from dataclasses import replace

from ...recipe.model import Recipe
from ...targets import Backend, Target
from ..epilogue.schedule import Schedule
from ..plan import Plan
from . import cutedsl
from .common.backends import by_backend
from .common.fragments import FragmentFamily, Instruction, Tile
from .common.product import Abilities, Product, product_of

_TWO_DEEP_RINGS = 130 * 1024


class _MmaSync(FragmentFamily):
    skeleton = "mma_sync"
    abilities = Abilities(fp8_depth=32, rough_fp8_sums=True)
    mma_columns = 8
    f16_sums = True
    tuning_tiles = (Tile(64, 64, 128, 4, 5), Tile(32, 32, 256, 4, 5))
    flops_per_ns = 2500

    def tiles(self, target: Target) -> list[list[Tile]]:
        """Two blocks of the first tile share a processor, so that one's epilogue hides behind the other's MMAs."""
        stages = 4 if target.shared_bytes >= _TWO_DEEP_RINGS else 3
        return [
            [Tile(128, 128, 64, 4, stages), Tile(128, 128, 128, 8, 3), Tile(128, 256, 64, 8, 4)],
            [Tile(32, 64, 256, 4, 4), Tile(64, 128, 128, 4, 3), Tile(64, 256, 64, 8, 4)],
        ]

    def roles(self, recipe: Recipe, target: Target, backend: Backend) -> list[list[Plan]]:
        """Where a step's scales crowd the sums out of registers, a step of half the length has fewer of them."""
        large, small = super().roles(recipe, target, backend)
        if product_of(recipe, target, self.abilities).scaling in ("promoted", "widened"):
            square = large[1]
            large.append(replace(square, tile_k=square.tile_k // 2, stages=4))
        return [large, small]

    def instruction(self, product: Product, target: Target) -> Instruction:
        if product.bits == 8:
            return Instruction("IMMA" if product.a.kind == "int" else "[HQ]MMA", depth=32, k_width=4, fragment=32)
        # A lane takes twice as many elements of a narrow operand, so that its loads stay whole words.
        k_width = 4 if product.scaling == "widened" else 2
        return Instruction("HMMA", depth=16, k_width=k_width, fragment=8 * k_width)

    def copy_patterns(self, target: Target, schedule: Schedule) -> list[str]:
        return [r"LDGSTS\S*\.128"]


roles, shapes, fit, kernel_spec = by_backend(gluon=_MmaSync(), cutedsl=cutedsl.mma_sync)
