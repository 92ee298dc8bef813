"""CDNA3 and CDNA4. Tiles reach LDS through registers, or straight from memory where the chip can do that."""

from ...recipe.model import Recipe
from ...targets import Target
from ..arguments import KernelArgument
from ..epilogue.layout import Layout
from ..epilogue.schedule import Schedule
from ..kernel_spec import InfeasiblePlanError
from ..plan import Plan
from .common.feeds import VECTOR_BYTES, Feed, dealt, powers, refuse_pretiled
from .common.fragments import FragmentFamily, Instruction, Tile
from .common.product import Abilities, Product

_BUFFER_RANGE = 2**31 - 2**16  # of the offsets of a buffer instruction, less room for a row of a tile
_WAVE_BYTES = 64 * VECTOR_BYTES
_PADDING_BYTES = 32  # after what each wave writes


def _is_cdna4(target: Target) -> bool:
    return target.version >= 4


class _Mfma(FragmentFamily):
    skeleton = "mfma"
    abilities = Abilities(fp8_depth=128, mx=True, mixed_mx=True)
    tuning_tiles = (Tile(256, 256, 128, 8, 2),)
    flops_per_ns = 4000

    def tiles(self, target: Target) -> list[list[Tile]]:
        return [
            [Tile(128, 256, 128, 8, 3), Tile(128, 128, 128, 4, 2)],
            [Tile(32, 64, 256, 4, 3), Tile(64, 128, 128, 4, 3), Tile(64, 256, 128, 4, 2)],
        ]

    def instruction(self, product: Product, target: Target) -> Instruction:
        if product.bits <= 8 and product.a.kind == "float":
            pattern = r"v_mfma_scale\w*_f8f6f4" if product.scaling == "native" else r"v_mfma\w*_f8f6f4"
            return Instruction(pattern, depth=128, k_width=16, fragment=128)
        # A lane reads 16 bytes at a time, which on CDNA3 serves two instructions.
        k_width = 8 * VECTOR_BYTES // product.bits
        return Instruction("v_mfma", k_width * (4 if _is_cdna4(target) else 2), k_width, 4 * k_width)

    def copy_patterns(self, target: Target, schedule: Schedule) -> list[str]:
        return [r"buffer_load_dwordx4 .* lds" if _is_cdna4(target) else "buffer_load_dwordx4"]

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        refuse_pretiled(recipe, target)

    def copy_layout(self, feed: Feed, plan: Plan) -> Layout:
        rows, cols = feed.shape
        threads, across = 64 * plan.warps, powers(feed.vector, cols)
        if _is_cdna4(plan.target):
            if rows * feed.row_bytes < _WAVE_BYTES:
                raise InfeasiblePlanError("a wave copies more than its tile holds")
            # A wave writes one run of LDS. Its rows are far apart, so the padding after it parts neighbouring rows.
            down = powers(1, min(rows, 128))
            far = len(down) - min(len(down), 6 - len(across))
            return dealt(feed.shape, threads, across, [*down[far:], *down[:far], *powers(128, max(rows, 128))])
        if feed.k_major:
            return super().copy_layout(feed, plan)
        # CDNA3 cannot transpose as it reads LDS. So a lane takes adjacent elements of K, and transposes as it writes.
        deep = max(1, min(feed.vector, rows * cols // (threads * feed.vector)))
        return dealt(feed.shape, threads, across, powers(deep, rows))

    def ring_bytes(self, feed: Feed, plan: Plan) -> int:
        if _is_cdna4(plan.target):
            return plan.stages * (feed.bytes + feed.bytes // _WAVE_BYTES * _PADDING_BYTES)
        if plan.stages > 2:
            raise InfeasiblePlanError("it has two stages: one in LDS, and one in registers")
        return feed.bytes

    def views(self, feed: Feed) -> list[KernelArgument]:
        """A gathered row may lie anywhere, so it is reached by a whole address and not by a buffer instruction."""
        return feed.pointers(0 if feed.gathered else _BUFFER_RANGE // feed.shape[0])


_FAMILY = _Mfma()
roles, shapes, fit, kernel_spec = _FAMILY.roles, _FAMILY.shapes, _FAMILY.fit, _FAMILY.kernel_spec
