"""gfx1250: the tensor data mover (TDM) fills a ring of stages and stores the outputs, and every warp multiplies."""

from contextlib import suppress
from dataclasses import replace

from ...recipe.model import Recipe
from ...targets import Target
from ..arguments import EpilogueArguments, KernelArgument, pointed
from ..epilogue.layout import Axis, Layout
from ..epilogue.lower import TileProgram
from ..epilogue.schedule import Schedule
from ..kernel_spec import InfeasiblePlanError, scheduled
from ..plan import Plan
from .common.feeds import Feed, refuse_pretiled
from .common.fragments import Facts, FragmentFamily, Instruction, Tile
from .common.product import Abilities, Product

_TILE_SPAN = 2**31 - 1  # Triton hands TDM a stride in 32 bits, and has also found each warp's rows of a tile in 32
_PADDING_BYTES = 32  # at most, after each row in LDS
# For 4 warps Triton picks LLVM's `coexec` scheduler, which takes minutes over a long run of straight code.
_MOST_UNROLLED_ON_4_WARPS = 4000


class _Wmma(FragmentFamily):
    skeleton = "wmma"
    abilities = Abilities(fp8_depth=128, mx=True, mixed_mx=True, nvfp4=True)
    most_sums = 256
    tuning_tiles = (Tile(256, 256, 128, 8, 3),)
    flops_per_ns = 8000

    def tiles(self, target: Target) -> list[list[Tile]]:
        return [
            [Tile(128, 256, 128, 8, 4), Tile(128, 128, 128, 4, 4)],
            [Tile(32, 64, 256, 4, 4), Tile(64, 128, 256, 4, 3), Tile(64, 256, 128, 4, 3)],
        ]

    def instruction(self, product: Product, target: Target) -> Instruction:
        if product.scaling == "native":
            return Instruction("v_wmma_scale", depth=128, k_width=16, fragment=128)
        depth = 32 if product.bits == 16 else 64 if product.a.kind == "int" else 128
        return Instruction("v_wmma", depth, k_width=8, fragment=depth)

    def copy_patterns(self, target: Target, schedule: Schedule) -> list[str]:
        return ["tensor_load_to_lds", *["tensor_store_from_lds"] * bool(schedule.staged_stores)]

    def check_recipe(self, recipe: Recipe, target: Target) -> None:
        refuse_pretiled(recipe, target)

    def fit(self, recipe: Recipe, shape: Plan) -> Plan:
        plan = super().fit(recipe, shape)
        if plan.warps == 4 and self.kernel_spec(recipe, plan).unrolled_instructions > _MOST_UNROLLED_ON_4_WARPS:
            with suppress(InfeasiblePlanError):
                return super().fit(recipe, replace(shape, warps=8))
        return plan

    def ring_bytes(self, feed: Feed, plan: Plan) -> int:
        return plan.stages * (feed.bytes + feed.parts * feed.shape[0] * _PADDING_BYTES)

    def views(self, feed: Feed) -> list[KernelArgument]:
        return feed.pointers(_TILE_SPAN // (1 if feed.gathered else feed.shape[0]))

    def schedule(self, program: TileProgram, plan: Plan, facts: Facts) -> Schedule:
        """The instruction's own layout: 16 lanes down the rows, each with 8 adjacent columns. Warps go across first."""
        down, across = (count.bit_length() - 1 for count in facts.warps)
        rows = {bit: 1 << bit for bit in range(4)} | {5 + across + i: 16 << i for i in range(down)}
        cols = {4: 8} | {5 + i: 16 << i for i in range(across)}
        return scheduled(program, Layout(Axis.of(plan.tile_m, rows), Axis.of(plan.subtile_n, cols)), 32, stores=True)

    def epilogue(self, recipe: Recipe, schedule: Schedule) -> EpilogueArguments:
        """The kernel makes its own descriptors, so staged outputs come as pointers and not as tensor maps."""
        epilogue = super().epilogue(recipe, schedule)
        for tensor, argument in epilogue.maps.items():
            assert argument.view
            view = replace(argument.view, widest_stride=_TILE_SPAN // argument.parameters[0].block[-2])
            epilogue.maps[tensor] = pointed(view, argument.storage, argument.item_bytes, tensor.rank)
            epilogue.pointers.pop(tensor, None)  # the same view serves the rows that threads store
        return epilogue


_FAMILY = _Wmma()
roles, shapes, fit, kernel_spec = _FAMILY.roles, _FAMILY.shapes, _FAMILY.fit, _FAMILY.kernel_spec
