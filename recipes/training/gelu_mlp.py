from torch import Tensor

from .. import gelu_mlp as chain


def gelu_mlp(x: Tensor, up: Tensor, up_bias: Tensor, down: Tensor, down_bias: Tensor) -> Tensor:
    """`F.linear(F.gelu(F.linear(x, up, up_bias)), down, down_bias)`, with gradients.

    x is [..., K], up [H, K], up_bias [H], down [N, H], down_bias [N] and the result [..., N], all bfloat16.
    """
    return chain(x, up, up_bias, down, down_bias)
