from torch import Tensor

from .. import swiglu_layer


def swiglu(x: Tensor, gate_up: Tensor) -> Tensor:
    """`F.silu(gate) * up` of the two halves of `F.linear(x, gate_up)`, with gradients.

    x is [..., K], gate_up [2*H, K] and the result [..., H], all bfloat16.
    """
    return swiglu_layer(x, gate_up)
