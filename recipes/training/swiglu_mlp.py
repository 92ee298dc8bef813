from torch import Tensor

from .. import swiglu_mlp as chain


def swiglu_mlp(x: Tensor, gate_up: Tensor, down: Tensor) -> Tensor:
    """Llama's MLP, with gradients. gate_up is `cat([gate_weight, up_weight])`.

    x is [..., K], gate_up [2*H, K], down [N, H] and the result [..., N], all bfloat16.
    """
    return chain(x, gate_up, down)
