"""The reference, with its values disturbed by a little more than a kernel's f32 arithmetic would.

Near a kink, a right kernel may fall on the other side than the reference, and its gradient then differs by a whole
term. The disturbed reference finds those terms.
"""

import torch
from torch import Tensor

from ..epilogue.ops import POINTWISE
from ..oracle.gradients import Tracked, WithGradients

_OF_PRODUCT, _OF_OPERATION, _OF_FAST_MATH = 2**-18, 2**-21, 2**-10
_ROUNDED = ("add", "sub", "mul")  # and every operation that only floats have


class Disturbed(WithGradients):
    """The same seed with the other sign disturbs each value the other way."""

    def __init__(self, seed: int, sign: int, fast_math: bool) -> None:
        self._seed, self._sign, self._fast_math = seed, sign, fast_math

    def product(self, acc: Tensor) -> Tracked:
        typical = acc.detach().square().mean().sqrt().nan_to_num(0.0, 0.0) * (acc != 0)
        return self.given(acc + self._noise(acc) * _OF_PRODUCT * typical)

    def pointwise(self, op: str, *values: Tracked) -> Tracked:
        result, definition = super().pointwise(op, *values), POINTWISE[op]
        if not result.value.is_floating_point() or not (op in _ROUNDED or definition.rule == "float"):
            return result
        is_rough = definition.accuracy_for(self._fast_math) != definition.accuracy
        return self._scaled(result, _OF_FAST_MATH if is_rough else _OF_OPERATION)

    def reduce(self, op: str, x: Tracked, size: int) -> Tracked:
        result = super().reduce(op, x, size)
        return (
            result if op in ("amax", "amin") or not x.value.is_floating_point() else self._scaled(result, _OF_OPERATION)
        )

    def _scaled(self, x: Tracked, share: float) -> Tracked:
        return self.given(x.real * (1 + share * self._noise(x.value)))

    def _noise(self, like: Tensor) -> Tensor:
        self._seed += 1
        generator = torch.Generator(like.device).manual_seed(self._seed)
        uniform = 2 * torch.rand(like.shape, generator=generator, device=like.device, dtype=torch.float64) - 1
        return self._sign * (uniform + uniform.sign())  # never near 0, which would miss a kink
