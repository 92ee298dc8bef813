"""Calls a function on the local shards of DTensors.

Along each dimension of the mesh, the first argument that is sharded in a way that the function allows decides. The
others are redistributed to match it. So an epilogue always sees whole sums.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from .shapes import Argument
from .sharding import Division

# For one dimension of the mesh: what it divides, and which of the leading dimensions stands for a declared first one.
_Choice = tuple[Division, int] | None


def has_dtensor(values: Sequence[Any]) -> bool:
    """Without importing `torch.distributed.tensor`, which takes a second."""
    return any([type(value).__name__ == "DTensor" for value in values])


def on_shards(
    name: str,
    arguments: Sequence[Argument],
    divisions: Sequence[Division],
    run: Callable[[tuple[Any, ...]], Any],
    values: Sequence[Any],
) -> Any:
    from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

    tensors: list[tuple[int, Any]] = [(at, value) for at, value in enumerate(values) if isinstance(value, torch.Tensor)]
    mesh = next(value.device_mesh for value in values if isinstance(value, DTensor))
    for at, tensor in tensors:
        if not isinstance(tensor, DTensor) or tensor.device_mesh != mesh:
            raise TypeError(f"{name}: `{arguments[at].name}` must be a DTensor on the same mesh as the other tensors")

    chosen: list[_Choice] = []
    for axis in range(mesh.ndim):
        chosen.append(_choose(arguments, divisions, tensors, axis, chosen))

    local = list(values)
    for at, tensor in tensors:
        dims = [_dim(each, at, tensor) for each in chosen]
        placements = [Replicate() if dim < 0 else Shard(dim) for dim in dims]
        # Where ranks do different work on the same tensor, each has only its own share of the gradient.
        gradients = [
            Partial() if each and dim < 0 else own for each, dim, own in zip(chosen, dims, placements, strict=True)
        ]
        local[at] = tensor.redistribute(mesh, placements).to_local(grad_placements=gradients)
    results = run(tuple(local))

    def distributed(result: torch.Tensor, at: int) -> torch.Tensor:
        placements: list[Any] = []
        for each in chosen:
            if each is None:
                placements.append(Replicate())
            elif (dim := each[0].results[at]) < 0:
                placements.append(Partial())
            else:
                placements.append(Shard(result.dim() - 1 if dim else each[1]))
        return DTensor.from_local(result, mesh, placements, run_check=False)

    if isinstance(results, torch.Tensor):
        return distributed(results, 0)
    return tuple([distributed(result, at) for at, result in enumerate(results)])


def _choose(
    arguments: Sequence[Argument],
    divisions: Sequence[Division],
    tensors: Sequence[tuple[int, Any]],
    axis: int,
    earlier: Sequence[_Choice],
) -> _Choice:
    for at, tensor in tensors:
        if not (placement := tensor.placements[axis]).is_shard():
            continue
        first = placement.dim <= tensor.dim() - len(arguments[at].dims)
        for division in divisions:
            if division.arguments[at] != (0 if first else 1):
                continue
            choice = (division, placement.dim if first else 0)
            ranks = tensor.device_mesh.size(axis)
            for other, each in enumerate(earlier):
                ranks *= tensor.device_mesh.size(other) if each == choice else 1
            dims = [(own, _dim(choice, place, own), division.units[place]) for place, own in tensors]
            if all([dim < 0 or own.shape[dim] % (ranks * unit) == 0 for own, dim, unit in dims]):
                return choice
    return None


def _dim(choice: _Choice, at: int, tensor: torch.Tensor) -> int:
    if choice is None or choice[0].arguments[at] < 0:
        return -1
    return tensor.dim() - 1 if choice[0].arguments[at] else choice[1]
