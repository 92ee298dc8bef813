"""What each operation of the IR means, on float64, int64 and bool tensors."""

import math
from collections.abc import Callable

import torch
from torch import Tensor


def _floordiv(x: Tensor, y: Tensor) -> Tensor:
    # Dividing the lowest integer by -1 traps on a CPU.
    quotient = torch.div(x, torch.where((y == 0) | (y == -1), 1, y), rounding_mode="floor")
    return torch.where(y == 0, 0, torch.where(y == -1, -quotient, quotient))


def _mod(x: Tensor, y: Tensor) -> Tensor:
    return torch.remainder(x, torch.where((y == 0) | (y == -1), 1, y))


_AS_IN_TORCH = (
    "add sub mul div pow neg abs maximum minimum lt le gt ge eq ne where "
    "exp exp2 log log2 log1p sqrt rsqrt sin cos tanh erf floor ceil round sigmoid"
)

POINTWISE: dict[str, Callable[..., Tensor]] = {
    **{name: getattr(torch, name) for name in _AS_IN_TORCH.split()},
    "relu": lambda x: x.clamp(min=0),
    "silu": lambda x: x * torch.sigmoid(x),
    "softplus": lambda x: x.clamp(min=0) + torch.log1p(torch.exp(-x.abs())),
    "gelu": lambda x: 0.5 * x * (1 + torch.erf(x * math.sqrt(0.5))),
    "gelu_tanh": lambda x: x * torch.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x * x * x)),
    "floordiv": _floordiv,
    "mod": _mod,
    "both": torch.logical_and,
    "either": torch.logical_or,
    "invert": torch.logical_not,
    "to_int": Tensor.long,
    "to_float": Tensor.double,
}


def in_groups(x: Tensor, size: int, padding: float) -> Tensor:
    """[..., L] as [..., ceil(L / size), size]."""
    missing = -x.shape[-1] % size
    if missing:  # `pad` takes its value as a float, which cannot hold the extreme integers
        x = torch.cat((x, x.new_full((*x.shape[:-1], missing), padding)), dim=-1)
    return x.unflatten(-1, (-1, size))


def group_lengths(x: Tensor, size: int) -> Tensor:
    """How many elements each group along the last dimension has."""
    length = x.shape[-1]
    return (length - torch.arange(0, length, size, dtype=torch.float64, device=x.device)).clamp(max=size)


def reduce(op: str, x: Tensor, size: int) -> Tensor:
    """Over groups along the last dimension."""
    if op == "mean":
        return reduce("sum", x, size) / group_lengths(x, size)
    lowest, highest = (-math.inf, math.inf) if x.is_floating_point() else (-(2**63), 2**63 - 1)
    neutral = {"sum": 0, "prod": 1, "amax": lowest, "amin": highest, "logsumexp": lowest}[op]
    return getattr(torch, op)(in_groups(x, size, neutral), dim=-1)
