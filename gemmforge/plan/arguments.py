"""A kernel's arguments: the views that it takes, and the parameters that carry them."""

import re
from dataclasses import dataclass, replace

from ..recipe.model import Recipe
from ..runtime.launch import Parameter, View
from ..targets import Backend
from .epilogue.schedule import Schedule
from .epilogue.values import TensorChunk


@dataclass(frozen=True)
class KernelArgument:
    """One variable of the kernel's source: a tensor map, a number, or (pointer, extents, strides)."""

    name: str
    parameters: tuple[Parameter, ...]
    view: View | None = None
    storage: str = ""
    item_bytes: int = 1

    @property
    def is_map(self) -> bool:
        return self.parameters[0].kind == "tensor_map"

    def names(self, *kinds: str) -> list[str]:
        return [parameter.name for parameter in self.parameters if parameter.kind in kinds]


def mapped(
    view: View, storage: str, item_bytes: int, block: tuple[int, ...], box: tuple[int, ...], backend: Backend
) -> KernelArgument:
    """A view that the copy engine moves, swizzled over the width of its box."""
    swizzle = box[-1] * item_bytes
    parameters = [
        Parameter(
            view.name, "tensor_map", "tensor_map", view.name, block=block, box=box, swizzle=swizzle * (swizzle > 16)
        )
    ]
    if backend == "gluon":
        dims = range(len(box))
        parameters += [Parameter(f"{view.name}.extent{d}", "extent", "i32", view.name, d) for d in dims]
        parameters += [Parameter(f"{view.name}.stride{d}", "stride", "i64", view.name, d) for d in dims]
    return KernelArgument(view.name, tuple(parameters), view, storage, item_bytes)


def pointed(view: View, storage: str, item_bytes: int, rank: int) -> KernelArgument:
    """A view that threads address themselves. Its last stride is 1, and is not passed."""
    parameters = (
        Parameter(f"{view.name}_pointer", "pointer", "pointer", view.name),
        *(Parameter(f"{view.name}_extent{d}", "extent", "i32", view.name, d) for d in range(rank)),
        *(Parameter(f"{view.name}_stride{d}", "stride", "i64", view.name, d) for d in range(rank - 1)),
    )
    return KernelArgument(view.name, parameters, view, storage, item_bytes)


def windowed(
    view: View, storage: str, item_bytes: int, block: tuple[int, ...], box: tuple[int, ...], backend: Backend
) -> KernelArgument:
    """A matrix mapped as overlapping windows of one block's rows. Kernels never read the sizes that Gluon adds."""
    argument = mapped(view, storage, item_bytes, (1, *block), (1, *box), backend)
    tensor_map, *sizes = argument.parameters
    unread = (Parameter(parameter.name, "null", parameter.ctype) for parameter in sizes)
    return replace(argument, parameters=(replace(tensor_map, window=block[0]), *unread))


def listed(name: str) -> KernelArgument:
    """Row indices of i32 or i64. In place of a second extent it has the size of one."""
    argument = pointed(View(name, name, False, 4), "i32", 4, 1)
    return replace(
        argument, parameters=(*argument.parameters, Parameter(f"{name}_item_bytes", "item_bytes", "i32", name))
    )


def size(name: str) -> KernelArgument:
    return KernelArgument(name, (Parameter(name, "size", "i32", name),))


class EpilogueArguments:
    """What an epilogue reads and writes, under names that cannot collide whatever the user's are."""

    def __init__(self, recipe: Recipe, schedule: Schedule, backend: Backend) -> None:
        self._taken: set[str] = set()
        self.maps: dict[TensorChunk, KernelArgument] = {}
        self.pointers: dict[TensorChunk, KernelArgument] = {}
        self.numbers: dict[str, KernelArgument] = {}
        for staging in (*schedule.staged_reads.values(), *schedule.staged_stores.values()):
            tensor, ones = staging.tensor, (1,) * (staging.tensor.rank - 2)
            block, box = (*ones, *staging.block), (*ones, *staging.box)
            self.maps[tensor] = mapped(
                self._view(tensor, 16), tensor.storage, tensor.dtype.storage_bytes, block, box, backend
            )
        widths = [
            (read.detail, lanes.width if lanes.kind == "contiguous" else 1)
            for read, lanes in schedule.direct_reads.items()
        ]
        widths += [(store.tensor, width) for store, width in schedule.direct_stores.items()]
        if schedule.program.moves_rows:
            widths += [(store.tensor, 16 // store.tensor.dtype.storage_bytes) for store in schedule.staged_stores]
        self.indices = [listed("scatter")] if recipe.scatter else []
        for tensor in dict(widths):
            item = tensor.dtype.storage_bytes
            align = item * max(width for other, width in widths if other == tensor)
            self.pointers[tensor] = pointed(self._view(tensor, align), tensor.storage, item, tensor.rank)
        for value in schedule.program.values:
            if value.op == "number":
                name = self._name(f"in_{value.detail}")
                self.numbers[value.detail] = KernelArgument(name, (Parameter(name, "number", "f32", value.detail),))

    @property
    def all(self) -> list[KernelArgument]:
        return [*self.maps.values(), *self.pointers.values(), *self.numbers.values(), *self.indices]

    @property
    def names(self) -> list[str]:
        """Of the members of the kernel's `arguments` tuple."""
        return [*(argument.name for argument in self.all), "m", "n"]

    def _view(self, tensor: TensorChunk, align: int) -> View:
        number, chunks = tensor.piece
        name = self._name(f"{'to' if tensor.written else 'in'}_{tensor.name}{number if chunks > 1 else ''}")
        return View(name, tensor.name, tensor.written, align, number, chunks, transposed=tensor.transposed)

    def _name(self, request: str) -> str:
        name = re.sub(r"[^A-Za-z0-9_]", "x", request)[:32]
        # `to_f32` and `in_one_thread` are functions of the kernel, and the other endings belong to parameters.
        while name in self._taken or re.search(r"(_pointer|_extent\d|_stride\d|^to_[if]\d\d|^in_one_thread)$", name):
            name += "_"
        self._taken.add(name)
        return name
