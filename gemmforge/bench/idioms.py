"""The globals of a printed PyTorch baseline: what it calls where PyTorch has no single operation."""

import torch
import torch.nn.functional as F

from ..runtime.swizzle import swizzle as swizzle

inf = torch.inf


def stretch(x: torch.Tensor, rows: int, cols: int) -> torch.Tensor:
    return x.expand(*x.shape[:-2], rows, cols)


def reduce_partial(x: torch.Tensor, op: str, dim: int, size: int) -> torch.Tensor:
    whole = x.shape[dim] // size * size
    last = getattr(x.narrow(dim, whole, x.shape[dim] - whole), op)(dim, keepdim=True)
    return torch.cat([getattr(x.narrow(dim, 0, whole).unflatten(dim, (whole // size, size)), op)(dim), last], dim)


def look_up(table: torch.Tensor, *indices: torch.Tensor) -> torch.Tensor:
    inside = tuple(indices[dim].long().clamp(0, table.shape[dim] - 1) for dim in range(len(indices)))
    valid = inside[0] == indices[0]
    for dim in range(1, len(indices)):
        valid = valid & (inside[dim] == indices[dim])
    return torch.where(valid, table[inside], table.new_zeros(()))


def to_e8m0(x: torch.Tensor) -> torch.Tensor:
    return (x.float().log2().ceil().clamp(-127, 127) + 127).to(torch.uint8).view(torch.float8_e8m0fnu)


def e2m1_values(x: torch.Tensor) -> torch.Tensor:
    x = x.float().clamp(-6, 6)
    step = torch.where(x.abs() < 2, 0.5, torch.where(x.abs() < 4, 1.0, 2.0))
    return (x / step).round() * step


def to_e2m1(x: torch.Tensor) -> torch.Tensor:
    size = e2m1_values(x).abs()
    return (torch.where(size < 2, 2 * size, torch.where(size < 6, size + 2, 7)) + 8 * (x < 0)).to(torch.uint8)


def pack_nibbles(codes: torch.Tensor) -> torch.Tensor:
    codes = F.pad(codes, (0, 1)) if codes.shape[-1] % 2 else codes
    return codes[..., ::2] | codes[..., 1::2] << 4


def wide(x: torch.Tensor | int) -> torch.Tensor | int:
    return x.long() if isinstance(x, torch.Tensor) else x


def rand(
    seed: torch.Tensor | int,
    batch: torch.Tensor,
    row: torch.Tensor | int,
    column: torch.Tensor | int,
    device: torch.device,
) -> torch.Tensor:
    """PyTorch's own generator, as a user would have it. Its numbers are not the kernel's."""
    shapes = [x.shape for x in (batch, row, column) if isinstance(x, torch.Tensor)]
    return torch.rand(torch.broadcast_shapes(*shapes), device=device)
