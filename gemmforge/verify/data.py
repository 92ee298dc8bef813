"""Arguments to check a kernel with. Except with i8 operands, they keep the product near 1 at every K."""

import math
import random
from typing import Any, Literal, get_args

import torch
from torch import Tensor

from ..dtypes import E2M1, E8M0, F32, I8, U4, U8, Dtype
from ..epilogue.ir import Input
from ..oracle.formats import encode
from ..oracle.operands import Side, operand_of, store_matrix
from ..recipe.model import Recipe, Size
from ..recipe.signature import signature_of, sizes_of
from ..recipe.widths import completed
from ..runtime.integers import ceil_div
from ..runtime.shapes import WHOLE, Argument
from ..runtime.swizzle import swizzle
from .roles import ANY_LENGTH, index_ranges, positive_inputs, seed_inputs

# integers: small multiples of a power of two, so that the product is exact
# identity: column n of the product is column n % K of a random `a`, which isolates the epilogue
# random:   normal data
# extremes: integers, but for a row of zeros, a large row and one NaN in `a`
Layer = Literal["integers", "identity", "random", "extremes"]

SPARE_ROWS = 5  # of an output, beyond M, that an uneven `scatter` may name


def make_arguments(
    recipe: Recipe,
    size: Size,
    device: torch.device | str,
    seed: int = 0,
    layer: Layer = "random",
    uneven: bool = False,
    product: float | None = None,
) -> dict[str, Any]:
    """Dense arguments by name, in the signature's order.

    Experts get equal shares, unless `uneven`: then one is empty, the last rows belong to none, and some rows
    are gathered from or scattered to places out of range. With `product`, operands and inputs have one sign, and the
    product lies near that value.
    """
    maker = _Maker(recipe, completed(recipe, size), torch.device(device), seed, layer, uneven, product)
    signature = signature_of(recipe)
    made: dict[str, Any] = maker.operand("a", "a")
    for name in recipe.tensors("b"):
        made |= maker.operand("b", name)
    for side in get_args(Side):
        for name, depth in zip(recipe.further(side), maker.size.further, strict=True):
            made |= maker.operand(side, name, depth)
    made |= maker.routing()
    for source, argument in zip(recipe.inputs, signature.arguments[len(signature.operands) :], strict=False):
        made[source.name] = maker.input(source, argument)
    return {argument.name: made[argument.name] for argument in signature.arguments}


def _swizzled_among_nan(scales: Tensor) -> Tensor:
    """No kernel may rely on the padding. The byte 255 is NaN in both formats."""
    return (~swizzle(~scales.view(torch.uint8))).view(scales.dtype)


