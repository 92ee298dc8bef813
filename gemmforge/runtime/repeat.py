"""The fast path: a call whose types, shapes and strides this thread has checked and launched before.

Loops over a call's few tensors would take longer than the launch, so this generates straight-line Python.
The generated code holds only counts and positions, never a name from a recipe.
"""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch

from .device import Relaunch
from .overlap import Footprint, Overlaps
from .views import Region

# Takes the call's tensors and numbers, launches, and gives the outputs that it allocated.
# Gives None, with no launch, if the call needs the general path after all.
Repeat = Callable[[Sequence[torch.Tensor], Sequence[float]], tuple[torch.Tensor, ...] | None]

_REPEAT = """
def make(index, current_device, on_device, run, check_overlap, allocators, movers, alignments, addresses, extents):
    [{allocators}], [{movers}], [{alignments}], [{befores}] = allocators, movers, alignments, addresses
    [{extents}] = extents

    def repeat(tensors, numbers):
        nonlocal {befores}
        if current_device() != index:
            return on_device(repeat, tensors, numbers)
        [{given}] = tensors
        {allocate}
        {addresses} = {read_addresses}
        if {any_moved}:
            if check_overlap:
                check_overlap([{addresses}])
            if {any_misaligned} or {any_freed}:
                return None
            {moves}
        run(numbers)
        return ({allocated})

    return repeat
"""
_FREED = """(
                address{0} != before{0}
                and tensor{0}.untyped_storage().nbytes() < tensor{0}.storage_offset() * item{0} + span{0}
            )"""
_MOVE = """
            if address{0} != before{0}:
                before{0} = None  # in case the driver fails midway
                move{0}(address{0})
                before{0} = address{0}"""


def make_repeat(
    relaunch: Relaunch,
    regions: Sequence[Region],
    views: Mapping[str, torch.Tensor],
    tensors: Sequence[torch.Tensor],
    allocated: Sequence[torch.Tensor],
    overlaps: Overlaps | None,
) -> Repeat:
    """`tensors` ends with `allocated`. The result holds none of them, so it keeps no memory alive."""
    addresses = [tensor.data_ptr() for tensor in tensors]
    alignments = [tensor.element_size() for tensor in tensors]
    parts: list[list[tuple[Callable[[int], None], int]]] = [[] for _ in tensors]
    for region in regions:
        at = region.tensor
        alignments[at] = max(alignments[at], region.align)
        parts[at] += [(relaunch.mover(view.name), views[view.name].data_ptr() - addresses[at]) for view in region.views]
    given = len(tensors) - len(allocated)
    return _repeat_maker(given, len(tensors))(
        relaunch.index,
        relaunch.current_device,
        functools.partial(_on_device, relaunch.index),
        relaunch.run,
        overlaps and overlaps.check,
        [_allocator(tensor) for tensor in allocated],
        [_mover(own) for own in parts],
        alignments,
        addresses,
        [(tensor.element_size(), Footprint.of(tensor).span) for tensor in tensors[:given]],
    )


@functools.cache
def key_reader(count: int) -> Callable[..., Hashable]:
    """Reads a cache key from `count` tensors: all that the checks and the choice of binary depend on."""
    facts = "type(t{0}), t{0}.shape, t{0}.stride(), t{0}.dtype, t{0}.device, t{0}.requires_grad, t{0}.is_neg()"
    return eval(f"lambda {_each('t{0}', range(count))}: ({_each(facts, range(count))})")


@functools.cache
def _repeat_maker(given: int, count: int) -> Callable[..., Repeat]:
    every, new = range(count), range(given, count)
    source = _REPEAT.format(
        allocators=_each("allocate{0}", new),
        movers=_each("move{0}", every),
        alignments=_each("align{0}", every),
        befores=_each("before{0}", every),
        given=_each("tensor{0}", range(given)),
        allocate=_each("tensor{0} = allocate{0}()", new, "; "),
        addresses=_each("address{0}", every),
        read_addresses=_each("tensor{0}.data_ptr()", every),
        any_moved=_each("address{0} != before{0}", every, " or "),
        any_misaligned=_each("address{0} % align{0} or not address{0}", every, " or "),
        any_freed=_each(_FREED, range(given), " or "),
        extents=_each("(item{0}, span{0})", range(given)),
        moves=_each(_MOVE, every, ""),
        allocated=_each("tensor{0},", new, " "),
    )
    names: dict[str, Any] = {}
    exec(compile(source, "<repeat>", "exec"), names)
    return names["make"]


def _each(pattern: str, numbers: range, separator: str = ", ") -> str:
    return separator.join(map(pattern.format, numbers))


def _mover(parts: list[tuple[Callable[[int], None], int]]) -> Callable[[int], None]:
    """Patches a tensor's new address into all its views. Each part is a view's mover and its offset in bytes."""
    if len(parts) == 1 and parts[0][1] == 0:
        return parts[0][0]

    def move(address: int) -> None:
        for move_view, offset in parts:
            move_view(address + offset)

    return move


def _on_device(index: int, repeat: Repeat, *arguments: Any) -> Any:
    with torch.cuda.device(index):
        return repeat(*arguments)


def _allocator(like: torch.Tensor) -> Callable[[], torch.Tensor]:
    """Inductor's allocator, which uses the current device, saves a few microseconds over `torch.empty`."""
    shape, strides = tuple(like.shape), like.stride()
    direct = getattr(torch._C._dynamo.guards, f"_empty_strided_{like.device.type}", None)
    if direct is None:
        return functools.partial(torch.empty_strided, shape, strides, dtype=like.dtype, device=like.device)
    return functools.partial(direct, shape, strides, like.dtype)
