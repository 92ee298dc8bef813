from torch import Tensor

from .. import prenorm_mlp as chain


def prenorm_mlp(x: Tensor, norm_weight: Tensor, gate: Tensor, up: Tensor, down: Tensor, eps: float = 1e-6) -> Tensor:
    """Llama's whole MLP block, `x + mlp(rms_norm(x))`, with gradients.

    x and the result are [..., K], norm_weight [K], gate and up [H, K], and down [K, H], all bfloat16.
    """
    return chain(x, norm_weight, gate, up, down, eps)