class _Maker:
    def __init__(
        self,
        recipe: Recipe,
        size: Size,
        device: torch.device,
        seed: int,
        layer: Layer,
        uneven: bool,
        product: float | None,
    ) -> None:
        self.product = product
        self.recipe, self.size, self.device, self.layer, self.uneven = recipe, size, device, layer, uneven
        self.generator = torch.Generator(device).manual_seed(seed)
        self.host = random.Random(seed)
        self.exact = layer in ("integers", "extremes")
        self.a_rows = size.m // 32 * 16 + 16 if recipe.gather and uneven else size.m
        self.positive = positive_inputs(recipe.program)
        self.seeds = seed_inputs(recipe.program)
        self.ranges = index_ranges(recipe.program, size.m, recipe.widths(size))

    def operand(self, side: Side, name: str, k: int | None = None) -> dict[str, Tensor]:
        """A further term has its own `k`, and is scaled as the first, so that their sum stays exact."""
        recipe, size = self.recipe, self.size
        operand, _ = operand_of(recipe, side)
        own = recipe.stacks(side)
        lead, rows = (size.e,) * own, self.a_rows if side == "a" else recipe.widths(size).get(name, size.n)
        identity = self.layer == "identity" and side == "b"
        values, deviation = self._unscaled(operand.dtype, (*lead, rows, size.k if k is None else k), identity)
        if self.layer == "extremes" and side == "a":
            self._plant_extremes(values, operand.dtype)

        # Each operand takes half of the factor that keeps the product near 1.
        depth = max(1, size.k // size.e if recipe.problem == "ragged_k" else size.k)
        gain = 2.0 ** -round(math.log2(deviation * (1 if self.layer == "identity" else depth**0.25)))
        if self.product:
            values = values if identity else torch.where(values == 0, 1.0, values.abs())
            values = -values if self.product < 0 and side == "a" else values
            terms = 1 if self.layer == "identity" else depth
            gain = 2.0 ** -round(math.log2(deviation * (terms / abs(self.product)) ** 0.5))
        if operand.zero_point and (identity or self.product):
            values = (values + operand.zero_point).clamp_max(operand.dtype.highest)
        if operand.scale is None:
            return {name: store_matrix(recipe, side, values if operand.dtype in (I8, U4, E2M1) else values * gain)}
        sides = zip((rows, size.k), operand.scale.block, strict=True)
        blocks = (*lead, *(1 if block == WHOLE else ceil_div(length, block) for length, block in sides))
        factors = self._uniform(blocks, 0.5, 1.5) if self.layer == "random" else self._whole(blocks, 1, 2) / 2
        made = {name: store_matrix(recipe, side, values), f"{name}_scale": encode(factors * gain, operand.scale.dtype)}
        if operand.zero:
            zeros = self._uniform(blocks, 6, 9) if self.layer == "random" else self._whole(blocks, 6, 9)
            made[f"{name}_zero"] = encode(zeros * (not identity and not self.product), operand.scale.dtype)
        if operand.scale.swizzled:
            made |= {key: _swizzled_among_nan(made[key]) for key in made if key != name}
        return made

    def input(self, source: Input, argument: Argument) -> Tensor | float:
        if source.integer:
            if source.name in self.seeds:
                return self.host.getrandbits(64) - 2**63
            return (
                self.host.randrange(self.ranges[source.name]) if source.name in self.ranges else self.host.randint(1, 8)
            )
        if source.dtype is None:
            return self.host.choice((0.5, 0.75, 1.25, 1.5)) if self.exact else self.host.uniform(0.5, 1.5)
        sizes = sizes_of(self.recipe, self.size)
        shape = tuple(ANY_LENGTH if dim.axis == "any" else dim.length(sizes) for dim in argument.dims)
        listed = source.name in self.recipe.row_lists
        values = self._row_list(source, shape) if listed else self._input_values(source.name, source.dtype, shape)
        if source.column_major:
            return encode(values.mT.contiguous(), source.dtype).mT
        return encode(values, source.dtype)

    def routing(self) -> dict[str, Tensor]:
        recipe, m = self.recipe, self.size.m
        made = {}
        if recipe.problem in ("ragged_m", "ragged_k"):
            ends, unit = self._ends(m if recipe.problem == "ragged_m" else self.size.k), recipe.offset_unit
            ends = [end // unit * unit for end in ends]
            made["offsets"] = torch.tensor(ends, dtype=torch.int32, device=self.device)
        width = self.host.choice((torch.int32, torch.int64)) if self.uneven else torch.int32
        if recipe.gather:
            made["gather"] = self._indices((m,), self.a_rows, self.uneven).to(width)
        if recipe.scatter:
            made["scatter"] = self._destinations().to(width)
        return made

    def _destinations(self) -> Tensor:
        # Two indices below the output's rows and two above. `integers` has none: that may take another path.
        strays = self.uneven and self.layer != "integers"
        count = self.size.m + SPARE_ROWS * self.uneven + 4 * strays
        return torch.randperm(count, generator=self.generator, device=self.device)[: self.size.m] - 2 * strays

    def _row_list(self, source: Input, shape: tuple[int, ...]) -> Tensor:
        """No row repeats, even between experts where they share an output."""
        lists = self.size.e if source.per_expert and self.recipe.stacks_outputs else 1
        return torch.stack([self._destinations() for _ in range(lists)]).expand(1, *shape)[0].contiguous()

    def _unscaled(self, dtype: Dtype, shape: tuple[int, ...], identity: bool) -> tuple[Tensor, float]:
        """An operand's elements, and roughly their standard deviation."""
        if identity:
            rows, depth = (torch.arange(length, device=self.device) for length in shape[-2:])
            return (rows[:, None] % max(1, shape[-1]) == depth).double().expand(shape), 1
        if dtype in (I8, U4):
            return self._whole(shape, int(dtype.lowest), int(dtype.highest)), (dtype.highest - dtype.lowest) / 3.5
        if not self.exact:
            deviation = 2 if dtype == E2M1 else 1
            return self._normal(shape) * deviation, deviation
        # The largest values that keep the product exact, so that an accumulator with too few bits shows.
        roomy = self.recipe.a.dtype.bits >= 16 and self.recipe.acc == F32 and dtype.bits >= 16
        most = 7 if roomy else 2 if self.size.k <= 2048 else 1
        return self._whole(shape, -most, most), most * 0.6

    def _plant_extremes(self, a: Tensor, dtype: Dtype) -> None:
        if a.shape[-2] < 4 or not a.shape[-1]:
            return
        a[..., 0, :] = 0
        a[..., 1, :] *= 32
        if dtype.kind == "float" and dtype != E2M1:
            a[..., -2, -1].fill_(math.nan)

    def _input_values(self, name: str, dtype: Dtype, shape: tuple[int, ...]) -> Tensor:
        positive = name in self.positive or dtype == E8M0 or bool(self.product)
        gain = min(1.0, abs(self.product or 1.0))
        if dtype.kind == "bool":
            return self._uniform(shape, 0, 1) < 0.5
        if name in self.seeds:
            return torch.randint(-(2**62), 2**62, shape, generator=self.generator, device=self.device)
        if name in self.ranges:
            return self._indices(shape, self.ranges[name], strays=True)
        if dtype == U8:
            return self._whole(shape, int(positive), 255)
        if dtype.kind == "int":
            return self._whole(shape, 1 if positive else -8, 8)
        if self.exact:
            return self._whole(shape, 2 if positive else -7, 7) / 4 * gain
        return self._uniform(shape, 0.5, 1.5) * gain if positive else self._normal(shape)

    def _indices(self, shape: tuple[int, ...], length: int, strays: bool) -> Tensor:
        inside = self._whole(shape, 0, max(0, length - 1))
        if not strays:
            return inside.long()
        draw = self._uniform(shape, 0, 1)
        beyond = self._whole(shape, 0, 2)
        return torch.where(draw < 0.05, -1 - beyond, torch.where(draw > 0.95, length + beyond, inside)).long()

    def _ends(self, length: int) -> list[int]:
        experts = self.size.e
        if not self.uneven:
            return [length * (expert + 1) // experts for expert in range(experts)]
        last = length - min(3, length // 8)
        ends = [*sorted(self.host.randint(0, last) for _ in range(experts - 1)), last]
        if experts > 2:
            empty = self.host.randrange(experts - 1)
            ends[empty] = ends[empty - 1] if empty else 0
        return ends

    def _normal(self, shape: tuple[int, ...]) -> Tensor:
        return torch.randn(shape, generator=self.generator, device=self.device).double()

    def _uniform(self, shape: tuple[int, ...], low: float, high: float) -> Tensor:
        return torch.rand(shape, generator=self.generator, device=self.device).double() * (high - low) + low

    def _whole(self, shape: tuple[int, ...], low: int, high: int) -> Tensor:
        return torch.randint(low, high + 1, shape, generator=self.generator, device=self.device).double()
