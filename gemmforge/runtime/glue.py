"""What a graph does between its kernels, in PyTorch. None of it multiplies matrices, or waits for the GPU."""

import torch
import torch.nn.functional as F
from torch import Tensor

_SMALL_TABLE = 256  # entries, for which a masked sum takes fewer launches than a sort


def length(x: Tensor, dim: int) -> int:
    return x.shape[dim]


def without_depth(like: Tensor, dim: int, dtype: str) -> Tensor:
    """An operand [..., rows, 0], for a kernel that only runs its epilogue. `dim` is the K of `like`."""
    return like.new_empty(*(like if dim == -1 else like.mT).shape[:-1], 0, dtype=getattr(torch, dtype))


def empty_operand(like: Tensor, count: int, dtype: str) -> Tensor:
    return like.new_empty(count, 0, dtype=getattr(torch, dtype))


def rows(x: Tensor) -> Tensor:
    """With its leading dimensions as one."""
    return x.unsqueeze(0) if x.dim() == 1 else x.flatten(0, -2)


def transposed(x: Tensor) -> Tensor:
    return x.mT.contiguous()


def long(x: Tensor) -> Tensor:
    return x.long()


def add(x: Tensor, y: Tensor) -> Tensor:
    return (_wide(x) + _wide(y)).to(x.dtype)


def concatenated(*parts: Tensor) -> Tensor:
    return torch.cat(parts, -1)


def summed_like(x: Tensor, like: Tensor) -> Tensor:
    """Sums over the leading dimensions along which `like` was broadcast, and takes its dtype."""
    return x.sum_to_size(like.shape).to(like.dtype)


def same_batches(operand: Tensor, *others: Tensor) -> None:
    if (batches := torch.broadcast_shapes(*(other.shape[:-2] for other in others))) != operand.shape[:-2]:
        raise ValueError(
            f"a step's result with the batch dimensions {list(operand.shape[:-2])} is broadcast to {list(batches)}, "
            "which the chain's gradients do not allow. Expand the chain's arguments first"
        )


def experts_of(x: Tensor, offsets: Tensor) -> Tensor:
    """The expert that owns each row of `x`, or E for none."""
    positions = torch.arange(x.shape[0], dtype=offsets.dtype, device=x.device)
    return torch.searchsorted(offsets.cummax(0).values, positions, right=True)


def owned(x: Tensor, offsets: Tensor, fill: int) -> Tensor:
    """Fills the rows that no expert owns, which kernels leave unwritten."""
    return _filled(x, experts_of(x, offsets) == offsets.shape[0], fill)


def take_rows(x: Tensor, index: Tensor) -> Tensor:
    """An index out of range gives zeros."""
    if x.shape[0] == 0:
        return x.new_zeros(index.shape[0], *x.shape[1:])
    inside = index.clamp(0, x.shape[0] - 1)
    return _filled(_wide(x).index_select(0, inside), inside != index, 0).to(x.dtype)


def sum_rows(x: Tensor, index: Tensor, count: int) -> Tensor:
    """Adds row i to the result's row index[i], if it has one. Unlike atomics, sorting gives the same bits each time."""
    flat = x.unsqueeze(1) if x.dim() == 1 else x.flatten(1)
    if flat.numel() == 0:
        return x.new_zeros(count, *x.shape[1:])
    targets, order = torch.where((index < 0) | (index >= count), count, index).long().sort(stable=True)
    starts = torch.searchsorted(targets, torch.arange(count + 1, device=x.device))
    return F.embedding_bag(order, flat.contiguous(), starts, mode="sum")[:count].view(count, *x.shape[1:])


def by_expert(x: Tensor, offsets: Tensor, keeps_rows: bool) -> Tensor:
    """Each expert's sum of its rows. Or if it `keeps_rows`, all rows for each, with zeros for those of the others."""
    experts, count = experts_of(x, offsets), offsets.shape[0]
    if not keeps_rows:
        return sum_rows(x, experts, count)
    places = experts * x.shape[0] + torch.arange(x.shape[0], device=x.device)
    return sum_rows(x, places, count * x.shape[0]).view(count, *x.shape)


def into_table(x: Tensor, table: Tensor, has_columns: bool, *indices: Tensor | int) -> Tensor:
    """A table's gradient, from that of each column that reads it. An index is a number, or [1, columns]."""
    lengths = table.shape[table.dim() - len(indices) :]
    x = x if has_columns else x.unsqueeze(-1)
    place, count = x.new_zeros(x.shape[-1], dtype=torch.int64), 1
    inside = place == 0
    for index, each in zip(indices, lengths, strict=True):
        index = index[0, : x.shape[-1]] if isinstance(index, Tensor) else index
        place, count = place * each + index, count * each
        inside = inside & (index >= 0) & (index < each)
    if table.dim() == len(indices) and count <= _SMALL_TABLE:
        reads = inside & (place == torch.arange(count, device=x.device).unsqueeze(1))
        return torch.where(reads, x.sum_to_size(x.shape[-1:]), 0).sum(1).view(table.shape).to(table.dtype)
    by_column = rows(x if table.dim() > len(indices) else x.sum_to_size(x.shape[-1:])).mT
    return sum_rows(by_column, torch.where(inside, place, -1), count).mT.reshape(table.shape).to(table.dtype)


def _filled(x: Tensor, which: Tensor, fill: int) -> Tensor:
    return _wide(x).masked_fill(which.view(which.shape[0], *[1] * (x.dim() - 1)), fill).to(x.dtype)


def _wide(x: Tensor) -> Tensor:
    """PyTorch has no arithmetic on 8-bit floats."""
    return x.float() if x.is_floating_point() and x.element_size() == 1 else x
