"""The fast path: a call whose types, shapes and strides this thread has checked and launched before.

Loops over a call's few tensors would take longer than the launch, so this generates straight-line Python.
The generated code holds only counts and positions, never a name from a recipe.
"""

import functools
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import torch

from .device import Relaunch
from .driver import address_of
from .overlap import Footprint, Overlaps, addresses_of
from .views import ZEROS, CallViews, Region

# Takes the call's tensors and numbers, launches, and gives the outputs.
# Gives None, with no launch, if the call needs the general path after all.
Repeat = Callable[[Sequence[torch.Tensor | None], Sequence[float]], tuple[torch.Tensor, ...] | None]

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
                check_overlap([{every_address}])
            if {any_misaligned} or {any_freed}:
                return None
            {moves}
        run(numbers)
        return ({outputs})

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
    call_views: CallViews,
    given: Sequence[torch.Tensor | None],
    tensors: Sequence[torch.Tensor | None],
    overlaps: Overlaps | None,
) -> Repeat:
    """`tensors` is `given` with all outputs and the workspace. The result keeps none of them alive."""
    tensors, zeros = [*tensors, call_views.zeros], len(tensors)
    addresses = addresses_of(tensors)
    present = {
        at: x for at, x in enumerate(tensors) if x is not None and (x.numel() or at >= len(given) or given[at] is None)
    }
    new = tuple(at for at in present if at >= len(given) or given[at] is None)
    alignments = {at: tensor.element_size() for at, tensor in present.items()}
    parts: dict[int, list[tuple[Callable[[int], None], int]]] = {at: [] for at in present}
    for region in regions:
        for view in region.views:
            at = zeros if call_views.owners[view.name] == ZEROS else call_views.owners[view.name]
            alignments[at] = max(alignments[at], region.align)
            parts[at].append((relaunch.mover(view.name), address_of(call_views.views[view.name]) - addresses[at]))
    signature = call_views.signature
    inputs = sum(not argument.is_number for argument in signature.arguments)
    outputs = range(inputs, inputs + len(signature.outputs))
    padded = [at for at, output in zip(outputs, signature.outputs, strict=True) if output.is_padded(call_views.sizes)]
    return _repeat_maker(len(given), tuple(present), new, outputs)(
        relaunch.index,
        relaunch.current_device,
        functools.partial(_on_device, relaunch.index),
        relaunch.run,
        overlaps and overlaps.check,
        [_allocator(present[at], zeroed=at in (*padded, zeros)) for at in new],
        [_mover(own) for own in parts.values()],
        alignments.values(),
        [addresses[at] for at in present],
        [(tensor.element_size(), Footprint.of(tensor).span) for at, tensor in present.items() if at not in new],
    )


@functools.cache
def key_reader(optional: tuple[bool, ...]) -> Callable[..., Hashable]:
    """Reads a cache key from some tensors: all that the checks and the choice of binary depend on.

    `optional` says for each whether it may be None.
    """
    facts = "type(t{0}), t{0}.shape, t{0}.stride(), t{0}.dtype, t{0}.device, t{0}.requires_grad, t{0}.is_neg()"
    forms = (facts, f"(None if t{{0}} is None else ({facts}))")
    key = ", ".join(forms[may_be_none].format(at) for at, may_be_none in enumerate(optional))
    return eval(f"lambda {_each('t{0}', range(len(optional)))}: ({key})")


@functools.cache
def _repeat_maker(passed: int, present: tuple[int, ...], new: tuple[int, ...], outputs: range) -> Callable[..., Repeat]:
    """A call passes the first `passed` tensors, some as None. Those that are `present` are the caller's, or `new`."""
    own = [at for at in present if at not in new]
    source = _REPEAT.format(
        allocators=_each("allocate{0}", new),
        movers=_each("move{0}", present),
        alignments=_each("align{0}", present),
        befores=_each("before{0}", present),
        given=_each("tensor{0}", range(passed)),
        allocate=_each("tensor{0} = allocate{0}()", new, "; "),
        addresses=_each("address{0}", present),
        read_addresses=_each("tensor{0}.data_ptr()", present),
        every_address=", ".join(f"address{at}" if at in present else "0" for at in range(outputs.stop)),
        any_moved=_each("address{0} != before{0}", present, " or "),
        any_misaligned=_each("address{0} % align{0} or not address{0}", present, " or "),
        any_freed=_each(_FREED, own, " or ") or "False",
        extents=_each("(item{0}, span{0})", own),
        moves=_each(_MOVE, present, ""),
        outputs=_each("tensor{0},", outputs, " "),
    )
    names: dict[str, Any] = {}
    exec(compile(source, "<repeat>", "exec"), names)
    return names["make"]


def _each(pattern: str, numbers: Iterable[int], separator: str = ", ") -> str:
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


def _allocator(like: torch.Tensor, zeroed: bool) -> Callable[[], torch.Tensor]:
    """Inductor's allocator, which uses the current device, saves a few microseconds over `torch.empty`."""
    shape, strides = tuple(like.shape), like.stride()
    if zeroed:
        dtype, zeros = like.dtype, functools.partial(torch.zeros, shape, dtype=torch.uint8, device=like.device)
        return lambda: zeros().view(dtype)
    direct = getattr(torch._C._dynamo.guards, f"_empty_strided_{like.device.type}", None)
    if direct is None:
        return functools.partial(torch.empty_strided, shape, strides, dtype=like.dtype, device=like.device)
    return functools.partial(direct, shape, strides, like.dtype)
