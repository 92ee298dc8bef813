"""What each operation of the IR means, on float64, int64 and bool tensors."""

import math
from collections.abc import Callable, Sequence

import torch
from torch import Tensor


def _floordiv(x: Tensor, y: Tensor) -> Tensor:
    # Dividing the lowest integer by -1 traps on a CPU.
    quotient = torch.div(x, torch.where((y == 0) | (y == -1), 1, y), rounding_mode="floor")
    return torch.where(y == 0, 0, torch.where(y == -1, -quotient, quotient))


def _mod(x: Tensor, y: Tensor) -> Tensor:
    return torch.remainder(x, torch.where((y == 0) | (y == -1), 1, y))


def _shift_left(x: Tensor, y: Tensor) -> Tensor:
    return torch.where((y >= 0) & (y < 64), x << y.clamp(0, 63), 0)


def philox_words(counter: Sequence[Tensor], key: Sequence[Tensor]) -> list[Tensor]:
    """Philox4x32-10, of Salmon and others (2011). Each int64 holds one unsigned word."""
    words, (low_key, high_key) = list(counter), key
    for _ in range(10):
        first, second = words[0] * 0xD2511F53, words[2] * 0xCD9E8D57
        words = [second >> 32 ^ words[1] ^ low_key, second, first >> 32 ^ words[3] ^ high_key, first]
        words = [word & _WORD for word in words]
        low_key, high_key = low_key + 0x9E3779B9, high_key + 0xBB67AE85
    return words


def _philox(seed: Tensor, batch: Tensor, row: Tensor, column: Tensor) -> Tensor:
    words = philox_words([column // 4, row, batch, torch.zeros_like(batch)], [seed & _WORD, seed >> 32 & _WORD])
    chosen = sum(word * (column % 4 == place) for place, word in enumerate(words))
    return (torch.as_tensor(chosen) >> 8).double() / 2**24


_WORD = 2**32 - 1
_AS_IN_TORCH = (
    "add sub mul div pow neg abs maximum minimum lt le gt ge eq ne where "
    "exp exp2 log log2 log1p sqrt rsqrt sin cos tanh erf floor ceil round sigmoid "
    "bitwise_and bitwise_or bitwise_xor bitwise_not"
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
    "shift_left": _shift_left,
    "shift_right": lambda x, y: x >> torch.where((y >= 0) & (y < 64), y, 63),
    "philox": _philox,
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
    return x.unflatten(-1, (x.shape[-1] // size, size))


def group_lengths(x: Tensor, size: int) -> Tensor:
    """How many elements each group along the last dimension has."""
    length = x.shape[-1]
    return (length - torch.arange(0, length, size, dtype=torch.float64, device=x.device)).clamp(max=size)


def reduce(op: str, x: Tensor, size: int) -> Tensor:
    """Over groups along the last dimension."""
    if op == "mean":
        return reduce("sum", x, size) / group_lengths(x, size)
    return getattr(torch, op)(in_groups(x, size, _neutral(op, x)), dim=-1)


def total_of_nothing(op: str, empty: Tensor) -> Tensor:
    """Of [..., 0], as [..., 1]: the reduction's identity. A mean is NaN, and a position the largest integer."""
    if op in ("argmax", "argmin"):
        op, empty = "amin", empty.long()
    if op == "mean":
        return total_of_nothing("sum", empty) / 0
    return getattr(torch, op)(empty.new_full((*empty.shape[:-1], 1), _neutral(op, empty)), dim=-1, keepdim=True)


def _neutral(op: str, like: Tensor) -> float:
    lowest, highest = (-math.inf, math.inf) if like.is_floating_point() else (-(2**63), 2**63 - 1)
    return {"sum": 0, "prod": 1, "amax": lowest, "amin": highest, "logsumexp": lowest}[op]
