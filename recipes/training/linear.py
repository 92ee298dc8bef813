from torch import Tensor

from .. import linear_layer


def linear(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.linear`, with gradients. x is [..., K], weight [N, K], bias [N] and the result [..., N], all bfloat16."""
    return linear_layer(x, weight, bias)
