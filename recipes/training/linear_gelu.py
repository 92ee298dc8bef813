from torch import Tensor

from .. import linear_gelu_layer


def linear_gelu(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
    """`F.gelu(F.linear(x, weight, bias))`, with gradients.

    x is [..., K], weight [N, K], bias [N] and the result [..., N], all bfloat16.
    """
    return linear_gelu_layer(x, weight, bias)
